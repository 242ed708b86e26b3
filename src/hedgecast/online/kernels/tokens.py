"""The table of tokens: a hash table of fixed size, which keeps how the tracker has erred on each label or bin."""

import math

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.online.kernels.states import AnyContext

# A token's columns. Its ERRORS and INFORMATION are decayed sums at each memory, as of LAST_SEEN.
MEMORIES = (10.0, 100.0, 1000.0, 10_000.0, math.inf)
N_MEMORIES = len(MEMORIES)
LAST_SEEN = 0
ERRORS = 1
INFORMATION = ERRORS + N_MEMORIES
WEIGHTS = INFORMATION + N_MEMORIES  # For each additive model, a weight and its variance.
TOKEN_COLUMNS = WEIGHTS + 4
PRIOR_INFORMATION = 2.0
WAYS = 4  # A token may take any of this many slots, and evicts the least informative.

WEIGHT, VARIANCE = range(2)
START_VARIANCES = (0.1, 0.5)  # Of its weight in each additive model.

# Most ages are short, and looking up their decay is far quicker than working it out.
DECAYS = np.exp(-np.arange(2048)[:, None] / np.array(MEMORIES))


@lean
def key_of(feature: int, kind: int, value: float) -> float:
    """A hash, as a whole number from 1 that a float holds exactly."""
    mixed = (
        np.uint64(np.int64(value)) + np.uint64(3 * feature + kind + 1) * np.uint64(0xD6E8FEB86659FD93)
    ) * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ (mixed >> np.uint64(32))) * np.uint64(0xBF58476D1CE4E5B9)
    return float((mixed >> np.uint64(12)) + np.uint64(1))


@lean
def _first_slot(state: AnyContext, key: int) -> int:
    return 1 + (key & ((len(state.keys) - 1) // WAYS - 1)) * WAYS


@lean
def find_slot(state: AnyContext, key: int) -> int:
    """A token's slot, or -1."""
    first = _first_slot(state, key)
    for slot in range(first, first + WAYS):
        if state.keys[slot] == key:
            return slot
    return -1


@lean
def admit(state: AnyContext, key: int) -> int:
    """A token's slot, which is cleared for it if it has none."""
    slot = find_slot(state, key)
    if slot >= 0:
        return slot
    slot = _first_slot(state, key)
    for other in range(slot, slot + WAYS):
        if state.keys[other] == 0:
            slot = other
            break
        if state.tokens[other, WEIGHTS - 1] < state.tokens[slot, WEIGHTS - 1]:
            slot = other
    state.keys[slot] = key
    for column in range(TOKEN_COLUMNS):
        state.tokens[slot, column] = 0.0
    for model in range(2):
        state.tokens[slot, WEIGHTS + 2 * model + VARIANCE] = START_VARIANCES[model]
    return slot


@lean
def _decay(age: float, memory: int) -> float:
    if 0 <= age < len(DECAYS):
        return float(DECAYS[int(age), memory])
    return 0.0 if age > 30 * MEMORIES[memory] else math.exp(-abs(age) / MEMORIES[memory])


@lean
def signal_of(token: Floats, now: float, memory: int) -> float:
    """The shift in log odds that a token's recent errors call for, shrunk towards 0."""
    kept = _decay(now - token[LAST_SEEN], memory)
    return float(kept * token[ERRORS + memory] / (kept * token[INFORMATION + memory] + PRIOR_INFORMATION))


@lean
def note_error(token: Floats, now: float, age: float, error: float, information: float) -> None:
    """Add the error of a forecast that was issued `age` rows ago."""
    for memory in range(N_MEMORIES):
        kept = _decay(now - token[LAST_SEEN], memory)
        weight = _decay(age, memory)
        token[ERRORS + memory] = kept * token[ERRORS + memory] + weight * error
        token[INFORMATION + memory] = kept * token[INFORMATION + memory] + weight * information
    token[LAST_SEEN] = now
