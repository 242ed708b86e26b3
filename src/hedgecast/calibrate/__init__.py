"""Batch calibrators: each learns a map from scores to probabilities."""
