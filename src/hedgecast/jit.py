"""Kernels: loops that run as plain Python until compiling them would pay, and as machine code from then on.

Both ways give the same bits. Numba is imported only when some kernel first needs it.
"""

import functools
import hashlib
import logging  # noqa: F401
import math
import os
import sys
import threading
import time
import types
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np

from hedgecast import interpreting, progress
from hedgecast.caching import fingerprint, with_a_forgiving_cache

F = TypeVar("F", bound=Callable[..., Any])
R = TypeVar("R")

# Whether to compile is a matter of rent or buy. All of these are in seconds.
IMPORT_PRICE = 0.4  # Of importing Numba and reading its cache.
LOOP_PRICE = 0.5  # Of compiling a plain loop.
ALGORITHM_PRICE = 3.0  # Of compiling a kernel that takes an algorithm's state. It is at least this.
RENT_A_NUMBER = 3e-6  # For each number in a kernel's arguments, as plain Python.
LEAST_RENT_A_STEP = 2e-5
LIVE_CALL = 0.02  # A call that is no longer than this never waits for the compiler.
COMPILERS_TURN = 0.001  # What such a call gives up to it, since the two share Python's lock.
TRIAL = 0.5  # For this long, a slow start to a batch is put down to touching fresh memory.
STEPS_AT_A_TIME = 16

_insists: ContextVar[bool] = ContextVar("insists", default=False)
_never_waits: ContextVar[bool] = ContextVar("never_waits", default=False)
_compilers: list[threading.Thread] = []


class _Kernel:
    """A function that runs as plain Python or as Numba's machine code, and that other kernels can call either way."""

    all_rent = 0.0  # The seconds that all the kernels have run as plain Python.

    def __init__(
        self, function: Callable[..., Any], lean: bool, thin: bool = False, is_always_compiled: bool = False
    ) -> None:
        functools.update_wrapper(self, function)
        self.lean = lean
        # Numba looks for these two to learn whether to paste a function's code into its caller's.
        self.py_func = function
        self.targetoptions = {"inline": "always" if thin else "never"}
        # A kernel of a user's own may rely on Numba in ways that `interpreting` knows nothing of.
        self.is_always_compiled = is_always_compiled or not function.__module__.startswith("hedgecast.")
        self.is_compiled = False
        interpreting.note_import(function.__module__)
        self.rent = 0.0  # The seconds that it has run as plain Python.
        self._rent_to_compile = LIVE_CALL
        self._compiler: threading.Thread | None = None

    def __call__(self, *args: Any) -> Any:
        if self.is_compiled:
            return self.for_python(*args)
        if self.should_interpret(args, _likely_rent(args)):
            return self.interpret(*args)
        with self._waiting():
            result = self.for_python(*args)
        self.is_compiled = True
        return result

    @property
    def needs_machine_code(self) -> bool:
        """Whether it runs as machine code, however little it has to do."""
        return self.is_compiled or self.is_always_compiled or _insists.get()

    def should_interpret(self, args: tuple[Any, ...], rent: float) -> bool:
        """Whether to run as plain Python for about this long. Once that has cost enough, compiling begins."""
        return not self.needs_machine_code and self._is_worth_renting(args, rent) and self.as_python is not None

    def _is_worth_renting(self, args: tuple[Any, ...], rent: float) -> bool:
        price = ALGORITHM_PRICE if _starts_with_a_state(args) else LOOP_PRICE
        rent = min(rent, LIVE_CALL) if _never_waits.get() else rent
        if rent > price:
            return False
        if "numba" not in sys.modules and _Kernel.all_rent + rent < IMPORT_PRICE:
            return True
        if rent > LIVE_CALL:
            return self._compiler is None and self.rent + rent < price and not self._is_cached
        if self._compiler is None and self.rent >= self._rent_to_compile:
            self._compiler = compiler = threading.Thread(target=self._compile_if_due, args=(args, price), daemon=False)
            compiler.start()
            _compilers.append(compiler)
        if self._compiler is not None:
            time.sleep(COMPILERS_TURN)
        return True

    def interpret(self, *args: Any) -> Any:
        """Run as plain Python, and count what that cost."""
        function: Any = self.as_python
        start = time.perf_counter()
        with np.errstate(all="ignore"):
            result = function(*args)
        seconds = time.perf_counter() - start
        self.rent += seconds
        _Kernel.all_rent += seconds
        return interpreting.as_returned(result)

    def compile(self, args: tuple[Any, ...]) -> Any:
        """The machine code for arguments of exactly these types, from the cache if it is there."""
        import numba

        code = self.for_python
        if hasattr(code, "py_func"):  # Numba's own switch, NUMBA_DISABLE_JIT, leaves it a function.
            kinds = tuple(map(numba.typeof, args))
            # Even for code that is ready, Numba's `compile` would wait for whatever another thread is compiling.
            with self._waiting():
                code = code.get_overload(kinds) if kinds in code.signatures else code.compile(kinds)
        self.is_compiled = True
        return code

    def _compile_if_due(self, args: tuple[Any, ...], price: float) -> None:
        """In a thread of its own, since even a look at the cache takes an import of Numba."""
        try:
            if self.rent >= price or self._is_cached:
                self.compile(args)
        except Exception:
            self.is_always_compiled = True  # The next call meets the same error, and shows it.
        self._rent_to_compile = price
        self._compiler = None

    def _waiting(self) -> AbstractContextManager[Any]:
        return (
            nullcontext()
            if self.is_compiled or self._is_cached
            else progress.waiting("Compiling. This is needed only once.")
        )

    @functools.cached_property
    def cache_folder(self) -> Path | None:
        """Where its machine code is kept, if anywhere."""
        folder = self.for_python.stats.cache_path if hasattr(self.for_python, "py_func") else None
        return Path(folder) if folder else None

    @functools.cached_property
    def _is_cached(self) -> bool:
        folder = self.cache_folder
        return folder is not None and any(folder.glob(f"*.{self.for_python.py_func.__qualname__}-*.nbi"))

    @functools.cached_property
    def as_python(self) -> Callable[..., Any] | None:
        """The function that `interpret` calls. It is None if its source, or that of a callee, cannot be read."""
        function = self.py_func
        used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
        callees = {name: each.as_python for name, each in used.items() if isinstance(each, _Kernel)}
        return None if None in callees.values() else interpreting.rewritten(function, callees)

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

        import hedgecast.pointers.lowering  # noqa: F401

        options = {"nogil": True, "error_model": "numpy", "forceinline": self.lean, "_nrt": not self.lean}
        options |= {"no_cfunc_wrapper": True, "no_cpython_wrapper": not has_wrapper}
        # Numba trusts its cache if the kernel's own file has the same size and date, which an upgrade need not
        # change. Its cache files are named after the function, so the name says what the code was made from.
        function = _copy_of(self.py_func)
        function.__qualname__ += f"_{fingerprint(function.__module__)}{'' if has_wrapper else '_inner'}"
        try:
            return with_a_forgiving_cache(numba.njit(cache=True, **options)(function))
        except RuntimeError:  # No folder for the cache is writable: compile in each process.
            return numba.njit(**options)(function)


