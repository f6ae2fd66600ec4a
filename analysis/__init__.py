"""Folds, probes, metrics and experiments."""
