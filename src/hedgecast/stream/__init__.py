"""What everything that learns or works in service shares: ids, the clock, what is pending, and the random draws."""
