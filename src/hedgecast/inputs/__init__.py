"""Arrays, labels and options, checked once at the door."""

from hedgecast.inputs.errors import InputError

__all__ = ["InputError"]
