"""Choosing which rows of a history to learn, and mending the cells that are not readings."""
