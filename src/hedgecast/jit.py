"""Compiled kernels, with Numba imported only when the first one is called."""

import functools
import hashlib
import inspect
import itertools
import os
import sys
import threading
import types
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Work on many rows is cut at fixed places, so that a sum does not depend on the number of cores.
BLOCK_ROWS = 1 << 18

_lock = threading.RLock()


class _Pending:
    """Stands in for a kernel until one in its module is called; then all are replaced by Numba's own."""

    def __init__(self, function: Callable[..., Any], lean: bool) -> None:
        functools.update_wrapper(self, function)
        self.function = function
        self.lean = lean
        self.compiled: Callable[..., Any] | None = None

    def __call__(self, *args: Any) -> Any:
        return self.compile()(*args)

    def compile(self) -> Callable[..., Any]:
        with _lock:
            if self.compiled is None:
                self.compiled = self.wrap()
                names = self.function.__globals__
                names.update({k: v.compile() for k, v in list(names.items()) if isinstance(v, _Pending)})
            return self.compiled

    def wrap(self) -> Callable[..., Any]:
        """Numba's dispatcher for the function."""
        import numba

        options = {"nogil": True, "error_model": "numpy", "forceinline": self.lean, "_nrt": not self.lean}
        # Numba trusts its cache if the kernel's own file has the same size and date, which an upgrade need not
        # change. Its cache files are named after the function, so the name says what the code was made from.
        self.function.__qualname__ += f"_{fingerprint(self.function.__module__)}"
        try:
            compiled: Callable[..., Any] = numba.njit(cache=True, **options)(self.function)
        except RuntimeError:  # No folder for the cache is writable: compile in each process.
            compiled = numba.njit(**options)(self.function)
        return compiled


@functools.cache
def fingerprint(module: str) -> str:
    """A hash of a module's source, of the constants that it imports, and of the modules whose kernels it imports."""
    found = sys.modules[module]
    try:
        digest = hashlib.sha256(inspect.getsource(found).encode())
    except (OSError, TypeError):  # Code that was typed into a notebook has no file, so it matches no other run's.
        return os.urandom(6).hex()
    for name, value in sorted(vars(found).items()):
        function = getattr(value, "py_func", value.function if isinstance(value, _Pending) else None)
        if function is not None and function.__module__ != module and function.__module__ in sys.modules:
            digest.update(fingerprint(function.__module__).encode())
        elif name.isupper() and (isinstance(value, int | float | tuple) or hasattr(value, "tolist")):
            digest.update(repr(value.tolist() if hasattr(value, "tolist") else value).encode())
    return digest.hexdigest()[:12]


def kernel(function: F) -> F:
    """Compile a module-level function on its first call, and cache the machine code on disk."""
    return cast(F, _Pending(function, lean=False))


def lean(function: F) -> F:
    """A kernel that allocates nothing: it is inlined into its callers, and counts no references to arrays.

    Those counts are atomic, and would take half the time of a forecaster's round.
    """
    return cast(F, _Pending(function, lean=True))


def specialised(template: Callable[..., R], **callees: Callable[..., Any]) -> Callable[..., R]:
    """A copy of a function in which some global names stand for `callees`. It is a kernel if they all are.

    Kernels that were passed as arguments could be neither inlined nor cached.
    """
    function = types.FunctionType(template.__code__, template.__globals__ | callees)
    with _lock:
        compiled: dict[str, Any] = {name: f.compile() if isinstance(f, _Pending) else f for name, f in callees.items()}
        if not all(hasattr(f, "py_func") for f in compiled.values()):
            return function
        function.__globals__.update(compiled)
        sources = " ".join(f"{f.py_func.__module__}.{f.py_func.__qualname__}" for f in compiled.values())
        function.__qualname__ += "_" + hashlib.sha256(sources.encode()).hexdigest()[:12]
        return _Pending(function, lean=not any(f.targetoptions.get("_nrt", True) for f in compiled.values())).wrap()


def direct(function: Callable[..., R], args: tuple[Any, ...]) -> Callable[..., R]:
    """A kernel's machine code for arguments of exactly these types, which it then does not check.

    Working out the types is most of the cost of calling a small kernel.
    """
    compiled: Any = function.compile() if isinstance(function, _Pending) else function
    if not hasattr(compiled, "py_func"):  # It is plain Python.
        return cast(Callable[..., R], compiled)
    import numba

    return cast(Callable[..., R], compiled.compile(tuple(map(numba.typeof, args))))


def in_threads(work: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Map over items on all cores. The pool lasts for one call, so forking stays safe."""
    items = list(items)
    if len(items) == 1:
        return [work(items[0])]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return list(pool.map(work, items))


def over_blocks(work: Callable[[slice], R], rows: int, size: int = BLOCK_ROWS) -> list[R]:
    """Call `work` on each block of rows, in threads, and return the results in order."""
    return in_threads(work, (slice(start, start + size) for start in range(0, rows, size)))


def ahead(items: Iterator[T]) -> Iterator[T]:
    """The same items, each made in another thread while the one before it is used."""
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(list, itertools.islice(items, 1))
        while made := coming.result():
            coming = pool.submit(list, itertools.islice(items, 1))
            yield made[0]
