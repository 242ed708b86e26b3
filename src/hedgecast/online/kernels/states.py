"""What the recalibrators learn. Numba needs flat tuples, so each repeats the arrays that they share."""

from typing import NamedTuple, TypeAlias

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.pointers import by_pointer


@by_pointer
class BinaryState(NamedTuple):
    """All that a `Recalibrator` has learned. The constants in `recalibrator`, `guard` and `claims` name the columns."""

    experts: Floats  # [expert, column]: the tracker's maps, and their weights.
    cells: Floats  # [group, cell, column]: the guard's sums. Group 0 is the whole stream.
    shifts: Floats  # [group, column]: what each group adds to the maps' log odds.
    edges: Floats  # Of the cells, from 0 to 1.
    scalars: Floats
    residuals: Floats  # [cell, column]: the mixture's own sums.
    spare: Floats  # [group]: the variance that its forecasts fell short of 1/4 by, which its cells share.
    gates: Floats
    runs: Floats  # [cell, column]: how outcomes move together. One more row is for all the cells.
    open_cells: Floats  # [group, cell]: the reach of the open rows.
    claims: Floats
    open_claims: Floats
    tallies: Floats
    stakes: Floats
    varying: Ints
    thresholds: Floats
    choices: Floats
    versus: Floats
    pace: Floats
    rations: Floats
    gains: Floats
    traffic: Floats


class Context(NamedTuple):
    """What is learned from the rows' features, for one yes-or-no question. `heads` lays several end to end."""

    keys: Ints  # [slot]: the token in each slot of a hash table, or 0. Slot 0 is for the whole stream.
    tokens: Floats  # [slot, column]
    numbers: Floats  # [feature, column]: each feature as a number. One more row is for the score's logit.
    swing: Floats  # For each additive model, the weight of the tracker's swing, and its variance.
    samples: Floats  # [feature, place]: a sorted sample of its numbers, whose quantiles are the bins' edges.
    windows: Floats  # [feature, column]: a sample of its latest numbers, to tell whether it has changed.
    labelled: Ints  # [feature]: 1 once a number of it has come as a label. All its numbers are labels too from then on.
    trust: Floats  # [feature, token, memory, column]: the weight of each signal.
    stack: Floats  # [input, input]: the covariance of the stack's weights. Then a row to work in, and the weights.
    worth: Floats  # [feature or model, column]
    pairs: Ints  # Room to work in, for the tokens of one row's pairs of labels.


@by_pointer
class ContextState(NamedTuple):
    """That of a `Recalibrator` without context, and then what is learned from the context."""

    experts: Floats
    cells: Floats
    shifts: Floats
    edges: Floats
    scalars: Floats
    residuals: Floats
    spare: Floats
    gates: Floats
    runs: Floats
    open_cells: Floats
    claims: Floats
    open_claims: Floats
    tallies: Floats
    stakes: Floats
    varying: Ints
    thresholds: Floats
    choices: Floats
    versus: Floats
    pace: Floats
    rations: Floats
    gains: Floats
    traffic: Floats
    keys: Ints
    tokens: Floats
    numbers: Floats
    swing: Floats
    samples: Floats
    windows: Floats
    labelled: Ints
    trust: Floats
    stack: Floats
    worth: Floats
    pairs: Ints


@by_pointer
class MulticlassState(NamedTuple):
    """All that a `MulticlassRecalibrator` has learned. The constants in `multiclass` and its guard name the columns."""

    experts: Floats  # [expert, column]: each map's weight and slope.
    biases: Floats  # [expert, class, column]
    regions: Floats  # [group and action, class, column]: the guard's sums. Group 0 is the whole stream.
    sizes: Floats  # [group]: its resolved rows.
    utility: Floats  # [action, class]. With no rows, it stands for picking the top label.
    scalars: Floats
    residuals: Floats  # [action, class, column]: what the mixture expected in each region, and what happened.
    gates: Floats
    tested: Floats  # One number: the most updates that were behind any forecast whose outcome has come.
    runs: Floats  # [action, column]: how outcomes move together. One more row is for all the regions.
    open_cells: Floats  # [group and action]: the reach of the open rows in each region.
    claims: Floats
    open_claims: Floats
    tallies: Floats
    stakes: Floats
    varying: Ints
    thresholds: Floats
    choices: Floats
    versus: Floats
    pace: Floats
    rations: Floats
    gains: Floats
    traffic: Floats
    keys: Ints
    tokens: Floats
    numbers: Floats
    swing: Floats
    samples: Floats
    windows: Floats
    labelled: Ints
    trust: Floats
    stack: Floats
    worth: Floats
    pairs: Ints


AnyBinaryState: TypeAlias = BinaryState | ContextState
GuardedState: TypeAlias = AnyBinaryState | MulticlassState
AnyContext: TypeAlias = Context | ContextState
