"""Slow, obvious oracles. They import nothing from hedgecast."""
