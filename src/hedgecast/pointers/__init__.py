"""Named tuples of arrays that machine code gets as one address: that of a table of each array's address and shape.

Numba would pass each array as seven values or more. For a state of forty, unpacking those takes longer than a
forecaster's round, and every function that takes the state is slow to compile.
"""

import functools
from typing import Any, TypeVar, cast

import numpy as np

T = TypeVar("T", bound=type)


class ByPointer:
    """What such a tuple has besides."""

    @functools.cached_property
    def address(self: Any) -> int:
        """That of its table."""
        words: list[int] = []
        for array in self:
            if not (array.flags.c_contiguous and array.flags.writeable):
                raise TypeError(f"each array of a {type(self).__name__} must be contiguous and writable")
            words += array.ctypes.data, *array.shape
        self.table = np.array(words, np.uintp)
        return int(self.table.ctypes.data)

    def __getstate__(self) -> None:
        """A copy's arrays are elsewhere, so it must not take the table along."""


def by_pointer(fields: T) -> T:
    """Decorate a `NamedTuple` of arrays. A kernel can read its fields, but can neither index it nor make one."""
    return cast(
        T, type(fields.__name__, (ByPointer, fields), {"__module__": fields.__module__, "__doc__": fields.__doc__})
    )
