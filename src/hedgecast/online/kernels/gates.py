"""Gates, which let a correction through only as far as it has paid, and the early sight of yeses.

A gate blends a forecast `base` with a correction `d` as `base + w·d`. Its weight is the least-squares fit of the
errors `y − base` on `d`, pulled towards 1 and kept from 0 to 1. docs/guarantees.md proves what that promises.
"""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.stream.layout import Layout
from hedgecast.stream.settling import STAGES

GATE = Layout()
GATE.field("-rows", "stages")  # Σ d(y − base)
GATE.field(0, "stages")  # Σ d²

GATES = Layout()
TRACKER_GATE = GATES.part(GATE)
EARLY_GATE = GATES.part(GATE)
PROVEN_GATE = GATES.part(GATE)
CORRECTION = GATES.field(-1, "stages")  # The tracker's mean correction of late.
ISSUED = GATES.field(0, "stages")
# Over the recent checkpoints: the new yeses, the share of yeses that their stages bring, and what the raw scores make
# of that.
SEEN = GATES.field(0, "stages")
EXPOSURE = GATES.field(0, "stages")
EXPECTED = GATES.field(0, "stages")
SPREAD = GATES.field(0, "stages")
YESES_BY_STAGE = GATES.field(0, "stages", STAGES + 1)

PULL = 0.01  # The pull towards a weight of 1, in units of Σ d².
PULL_PER_OPEN = 0.002  # The proven gate may be bolder under delay, since its bound grows with delay anyway.
GENEROSITY = 1.75
SHORTEST_MEMORY = 5000.0  # Of the gates that forget, in rows.
MEMORY_PER_OPEN = 100.0

FEWEST_YESES = 20.0  # That have settled, before it is known how soon yeses come.
YES_MEMORY = 5000.0
EARLY_MEMORY = 0.33  # As a share of the open forecasts.
EARLY_SIGMAS = 2.0
MOST_EARLY_SHIFT = 3.0
NOT_SEEN = STAGES


@lean
def weight_of(sums: Floats, gate: int, pull: float) -> float:
    """How much of its correction a gate lets through."""
    return float(min(max((sums[gate] + pull) / (sums[gate + 1] + pull), 0.0), 1.0))


@lean
def tracker_weight(sums: Floats) -> float:
    """The weight of the tracker's gate. Anything below twice the fitted weight still gains, so it leans to be open."""
    return float(min(GENEROSITY * weight_of(sums, TRACKER_GATE, PULL), 1.0))


@lean
def proven_weight(sums: Floats, most_open: int) -> float:
    """The weight of the last gate, which never forgets. It is shut below a fit of 1/4, and wide open above 3/4.

    The fit itself would let a share of the raw score's bias through for ever, which a monitor finds in the end.
    """
    fit = weight_of(sums, PROVEN_GATE, PULL + PULL_PER_OPEN * most_open)
    return float(min(max(2 * fit - 0.5, 0.0), 1.0))


@lean
def kept_by_gates(n_open: int) -> float:
    """The share of its sums that a gate which forgets keeps at each update."""
    return 1 - 1 / (SHORTEST_MEMORY + MEMORY_PER_OPEN * n_open)


@lean
def teach(sums: Floats, gate: int, kept: float, agreement: float, square: float) -> None:
    """Add one row's `d(y − base)` and `d²` to a gate."""
    sums[gate] = kept * sums[gate] + agreement
    sums[gate + 1] = kept * sums[gate + 1] + square


@lean
def early_shift(sums: Floats) -> float:
    """The shift in log odds that the open forecasts' yeses call for, shrunk to nothing within their noise."""
    seen = sums[SEEN] + 1
    # What the tracker has learned since those forecasts must not be added again.
    expected = max(sums[EXPECTED] + sums[EXPOSURE] * sums[CORRECTION], sums[EXPECTED] / 100) + 1
    # How soon yeses come is itself only estimated.
    variance = expected + expected**2 / max(_settled_yeses(sums), 1.0)
    squared_sigmas = (seen - expected) ** 2 / variance
    if squared_sigmas <= EARLY_SIGMAS**2:
        return 0.0
    shift = (
        math.log(seen / expected) * (sums[EXPECTED] + 1) / (sums[SPREAD] + 1) * (1 - EARLY_SIGMAS**2 / squared_sigmas)
    )
    return float(min(max(shift, -MOST_EARLY_SHIFT), MOST_EARLY_SHIFT))


@lean
def note_issue(sums: Floats, correction: float, most_open: int) -> None:
    """With each new forecast, what the open ones have shown grows a little older."""
    sums[ISSUED] += 1
    if sums[EXPECTED]:
        sums[CORRECTION] += (correction - sums[CORRECTION]) / (1 + _early_memory(most_open) / 10)
        kept = math.exp(-1 / _early_memory(most_open))
        for place in (SEEN, EXPOSURE, EXPECTED, SPREAD):
            sums[place] *= kept


@lean
def note_checkpoint(sums: Floats, p: float, number: float, stage: int, is_new_yes: bool, most_open: int) -> None:
    """Set a forecast's yes, if it came in this stage, against the chance of that. `number` counts the forecasts."""
    settled = _settled_yeses(sums)
    if settled >= FEWEST_YESES:
        weight = math.exp(min(number - sums[ISSUED], 0.0) / _early_memory(most_open))
        share = sums[YESES_BY_STAGE + stage] / settled
        chance = p * share
        sums[EXPOSURE] += weight * share
        sums[SEEN] += weight * is_new_yes
        sums[EXPECTED] += weight * chance
        sums[SPREAD] += weight * chance * (1 - p)


@lean
def note_settled_yes(sums: Floats, stage: int) -> None:
    """Learn how soon yeses come, from one that was first seen in this stage."""
    for each in range(STAGES + 1):
        sums[YESES_BY_STAGE + each] *= 1 - 1 / YES_MEMORY
    sums[YESES_BY_STAGE + stage] += 1


@lean
def _settled_yeses(sums: Floats) -> float:
    total = 0.0
    for stage in range(STAGES + 1):
        total += sums[YESES_BY_STAGE + stage]
    return total


@lean
def _early_memory(most_open: int) -> float:
    return EARLY_MEMORY * most_open + 1
