"""Folds, metrics, intervals and applicability."""