def _starts_with_a_state(args: tuple[Any, ...]) -> bool:
    return bool(args) and isinstance(args[0], tuple)


def _likely_rent(args: tuple[Any, ...]) -> float:
    """A step on one record is a live call, however wide that record is."""
    arrays = [each for each in args if isinstance(each, np.ndarray)]
    rent = RENT_A_NUMBER * sum(array.size for array in arrays)
    is_one_step = _starts_with_a_state(args) and [array.ndim for array in arrays] == [1]
    return min(rent, LIVE_CALL) if is_one_step else rent


def _copy_of(function: Any, **names: Any) -> Any:
    """A function of the same code, to which these global `names` mean something else."""
    copy = types.FunctionType(function.__code__, function.__globals__ | names if names else function.__globals__)
    copy.__qualname__ = function.__qualname__
    copy.__defaults__ = function.__defaults__
    return copy


def kernel(function: F) -> F:
    """Compile a module-level function when it is needed, and cache the machine code on disk."""
    return cast(F, _Kernel(function, lean=False))


def heavy(function: F) -> F:
    """A kernel that is always compiled, since it does far more work than the size of its arguments tells."""
    return cast(F, _Kernel(function, lean=False, is_always_compiled=True))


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
    return _Kernel(
        function,
        lean=all(getattr(callee, "lean", False) for callee in callees.values()),
        is_always_compiled=any(getattr(callee, "is_always_compiled", True) for callee in callees.values()),
    )


def direct(function: Callable[..., R], args: tuple[Any, ...]) -> Callable[..., R] | None:
    """A kernel's machine code for arguments of exactly these types, or None while it runs as plain Python.

    That code does not check the types, which is most of the cost of calling a small kernel.
    """
    if isinstance(function, _Kernel):
        return function.compile(args) if function.needs_machine_code else None
    if not hasattr(function, "py_func"):  # It is plain Python.
        return function
    import numba

    return cast(Callable[..., R], cast(Any, function).compile(tuple(map(numba.typeof, args))))


def paced(
    function: Callable[..., R], args: tuple[Any, ...], n_steps: int, take_steps: Callable[[Callable[..., R], int], None]
) -> None:
    """Run a kernel over some steps. `take_steps(function, stop)` calls it, with such `args`, for those before `stop`.

    No size tells what an algorithm's step costs. So the first few run as plain Python, and their pace decides.
    """
    done = 0
    pace = LEAST_RENT_A_STEP
    if isinstance(function, _Kernel):
        paid_before = function.rent
        while function.should_interpret(args, (n_steps - done) * pace):
            done += STEPS_AT_A_TIME
            take_steps(function.interpret, done)
            if done >= n_steps:
                return
            paid = function.rent - paid_before
            highest = ALGORITHM_PRICE / 2 / n_steps if paid < TRIAL else math.inf
            pace = max(min(paid / done, highest), LEAST_RENT_A_STEP)
        if not function.is_compiled:
            function.compile(args)
    take_steps(function, n_steps)


@contextmanager
def as_machine_code() -> Iterator[None]:
    """Within this, each kernel that this thread calls is compiled, however little it has to do."""
    token = _insists.set(True)
    try:
        yield
    finally:
        _insists.reset(token)


@contextmanager
def as_live_calls() -> Iterator[None]:
    """Within this, no kernel that can run as plain Python makes this thread wait for the compiler."""
    token = _never_waits.set(True)
    try:
        yield
    finally:
        _never_waits.reset(token)


def has_cache() -> bool:
    """Whether there is a folder in which machine code can be kept."""
    return _Kernel(has_cache, lean=False).cache_folder is not None


def _wait_for_compilers() -> None:
    """A process that is forked while one is at work would inherit locks that no thread is left to release."""
    for compiler in _compilers:
        if compiler is not threading.current_thread():
            compiler.join()


# The hook that is registered last runs first. `logging` has one that takes a lock which the compiler needs, so it has
# been imported by now.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_wait_for_compilers)
