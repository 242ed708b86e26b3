"""A numeric feature's bins and scale, which follow it when it changes: to another unit, say, or from all zeros.

They are cut on its first numbers. From then on its latest numbers are sampled, a window at a time, and a window that
they fit badly takes the place of all that came before. A bin's token goes by its rank, so it survives a new unit.
"""

import math

from hedgecast.inputs.arrays import Floats
from hedgecast.jit import lean
from hedgecast.stream.layout import HUGE, Layout

WEIGHTS_OF_MODELS = Layout()  # For each of the two additive models, a weight and its variance.
for _ in range(2):
    WEIGHTS_OF_MODELS.field(-HUGE, HUGE)
    WEIGHTS_OF_MODELS.field(0, HUGE)

MOMENTS = Layout()  # A feature's.
COUNT = MOMENTS.field(0, 2.0**62)
MEAN = MOMENTS.field(-HUGE, HUGE)
SQUARES = MOMENTS.field(0, HUGE**3)
NUMBER_WEIGHTS = MOMENTS.part(WEIGHTS_OF_MODELS)
# A window has TAKEN so many numbers, and SKIPPED so many since the last. CHANGES counts the windows that fitted badly.
# The numbers follow, sorted.
TAKEN, SKIPPED, CHANGES, LATEST = range(4)

BINS = 8
MOST_DEVIATIONS = 4.0
# A window takes one number in so many. Each change lengthens the next windows, until a daily cycle is no change.
STRIDES = (3, 5, 7, 13, 29, 61, 127)
MOST_CROWDING = 0.2  # How much likelier two numbers may be to share a bin than they would be in new bins.
FEW_VALUES = 32
MOST_RESCALING = 10.0  # How many times wider or narrower than the window's spread the scale may be.


@lean
def bin_of(sample: Floats, count: int, number: float) -> int:
    """A number's bin, among the quantiles of the first `count` of a sorted sample."""
    place = 0
    for edge in range(1, BINS):
        place += sample[edge * count // BINS] <= number
    return place


@lean
def deviation_of(moments: Floats, number: float) -> float:
    """How many standard deviations a number is from the mean, within limits."""
    if moments[SQUARES] <= 0:
        return 0.0
    deviation = (number - moments[MEAN]) / math.sqrt(moments[SQUARES] / moments[COUNT])
    return float(min(max(deviation, -MOST_DEVIATIONS), MOST_DEVIATIONS))


@lean
def note_number(moments: Floats, sample: Floats, window: Floats, number: float) -> bool:
    """Take one more of a feature's numbers. Say whether its bins and scale have now been replaced."""
    count = int(moments[COUNT])
    moments[COUNT] += 1
    gap = number - moments[MEAN]
    moments[MEAN] += gap / moments[COUNT]
    moments[SQUARES] += gap * (number - moments[MEAN])
    if count < len(sample):
        _insert(sample, count, number)
        return False
    if window[SKIPPED] + 1 < STRIDES[min(int(window[CHANGES]), len(STRIDES) - 1)]:
        window[SKIPPED] += 1
        return False

    latest = window[LATEST:]
    _insert(latest, int(window[TAKEN]), number)
    window[SKIPPED] = 0
    window[TAKEN] += 1
    if window[TAKEN] < len(latest):
        return False
    window[TAKEN] = 0
    has_changed = _follow(moments, sample, latest)
    window[CHANGES] = min(window[CHANGES] + has_changed, len(STRIDES))
    return has_changed


@lean
def _insert(ordered: Floats, count: int, number: float) -> None:
    place = count
    while place > 0 and ordered[place - 1] > number:
        ordered[place] = ordered[place - 1]
        place -= 1
    ordered[place] = number


@lean
def _follow(moments: Floats, sample: Floats, latest: Floats) -> bool:
    """Take the bins and the scale from a full window, if the present ones do not fit it."""
    mean = 0.0
    for number in latest:
        mean += number / len(latest)
    squares = 0.0
    for number in latest:
        squares += (number - mean) ** 2
    variance = squares / len(latest)
    scale = moments[SQUARES] / moments[COUNT]
    # A window of one value tells nothing of the scale: the feature may be a rare flag.
    varies = latest[0] < latest[-1]
    is_rescaled = varies and not variance / MOST_RESCALING**2 <= scale <= variance * MOST_RESCALING**2
    is_crowded = _needs_bins(latest) and _crowding(sample, latest) > _crowding(latest, latest) + MOST_CROWDING
    if not (is_rescaled or is_crowded):
        return False
    for place in range(len(sample)):
        sample[place] = latest[place]
    moments[COUNT] = len(latest)
    moments[MEAN] = mean
    moments[SQUARES] = squares
    return True


@lean
def _needs_bins(latest: Floats) -> bool:
    """Each whole number has a token of its own, so a feature that takes only a few of them can do without bins."""
    values = 1
    for place in range(len(latest)):
        if latest[place] != math.floor(latest[place]):
            return True
        values += place > 0 and latest[place] != latest[place - 1]
    return values > FEW_VALUES


@lean
def _crowding(sample: Floats, latest: Floats) -> float:
    """The chance that two of the latest numbers share one of a sample's bins."""
    pairs = 0
    run = 0
    previous = -1
    for number in latest:
        place = bin_of(sample, len(sample), number)
        run = run + 1 if place == previous else 1
        pairs += 2 * run - 1
        previous = place
    return pairs / len(latest) ** 2
