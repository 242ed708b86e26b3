"""The cache of machine code: what it is named after, and that no fault in it stops any work."""

import functools
import hashlib
import inspect
import os
import sys
from contextlib import suppress
from typing import Any


def with_a_forgiving_cache(dispatcher: Any) -> Any:
    """The cache is only an aid. What cannot be read is compiled again, and what cannot be written is not kept."""
    if (cache := getattr(dispatcher, "_cache", None)) is None:
        return dispatcher
    load, save = cache.load_overload, cache.save_overload

    def load_overload(*args: Any) -> Any:
        try:
            return load(*args)
        except Exception:  # A damaged pickle may raise anything.
            with suppress(OSError):
                cache.flush()
            return None

    def save_overload(*args: Any) -> None:
        with suppress(Exception):
            save(*args)

    vars(cache).update(load_overload=load_overload, save_overload=save_overload)
    return dispatcher


@functools.cache
def fingerprint(module: str) -> str:
    """A hash of a module's source, of the constants that it imports, and of the modules whose kernels it imports."""
    found = sys.modules[module]
    try:
        digest = hashlib.sha256(inspect.getsource(found).encode())
    except (OSError, TypeError):  # Code that was typed into a notebook has no file, so it matches no other run's.
        return os.urandom(6).hex()
    for name, value in sorted(vars(found).items()):
        if hasattr(value, "py_func"):
            if value.py_func.__module__ != module and value.py_func.__module__ in sys.modules:
                digest.update(fingerprint(value.py_func.__module__).encode())
        elif name.isupper() and (isinstance(value, int | float | tuple) or hasattr(value, "tolist")):
            digest.update(repr(value.tolist() if hasattr(value, "tolist") else value).encode())
    return digest.hexdigest()[:12]
