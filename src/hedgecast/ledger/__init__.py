"""A forecaster and its history, durable in one SQLite file."""
