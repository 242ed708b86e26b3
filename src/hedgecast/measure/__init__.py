"""Measuring how far probabilities can be trusted."""
