"""Checks of single values: counts, rates and named choices."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import ParamSpec, TypeVar

import numpy as np

from hedgecast.inputs.errors import InputError

T = TypeVar("T")
P = ParamSpec("P")


def whole(value: object, name: str, low: int = 0, high: float = math.inf) -> int:
    """A whole number from `low` to `high`."""
    if isinstance(value, Integral) and not isinstance(value, bool) and low <= int(value) <= high:
        return int(value)
    span = f"from {low:,} to the limit of {high:,}" if high < math.inf else f"of {low:,} or more"
    raise InputError(f"{name} must be a whole number {span}, not {value!r}")


def real(value: object, name: str, low: float = -math.inf, high: float = math.inf, *, ends: bool = True) -> float:
    """A finite number from `low` to `high`, or strictly between them if not `ends`."""
    if isinstance(value, float | Real) and not isinstance(value, bool):  # The first is far quicker to rule in.
        number = float(value)
        if math.isfinite(number) and (low <= number <= high if ends else low < number < high):
            return number
    raise InputError(f"{name} must be {describe_range(low, high, ends)}, not {value!r}")


def describe_range(low: float, high: float, ends: bool = True) -> str:
    """A range as a message words it."""
    if high < math.inf and low == -math.inf:
        return f"a number of {high:g} or less"
    if high < math.inf:
        return f"a number from {low:g} to {high:g}" if ends else f"a number above {low:g} and below {high:g}"
    if low > -math.inf:
        return f"a finite number of {low:g} or more" if ends else f"a finite number above {low:g}"
    return "a finite number"


def positive(value: object, name: str) -> float:
    """A finite number above 0."""
    return real(value, name, 0, ends=False)


def fraction(value: object, name: str) -> float:
    """A number strictly between 0 and 1."""
    return real(value, name, 0, 1, ends=False)


def choice(value: T, name: str, options: Collection[T]) -> T:
    """One of the `options`."""
    if (type(value) is not str and np.ndim(value)) or value not in options:  # type: ignore[arg-type]
        raise InputError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")
    return value


def seed_or_none(seed: object) -> int | None:
    """A checked seed."""
    return None if seed is None else whole(seed, "seed")


def seed_sequence(seed: object, use: str) -> np.random.SeedSequence:
    """Each use has a stream of its own. People give one seed to everything, and draws that repeated those of
    their simulated data, or of an adversary, would depend on the outcomes.
    """
    return np.random.SeedSequence(seed_or_none(seed), spawn_key=tuple(use.encode()))


def generator(seed: object, use: str) -> np.random.Generator:
    """Random draws for one `use` of a seed."""
    return np.random.default_rng(seed_sequence(seed, use))
