"""The review: from what age the reported outcomes are shown to be like all of them. docs/guarantees.md has the method.

It first finds an *anchor*: the oldest cohorts, as far as their reports so far can speak for all their rows. Among
those, an age is fair if the outcomes reported by then stand to their scores as all the reported ones do.
"""

import math
from typing import NamedTuple

import numpy as np

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import kernel, lean
from hedgecast.stream.fairness.sums import (
    COUNT,
    END_BIN,
    FIRST_BIN,
    FIRST_ID,
    LAST_TIME,
    MUTE_AFTER,
    N_COHORTS,
    NEXT_ID,
    NOWHERE,
    OF_ALL,
    OF_OWN,
    ROWS,
    SHORTEST_COHORT,
    SQUARED,
    SQUARES,
    TOTAL,
    Sums,
    bin_of,
    frontier,
)

SMALL = 0.15  # A bias in log odds that does no harm to speak of: at most 0.0014 in Brier score.
SIGMAS = 2.0  # To show that a bias is small. An age that has been shown to be fair stays so on KEPT_SIGMAS.
KEPT_SIGMAS = 0.5
PLAIN_SIGMAS = 4.0  # To show that one is there. A review may be the thousandth to look.
RARE = 0.05  # Of an even share. Among three classes or more, one this rare need not be shown to be fair.
SUDDEN = 0.3  # The share of its reports that a class must lose, for that to count as a change.
SCATTERED = 0.002  # With fewer rows than this behind the first reports, outcomes come in order, and need no trust.
SKEWED = 2.0  # How many times as widely as all the scores those of one class may vary.
WIDER = 0.1  # Of the scores' variance: by how much the reported rows' squared scores may stray from those of all.
PEAKED = 2.0  # The variance of a squared deviation, over that of the scores squared, as for a normal distribution.
MANY_MISSING = 0.25  # Beyond this share of the rows, they must be shown to stray no further.
FEWEST_YESES = 20.0  # Before it is known how soon they come.
STARTLING = 2.5  # Early yeses that stray from the usual by more than this factor tell of the reports, not of the rate.

# For each run of the oldest cohorts, and each class: the columns of `reports`, and then the sum of all the scores.
# Within each cohort, the reported rows' scores exceed their share of that by EXCESS, with this VARIANCE by chance.
# The same two follow for the squared scores, and then the sum of those, and the scores' SPREAD within the cohorts.
OF_ROWS, EXCESS, VARIANCE, SQUARED_EXCESS, SQUARED_VARIANCE, ALL_SQUARED, SPREAD = range(OF_OWN + 1, OF_OWN + 8)


class Tables(NamedTuple):
    """Sums over the first c cohorts, for every c."""

    rows: Floats  # [c]
    reported: Floats  # [c]
    missing: Floats  # [c]: the rest, but for any long cohort with no report at all, which cannot have tilted them.
    classes: Floats  # [c, class, column]
    by_age: Floats  # [bin, c, class]: the reports up to that bin. The last class is all of them.
    gaps: Floats  # [bin, c, class]: those reports, less what their scores expected.
    own_scores: Floats  # [bin, c, class]: the sum of a class's scores over its own reports among those.
    leanings: Floats  # [bin, c, class]: the sum of a class's scores times their errors, over all of those.
    reached: Ints  # [cohort]: the last bin that all its rows have lived through, or -1. Bins count from the first used.


