"""Forecasters for a stream, and adversaries to test them against."""
