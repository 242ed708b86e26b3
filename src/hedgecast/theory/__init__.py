"""The published forecasters, the opponents and the games that test them, and two studies from the literature."""
