"""Saving what an algorithm has learned, and checking it when it is loaded."""

import sys
from collections.abc import Mapping
from typing import Any, ClassVar, TypeAlias

from hedgecast.saving import stored_array
from hedgecast.stream.counts import Counts

Ranges: TypeAlias = dict[str, tuple[Any, Any]]


class Storing:
    """That part of an `Algorithm`, which describes the attributes."""

    saved_as: ClassVar[Mapping[str, str]] = {}
    state: Any

    def ranges(self, counts: Counts) -> Ranges:
        """The arrays of `state` to save, each with the least and the most that it can hold.

        A kernel does not check its indexes, so these must rule out any loaded value that would lead it astray.
        """
        return dict.fromkeys(self.state._fields, (-sys.float_info.max, sys.float_info.max))

    def dump(self, counts: Counts) -> dict[str, Any]:
        """What has been learned, as plain values and arrays."""
        return {self.saved_as.get(name, name): getattr(self.state, name) for name in self.ranges(counts)}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        """Take back what `dump` gave, or raise `InputError`."""
        for name, (low, high) in self.ranges(counts).items():
            array = getattr(self.state, name)
            array[...] = stored_array(saved, self.saved_as.get(name, name), array.shape, low, high, array.dtype)
