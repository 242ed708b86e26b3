"""Learning an outcome only when that is fair: when being known by now says nothing of what it is."""