@kernel
def review(sums: Sums, now: float, last_fair_bin: int, memory: float, early: Floats) -> tuple[int, float, int]:
    """The bin of the least fair age, the id before which rows are trusted, and the class that is plainly missing.

    The first and the last may be NOWHERE. `early` gets what the held yeses say, over about `memory` forecasts.
    """
    tables = _tables(sums, now)
    n_cohorts = len(tables.reached)
    last_bin = len(tables.by_age) - 1
    if last_bin < 0:
        return NOWHERE, 0.0, NOWHERE
    lost = _class_lost_of_late(tables)
    if lost != NOWHERE:
        return NOWHERE, 0.0, lost

    sigmas = SIGMAS if last_fair_bin == NOWHERE else KEPT_SIGMAS
    complete = _cohorts_past(tables, last_bin)
    # A lag that goes with the score can mask one that goes with the outcome. So once that is seen, the scores are
    # evidence only for the cohorts whose reports have all come.
    go_by_score = _lags_go_by_score(tables)
    anchor = _anchor(tables, complete if go_by_score else n_cohorts, sigmas)
    first_bin = int(sums.marks[FIRST_BIN])
    fair = NOWHERE
    # An anchor that later cohorts have outgrown, and contradict, tells of a time that is past.
    is_outgrown = anchor < complete and _missing_class(tables, complete) != NOWHERE
    if anchor > 0 and not is_outgrown:
        fair = _least_fair_bin(tables, anchor, last_bin + 1 if last_fair_bin == NOWHERE else last_fair_bin - first_bin)
    if fair == NOWHERE:
        return NOWHERE, 0.0, _missing_class(tables, n_cohorts)

    old = _cohorts_past(tables, fair)
    if fair == 0 and tables.by_age[0, old, -1] < (1 - SCATTERED) * tables.rows[old]:
        return first_bin, math.inf, NOWHERE
    if tables.classes.shape[1] == 2 and not go_by_score:  # Otherwise no one share of the yeses is due by an age.
        _write_early(sums, tables, min(anchor, old), memory, early)
    return first_bin + fair, sums.cohorts[old, FIRST_ID] if old < n_cohorts else sums.marks[NEXT_ID], NOWHERE


@kernel
def _tables(sums: Sums, now: float) -> Tables:
    n_cohorts = int(sums.marks[N_COHORTS])
    n_cohorts -= n_cohorts > 1 and sums.cohorts[n_cohorts - 1, ROWS] == 0
    n_classes = sums.scores.shape[1]
    first_bin = int(sums.marks[FIRST_BIN])
    n_bins = max(int(sums.marks[END_BIN]) - first_bin, 0)
    tables = Tables(
        np.zeros(n_cohorts + 1),
        np.zeros(n_cohorts + 1),
        np.zeros(n_cohorts + 1),
        np.zeros((n_cohorts + 1, n_classes, SPREAD + 1)),
        np.zeros((n_bins, n_cohorts + 1, n_classes + 1)),
        np.zeros((n_bins, n_cohorts + 1, n_classes)),
        np.zeros((n_bins, n_cohorts + 1, n_classes)),
        np.zeros((n_bins, n_cohorts + 1, n_classes)),
        np.zeros(n_cohorts, np.int64),
    )
    for cohort in range(n_cohorts):
        lived = max(bin_of(now - sums.cohorts[cohort, LAST_TIME]) - 1, 0)
        tables.reached[cohort] = min(max(lived - first_bin, -1), n_bins - 1)
        _add_cohort(sums, tables, cohort, first_bin)
    return tables


@lean
def _add_cohort(sums: Sums, tables: Tables, cohort: int, first_bin: int) -> None:
    n_classes = sums.scores.shape[1]
    own = tables.classes[cohort + 1]
    reported = 0.0
    for place in range(len(tables.by_age)):
        for k in range(n_classes):
            for column in range(OF_OWN + 1):
                own[k, column] += sums.reports[first_bin + place, cohort, k, column]
            reported += sums.reports[first_bin + place, cohort, k, COUNT]
            tables.by_age[place, cohort + 1, k] = tables.by_age[place, cohort, k] + own[k, COUNT]
            tables.gaps[place, cohort + 1, k] = tables.gaps[place, cohort, k] + own[k, COUNT] - own[k, OF_ALL]
            tables.own_scores[place, cohort + 1, k] = tables.own_scores[place, cohort, k] + own[k, OF_OWN]
            tables.leanings[place, cohort + 1, k] = tables.leanings[place, cohort, k] + own[k, OF_OWN] - own[k, SQUARED]
        tables.by_age[place, cohort + 1, -1] = tables.by_age[place, cohort, -1] + reported
    rows = sums.cohorts[cohort, ROWS]
    tables.rows[cohort + 1] = tables.rows[cohort] + rows
    tables.reported[cohort + 1] = tables.reported[cohort] + reported
    is_blank = not reported and rows >= SHORTEST_COHORT
    tables.missing[cohort + 1] = tables.missing[cohort] + (0.0 if is_blank else rows - reported)
    share = min(reported / max(rows, 1.0), 1.0)
    for k in range(n_classes):
        total = sums.scores[cohort, k, TOTAL]
        own[k, OF_ROWS] = total
        own[k, EXCESS] = own[k, OF_ALL] - reported / max(rows, 1.0) * total if rows > 0 else 0.0
        own[k, SPREAD] = max(sums.scores[cohort, k, SQUARES] - total * total / max(rows, 1.0), 0.0)
        own[k, VARIANCE] = share * (1 - share) * own[k, SPREAD]
        own[k, ALL_SQUARED] = squares = sums.scores[cohort, k, SQUARES]
        own[k, SQUARED_EXCESS] = own[k, SQUARED] - share * squares
        own[k, SQUARED_VARIANCE] = share * (1 - share) * PEAKED * own[k, SPREAD] ** 2 / max(rows, 1.0)
        for column in range(SPREAD + 1):
            own[k, column] += tables.classes[cohort, k, column]


