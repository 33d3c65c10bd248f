"""Measures of accuracy. TSB-AD's and those of alarms; submodules add events and root causes."""

from tsad_common.metrics.alarm_measures import alarm_metrics
from tsad_common.metrics.tsb_ad import evaluate, evaluate_at, tagged, vus_window

__all__ = ["alarm_metrics", "evaluate", "evaluate_at", "tagged", "vus_window"]
