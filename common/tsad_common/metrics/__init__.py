"""Measures of accuracy. These are TSB-AD's; the submodules add those of events and root causes."""

from tsad_common.metrics.tsb_ad import evaluate, evaluate_at, tagged, vus_window

__all__ = ["evaluate", "evaluate_at", "tagged", "vus_window"]