@lean
def _cohorts_past(tables: Tables, place: int) -> int:
    """How many of the oldest cohorts have lived through a bin."""
    count = 0
    while count < len(tables.reached) and tables.reached[count] >= place:
        count += 1
    return count


@lean
def _matters(tables: Tables, c: int, k: int) -> bool:
    n_classes = tables.classes.shape[1]
    size = max(tables.classes[c, k, COUNT], tables.classes[c, k, OF_ROWS])
    return bool(n_classes == 2 or size * n_classes >= RARE * tables.rows[c])


# ---- Whether the reports of some cohorts speak for all their rows


@lean
def _by_counts(tables: Tables, c: int, k: int) -> tuple[float, float]:
    """The least and the most by which a class's share of the reports can exceed its share of the rows."""
    count = tables.classes[c, k, COUNT]
    rows = tables.reported[c] + max(tables.missing[c], 0.0)
    share = count / tables.reported[c]
    return share - (count + rows - tables.reported[c]) / rows, share - count / rows


@lean
def _by_scores(tables: Tables, c: int, k: int) -> tuple[float, float]:
    """An estimate of that excess, and its standard error, which is infinite if the score tells nothing.

    A class's own rows have higher scores for it. So if they are reported more often, the reported rows' scores show it.
    """
    own = tables.classes[c, k]
    reported = tables.reported[c]
    others = reported - own[COUNT]
    if not (own[COUNT] and others):
        return 0.0, math.inf
    apart = own[OF_OWN] / own[COUNT] - (own[OF_ALL] - own[OF_OWN]) / others
    doubt = math.sqrt(own[SPREAD] / max(tables.rows[c], 1.0) * (1 / own[COUNT] + 1 / others))
    if not (doubt > 1e-9 and apart > PLAIN_SIGMAS * doubt):
        return 0.0, math.inf
    # Rows are compared within their cohorts, which tells little where they come sorted by score.
    apart *= own[SPREAD] / max(own[ALL_SQUARED] - own[OF_ROWS] ** 2 / tables.rows[c], own[SPREAD])
    excess = own[EXCESS] / reported / apart
    return excess, math.hypot(math.sqrt(own[VARIANCE]) / reported, excess * doubt) / apart


@lean
def _are_scores_alike(tables: Tables, c: int, sigmas: float) -> bool:
    """Whether the reported rows' scores are like the rest in their squares, whatever their mean.

    They are not where a report is likelier if the model was right, which biases some scores up and others down.
    """
    excess = 0.0
    variance = 0.0
    allowed = 0.0
    n_classes = tables.classes.shape[1]
    for k in range(n_classes):
        own = tables.classes[c, k]
        excess += own[SQUARED_EXCESS] - 2 * own[EXCESS] * own[OF_ROWS] / tables.rows[c]
        variance += max(own[SQUARED_VARIANCE], 0.0)
        allowed += WIDER * own[SPREAD] * tables.reported[c] / tables.rows[c]
    error = math.sqrt(variance * (2 if n_classes == 2 else 1))  # Two classes' scores are one and the same.
    if tables.missing[c] > MANY_MISSING * tables.rows[c]:
        return bool(abs(excess) + sigmas * error <= allowed)
    return bool(abs(excess) <= max(PLAIN_SIGMAS * error, allowed))


