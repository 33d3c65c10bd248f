"""Baselines, each a module under the same contract as the methods."""
