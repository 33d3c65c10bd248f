"""From scores to alarms: thresholds, events, and the guard against stuck sensors."""