@lean
def _small(tables: Tables, c: int, k: int) -> float:
    """The excess that comes to SMALL in log odds: at the rate that was reported or, if it allows more, the scores'."""
    share = tables.classes[c, k, COUNT] / tables.reported[c]
    expected = tables.classes[c, k, OF_ALL] / tables.reported[c]
    return float(SMALL * max(share * (1 - share), expected * (1 - expected)))


@lean
def _missing_class(tables: Tables, c: int) -> int:
    """The class that is plainly reported less often than the others, or NOWHERE."""
    missing = NOWHERE
    most = 0.0
    for k in range(tables.classes.shape[1] if tables.rows[c] > tables.reported[c] > 0 else 0):
        own = tables.classes[c, k]
        excess, error = _by_scores(tables, c, k)
        shortfall = (own[OF_ALL] - own[COUNT]) / tables.reported[c]  # Without one, the lag may go by the score alone.
        lack = min(-excess - PLAIN_SIGMAS * error, shortfall) - _small(tables, c, k)
        if not own[COUNT] and own[OF_ALL] >= MUTE_AFTER:
            lack = own[OF_ALL] / tables.reported[c]
        if lack > most and -_by_counts(tables, c, k)[0] > _small(tables, c, k) and _matters(tables, c, k):
            missing = k
            most = lack
    return missing


@lean
def _anchor(tables: Tables, by_scores_up_to: int, sigmas: float) -> int:
    """The most cohorts whose reports speak for all their rows."""
    for c in range(len(tables.reached), 0, -1):
        by_scores = c <= by_scores_up_to and tables.reported[c] > 0 and _are_scores_alike(tables, c, sigmas)
        if _speaks_for_all(tables, c, by_scores, sigmas):
            return c
    return 0


@lean
def _speaks_for_all(tables: Tables, c: int, by_scores: bool, sigmas: float) -> bool:
    """Whether the bias is shown to be small, or to be under half of the gap that learning would mend."""
    if not tables.reported[c]:
        return False
    is_small = True
    spurious = 0.0
    squared_gap = 0.0
    for k in range(tables.classes.shape[1]):
        own = tables.classes[c, k]
        least, most = _by_counts(tables, c, k)
        excess, error = _by_scores(tables, c, k)
        reach = abs(excess) + sigmas * error if by_scores else math.inf
        is_small = is_small and (min(max(-least, most), reach) <= _small(tables, c, k) or not _matters(tables, c, k))
        gap = (own[COUNT] - own[OF_ALL]) / tables.reported[c]
        noise = math.sqrt(_small(tables, c, k) / SMALL / tables.reported[c])
        spurious += abs(gap) * (min(most if gap > 0 else -least, reach) + sigmas * noise)
        squared_gap += gap * gap
    is_outweighed = 2 * spurious < squared_gap and tables.reported[c] >= 2 * MUTE_AFTER
    return is_small or (is_outweighed and _missing_class(tables, c) == NOWHERE)


# ---- From what age


@lean
def _lead(tables: Tables, c: int, place: int, k: int) -> tuple[float, float]:
    """How far a class runs ahead of the others by a bin, or behind, beyond what its scores explain. And its error.

    With a useless score, it is the difference between their shares that are reported by then.
    """
    own = tables.classes[c, k, COUNT]
    others = tables.reported[c] - own
    if not (own and others):
        return 0.0, 0.0
    share = tables.by_age[place, c, -1] / tables.reported[c]
    weight = 1 / own + 1 / others
    lead = (tables.gaps[place, c, k] - share * tables.gaps[-1, c, k]) * weight
    return abs(lead), math.sqrt(max(share * (1 - share), 0.0) * weight)


