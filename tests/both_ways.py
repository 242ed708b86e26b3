"""Running each call of a kernel both as plain Python and as machine code, and comparing every bit."""

import copy
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

from hedgecast import jit

KERNEL = type(jit.kernel(lambda: None))


def bits(value):
    """One NaN is as good as another."""
    if isinstance(value, tuple):
        return [bits(each) for each in value]
    array = np.asarray(value)
    if array.dtype.kind == "f":
        array = np.where(np.isnan(array), np.nan, array)
    return None if value is None else (type(value), array.dtype, array.shape, array.tobytes())


def assert_same_both_ways(kernel, *args):
    """Of what it returns, and of what it does to its arguments. The machine code's result is returned."""
    own = copy.deepcopy(args)
    plain = kernel.interpret(*own)
    compiled = kernel.for_python(*args)
    assert bits(plain) == bits(compiled), f"{kernel.__name__} returns {plain}, and not {compiled}"
    is_same = bits(own) == bits(args)
    assert is_same, f"{kernel.__name__} leaves other arguments"
    return compiled


@contextmanager
def both_ways():
    """Within this, each call of a kernel is checked. It gives the set of the kernels that were called."""
    called = set()

    def call(kernel, *args):
        if kernel.is_always_compiled:
            return kernel.for_python(*args)
        called.add(kernel)
        return assert_same_both_ways(kernel, *args)

    never_direct = patch("hedgecast.stream.stream.direct", return_value=None)
    with patch.object(KERNEL, "__call__", call), never_direct, jit.as_machine_code():
        yield called
