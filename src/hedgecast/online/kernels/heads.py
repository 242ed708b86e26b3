"""Features for a vector: a *head* for each class or level, which is a context for one yes-or-no question.

For a class, that is whether it comes. For a level, it is whether the outcome is at most that quantile. The functions
take any state that has the arrays of a `Context`, with those of all the heads end to end. It may have none.
"""

import math
from typing import Any

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean, pasted
from hedgecast.online.kernels.context import LABEL, NUMBER, PER_FEATURE, feature_of, learn, note_numbers, sharpened
from hedgecast.online.kernels.recalibrator import MOST_LOGIT
from hedgecast.online.kernels.states import Context
from hedgecast.stream.layout import HUGE, Layout

SWING = 4  # The width of one head's `swing`.
SUREST = math.exp(-MOST_LOGIT)

HEAD = Layout()  # A record ends with one of these for each head, and after each the context's part.
CHANCE = HEAD.field(0, 1)
RAW_LOGIT = HEAD.field(-2 * MOST_LOGIT, 2 * MOST_LOGIT)
ISSUED_AT = HEAD.field(0, HUGE)
PART = HEAD.width


@pasted
def count_heads(state: Any) -> int:
    """How many there are."""
    return len(state.swing) // SWING


@pasted
def heads_start(state: Any, record: Floats) -> int:
    """Where the first begins."""
    return int(len(record) - count_heads(state) * (PART + state.stack.shape[1]) - len(state.samples) * PER_FEATURE)


@pasted
def sharpen(state: Any, record: Floats, head: int, p: float, raw: float, now: float) -> float:
    """The chance of a head's yes, given the tracker's and the raw score's. The first head has the row's features."""
    first = record[heads_start(state, record) + PART :]
    return _sharpen(_context_of(state, head), _part_of(state, record, head), first, p, raw, now)


@pasted
def note_issued(state: Any, record: Floats) -> None:
    """Show the heads the numbers of a row that they have sharpened."""
    for head in range(count_heads(state)):
        note_numbers(_context_of(state, head), _part_of(state, record, head)[PART:])


@pasted
def teach(state: Any, record: Floats, head: int, is_yes: bool, now: float) -> None:
    """Tell a head the answer."""
    own = _part_of(state, record, head)
    age = now - own[ISSUED_AT]
    learn(_context_of(state, head), own[PART:], own[CHANCE], (0.0, own[RAW_LOGIT]), now, age, int(is_yes))


@lean
def logit_of(p: float) -> float:
    """It is finite for any probability."""
    return math.log(max(p, SUREST) / max(1 - p, SUREST))


@lean
def _sharpen(context: Context, own: Floats, first: Floats, p: float, raw: float, now: float) -> float:
    part = own[PART:]
    for feature in range(len(context.samples)):
        for place in (LABEL, NUMBER):
            part[feature_of(context, feature)][place] = first[feature_of(context, feature)][place]
    own[RAW_LOGIT] = logit_of(raw)
    own[ISSUED_AT] = now
    own[CHANCE] = sharpened(context, part, logit_of(p), (0.0, own[RAW_LOGIT]), now)
    return float(own[CHANCE])


@pasted
def _part_of(state: Any, record: Floats, head: int) -> Floats:
    parts = record[heads_start(state, record) :]
    return parts[_share(len(parts), count_heads(state), head)]


@lean
def _share(length: int, count: int, head: int) -> slice:
    return slice(length // count * head, length // count * (head + 1))


@pasted
def _context_of(state: Any, head: int) -> Context:
    count = count_heads(state)
    slots = _share(len(state.keys), count, head)
    features = _share(len(state.samples), count, head)
    return Context(
        state.keys[slots],
        state.tokens[slots],
        state.numbers[_share(len(state.numbers), count, head)],
        state.swing[head * SWING : (head + 1) * SWING],
        state.samples[features],
        state.windows[features],
        state.labelled[features],
        state.trust[features],
        state.stack[_share(len(state.stack), count, head)],
        state.worth[features],
        state.pairs[_share(len(state.pairs), count, head)],
    )