@lean
def _is_slope_unlike(tables: Tables, c: int, place: int) -> bool:
    """Whether the reports by a bin plainly bear the scores out more, or less, than all of them do."""
    share = tables.by_age[place, c, -1] / max(tables.reported[c], 1.0)
    lead = 0.0
    spread = 0.0
    variance = 0.0
    for k in range(tables.classes.shape[1]):
        mean = tables.classes[c, k, OF_ROWS] / max(tables.rows[c], 1.0)
        lead += tables.leanings[place, c, k] - share * tables.leanings[-1, c, k]
        lead -= mean * (tables.gaps[place, c, k] - share * tables.gaps[-1, c, k])
        own = max(tables.classes[c, k, ALL_SQUARED] / max(tables.rows[c], 1.0) - mean * mean, 0.0) * tables.reported[c]
        spread += own
        variance += SKEWED * own * max(mean * (1 - mean), 0.0)
    error = math.sqrt(variance * max(share * (1 - share), 0.0))
    return bool(abs(lead) > PLAIN_SIGMAS * error + SMALL * share * spread + 1e-6)


@lean
def _lags_go_by_score(tables: Tables) -> bool:
    """Whether, among the rows of one class, those that are reported sooner plainly have other scores."""
    for place in range(len(tables.by_age)):
        c = _cohorts_past(tables, place)
        for k in range(tables.classes.shape[1]):
            own = tables.classes[c, k]
            share = tables.by_age[place, c, k] / max(own[COUNT], 1.0)
            excess = tables.own_scores[place, c, k] - share * own[OF_OWN]
            variance = own[SPREAD] / max(tables.rows[c], 1.0) * own[COUNT] * share * (1 - share)
            if variance > 1e-9 and excess * excess > SKEWED * PLAIN_SIGMAS**2 * variance:
                return True
    return False


@lean
def _least_fair_bin(tables: Tables, anchor: int, kept_from: int) -> int:
    """It is shown to be fair, and so is each later one, unless too few rows have reached that to tell."""
    fair = NOWHERE
    for place in range(min(len(tables.by_age) - 1, tables.reached[0]), -1, -1):
        c = min(anchor, _cohorts_past(tables, place))
        is_shown = tables.reported[c] > 0
        is_refuted = _is_slope_unlike(tables, c, place)
        for k in range(tables.classes.shape[1]):
            lead, error = _lead(tables, c, place, k)
            if _matters(tables, c, k):
                is_shown = is_shown and lead + (0.0 if place >= kept_from else SIGMAS * error) <= SMALL
            is_refuted = is_refuted or lead - (SIGMAS if _matters(tables, c, k) else PLAIN_SIGMAS) * error > SMALL
        if is_shown and not is_refuted:
            fair = place
        elif is_refuted or 2 * tables.rows[c] >= tables.rows[anchor]:
            break
    return fair


@kernel
def _class_lost_of_late(tables: Tables) -> int:
    """A class whose reports have fallen off in the latest cohorts, with as many more rows silent. Or NOWHERE."""
    n_classes = tables.classes.shape[1]
    seen = np.zeros(n_classes + 1)
    expected = np.zeros(n_classes + 1)
    noise = 0.0
    for cohort in range(len(tables.reached) - 1, 0, -1):
        if tables.reached[cohort] < 0 or tables.rows[cohort] <= 0:
            continue
        # Each cohort is set against all the older ones, as they stood at its age.
        before = tables.by_age[tables.reached[cohort], cohort]
        after = tables.by_age[tables.reached[cohort], cohort + 1]
        rows = tables.rows[cohort + 1] - tables.rows[cohort]
        share = min(before[-1] / tables.rows[cohort], 1.0)
        noise += rows * share * (1 - share) * (1 + rows / tables.rows[cohort])
        expected[-1] += rows * share
        seen[-1] += after[-1] - before[-1]
        mix = 0.0
        for k in range(n_classes):
            scores = tables.classes[cohort, k, OF_ROWS]
            expected[k] += before[k] * (tables.classes[cohort + 1, k, OF_ROWS] - scores) / max(scores, 1e-9)
            seen[k] += after[k] - before[k]
            mix += expected[k]
        shortfall = expected[-1] - seen[-1]
        if shortfall <= PLAIN_SIGMAS * math.sqrt(max(noise, 1.0)) or not seen[-1]:
            continue
        for k in range(n_classes):
            share = expected[k] / max(mix, 1e-9)
            lack = share * seen[-1] - seen[k]
            if not 0 < share < 1 or lack < PLAIN_SIGMAS * math.sqrt(seen[-1] * share * (1 - share)):
                continue
            due = (seen[-1] - seen[k]) * share / (1 - share)  # What the other classes' reports would have it be.
            if SUDDEN * due < due - seen[k] < 2 * shortfall:
                return k
    return NOWHERE


