"""`hedgecast compile`."""

import time

from hedgecast import jit
from hedgecast.cli.command import Result
from hedgecast.inputs import InputError
from hedgecast.precompiling import precompile


def compile() -> Result:
    """Fill the cache of machine code, for an image or a server's start. It takes a few minutes, once."""
    if not jit.has_cache():
        raise InputError("no folder for the cache can be written to: name one in the variable NUMBA_CACHE_DIR")
    start = time.perf_counter()
    precompile()
    seconds = time.perf_counter() - start
    return Result({"seconds": seconds}, [f"The machine code is in the cache. That took {seconds:.0f} s."])
