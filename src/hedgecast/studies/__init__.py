"""Experiments from the literature, rerun with this library's own rules."""