# ---- Early yeses

SEEN, EXPOSURE, EXPECTED, SCATTER, YESES = range(5)


@lean
def _unsteadiness(tables: Tables, old: int, place: int) -> float:
    """The relative variance, beyond chance, of the share of a cohort's yeses that come by a bin."""
    share = tables.by_age[place, old, 1] / tables.classes[old, 1, COUNT]
    excess = 0.0
    squares = 1e-9
    for cohort in range(old):
        due = share * (tables.classes[cohort + 1, 1, COUNT] - tables.classes[cohort, 1, COUNT])
        excess += (tables.by_age[place, cohort + 1, 1] - tables.by_age[place, cohort, 1] - due) ** 2 - due * (1 - share)
        squares += due * due
    return max(excess / squares, 0.0)


@lean
def _pace_has_changed(sums: Sums, tables: Tables, old: int) -> bool:
    """Whether the yeses of some run of the latest cohorts are plainly too many or too few for a change of rate."""
    seen = 0.0
    due = 0.0
    for cohort in range(len(tables.reached) - 1, old - 1, -1):
        if tables.reached[cohort] >= 0:
            by_age = tables.by_age[tables.reached[cohort]]
            seen += by_age[cohort + 1, 1] - by_age[cohort, 1]
            due += by_age[old, 1] * sums.scores[cohort, 1, TOTAL] / max(tables.classes[old, 1, OF_ROWS], 1.0)
            # The root of a count has a standard error of 1/2.
            too_many = math.sqrt(seen) - math.sqrt(due * STARTLING)
            too_few = math.sqrt(due / STARTLING) - math.sqrt(seen)
            if 2 * max(too_many, too_few) > PLAIN_SIGMAS:
                return True
    return False


@lean
def _write_early(sums: Sums, tables: Tables, old: int, memory: float, early: Floats) -> None:
    """Set the yeses of the rows that are still held up against those that their scores promised by their age."""
    early[YESES] = tables.classes[old, 1, COUNT]
    if _pace_has_changed(sums, tables, old):
        return
    noes_seen = 0.0
    noes_expected = 0.0
    places = 0.0
    for cohort in range(old, len(tables.reached) if early[YESES] >= FEWEST_YESES else 0):
        place = tables.reached[cohort]
        if place >= 0 and sums.cohorts[cohort, FIRST_ID] >= frontier(sums):
            middle = sums.cohorts[cohort, FIRST_ID] + sums.cohorts[cohort, ROWS] / 2
            weight = math.exp(min(middle - sums.marks[NEXT_ID], 0.0) / memory)
            by_age = tables.by_age[place]
            share = weight * by_age[old, 1] / early[YESES]
            early[SEEN] += weight * (by_age[cohort + 1, 1] - by_age[cohort, 1])
            early[EXPOSURE] += share * sums.cohorts[cohort, ROWS]
            early[EXPECTED] += share * sums.scores[cohort, 1, TOTAL]
            early[SCATTER] += share * (sums.scores[cohort, 1, TOTAL] - sums.scores[cohort, 1, SQUARES])
            places += place * share * sums.scores[cohort, 1, TOTAL]
            noes_seen += weight * (by_age[cohort + 1, 0] - by_age[cohort, 0])
            noes_due = by_age[old, 0] / max(tables.classes[old, 0, OF_ROWS], 1.0)
            noes_expected += weight * noes_due * sums.scores[cohort, 0, TOTAL]
    if early[EXPECTED]:  # They are worth fewer, if how soon they come has varied.
        early[YESES] = 1 / (1 / early[YESES] + _unsteadiness(tables, old, int(places / early[EXPECTED])))
    # If the noes are ahead of their time as well, it is the reports that are quicker, and not the yeses commoner.
    pace = max((noes_seen + FEWEST_YESES) / (noes_expected + FEWEST_YESES), 0.0)
    for column in (EXPOSURE, EXPECTED, SCATTER):
        early[column] *= pace
