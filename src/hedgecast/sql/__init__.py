"""Fitted maps as SQL, for scoring in a warehouse."""
