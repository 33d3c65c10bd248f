"""What lies under a save: locks, replacements that can be undone, and Orbax's files."""
