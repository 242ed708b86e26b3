"""The loops of the published forecasters."""
