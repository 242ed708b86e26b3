"""Turning probabilities into decisions, with a bound on their cost."""
