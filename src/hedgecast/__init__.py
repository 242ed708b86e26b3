"""Measure how far probabilities can be trusted, repair them, and act on them."""

import lazy_loader

__version__ = "0.4.0"

# The stub beside this file is the one list of public names.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
