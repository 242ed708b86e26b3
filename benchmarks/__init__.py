"""Side-by-side runs against peers, and the measured figures of the docs. Run with `make bench`."""
