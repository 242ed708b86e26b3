"""Compiled kernels, with Numba imported only when the first one is called."""

import functools
import hashlib
import inspect
import itertools
import os
import sys
import types
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Work on many rows is cut at fixed places, so that a sum does not depend on the number of cores.
BLOCK_ROWS = 1 << 18


class _Kernel:
    """A function that Numba compiles when it is first called, from Python or from another kernel."""

    def __init__(self, function: Callable[..., Any], lean: bool, thin: bool = False) -> None:
        functools.update_wrapper(self, function)
        self.lean = lean
        # Numba looks for these two to learn whether to paste a function's code into its caller's.
        self.py_func = function
        self.targetoptions = {"inline": "always" if thin else "never"}

    def __call__(self, *args: Any) -> Any:
        return self.for_python(*args)

    @functools.cached_property
    def for_python(self) -> Any:
        """Numba's dispatcher for calls from Python."""
        return self._dispatcher(has_wrapper=True)

    @functools.cached_property
    def _numba_type_(self) -> Any:
        """What Numba takes this for inside another kernel.

        That copy has no code to unpack Python's objects, which would take longer to compile than the function itself.
        """
        return self._for_kernels._numba_type_

    @functools.cached_property
    def _for_kernels(self) -> Any:
        return self._dispatcher(has_wrapper=False)

    def _dispatcher(self, has_wrapper: bool) -> Any:
        import numba

        options = {"nogil": True, "error_model": "numpy", "forceinline": self.lean, "_nrt": not self.lean}
        options |= {"no_cfunc_wrapper": True, "no_cpython_wrapper": not has_wrapper}
        # Numba trusts its cache if the kernel's own file has the same size and date, which an upgrade need not
        # change. Its cache files are named after the function, so the name says what the code was made from.
        function = _copy_of(self.py_func)
        function.__qualname__ += f"_{fingerprint(function.__module__)}{'' if has_wrapper else '_inner'}"
        try:
            return numba.njit(cache=True, **options)(function)
        except RuntimeError:  # No folder for the cache is writable: compile in each process.
            return numba.njit(**options)(function)


def _copy_of(function: Any, **names: Any) -> Any:
    """A function of the same code, to which these global `names` mean something else."""
    copy = types.FunctionType(function.__code__, function.__globals__ | names if names else function.__globals__)
    copy.__qualname__ = function.__qualname__
    copy.__defaults__ = function.__defaults__
    return copy


@functools.cache
def fingerprint(module: str) -> str:
    """A hash of a module's source, of the constants that it imports, and of the modules whose kernels it imports."""
    found = sys.modules[module]
    try:
        digest = hashlib.sha256(inspect.getsource(found).encode())
    except (OSError, TypeError):  # Code that was typed into a notebook has no file, so it matches no other run's.
        return os.urandom(6).hex()
    for name, value in sorted(vars(found).items()):
        if isinstance(value, _Kernel):
            if value.py_func.__module__ != module and value.py_func.__module__ in sys.modules:
                digest.update(fingerprint(value.py_func.__module__).encode())
        elif name.isupper() and (isinstance(value, int | float | tuple) or hasattr(value, "tolist")):
            digest.update(repr(value.tolist() if hasattr(value, "tolist") else value).encode())
    return digest.hexdigest()[:12]


def kernel(function: F) -> F:
    """Compile a module-level function on its first call, and cache the machine code on disk."""
    return cast(F, _Kernel(function, lean=False))


def lean(function: F) -> F:
    """A kernel that allocates nothing: it is inlined into its callers, and counts no references to arrays.

    Those counts are atomic, and would take half the time of a forecaster's round.
    """
    return cast(F, _Kernel(function, lean=True))


def thin(function: F) -> F:
    """A kernel that only wraps a large one. It is pasted into its callers, since each layer compiles all below it."""
    return cast(F, _Kernel(function, lean=False, thin=True))


def pasted(function: F) -> F:
    """A small kernel that serves any algorithm's state. It is pasted into its callers, and so has no cache of its own.

    A cache names the classes of its arguments, and could not be read by a program that lacks one of those.
    """
    return cast(F, _Kernel(function, lean=True, thin=True))


def specialised(template: Callable[..., R], **callees: Callable[..., Any]) -> Callable[..., R]:
    """A copy of a function in which some global names stand for `callees`. It is a kernel if they all are.

    Kernels that were passed as arguments could be neither inlined nor cached.
    """
    function = _copy_of(template, **callees)
    if not all(hasattr(callee, "py_func") for callee in callees.values()):
        return cast(Callable[..., R], function)
    written: list[Any] = [callee.py_func for callee in callees.values()]  # type: ignore[attr-defined]
    sources = " ".join(f"{each.__module__}.{each.__qualname__}.{fingerprint(each.__module__)}" for each in written)
    function.__qualname__ += "_" + hashlib.sha256(sources.encode()).hexdigest()[:12]
    return _Kernel(function, lean=all(getattr(callee, "lean", False) for callee in callees.values()))


def direct(function: Callable[..., R], args: tuple[Any, ...]) -> Callable[..., R]:
    """A kernel's machine code for arguments of exactly these types, which it then does not check.

    Working out the types is most of the cost of calling a small kernel.
    """
    compiled: Any = function.for_python if isinstance(function, _Kernel) else function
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
