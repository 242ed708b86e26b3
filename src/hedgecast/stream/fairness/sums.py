"""What the watch does for each forecast: it counts the row and its report, and says whether that may be learned.

Outcomes are learned in the order of their forecasts, so an unanswered row holds up the later ones. It stops doing so
once it is *trusted*: old enough that `ages` has shown its silence to mean nothing. Rows are summed in *cohorts*, which
are runs of ids, and longer the older they are. Their reports are summed by lag too, in bins that grow by √2.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.jit import lean
from hedgecast.pointers import by_pointer
from hedgecast.stream.settling import NO_CLASS, VOID_CLASS


@by_pointer
class Sums(NamedTuple):
    """All that the watch keeps. The constants below name the places."""

    layout: Ints
    marks: Floats
    silent: NDArray[np.bool_]  # [id − FIRST_FLAG]: whether no outcome has come. It holds from PASSED on.
    cohorts: Floats  # [cohort, column]
    scores: Floats  # [cohort, class, column]: over all its rows.
    reports: Floats  # [bin, cohort, class, column]: over the rows whose outcome came after that lag.
    actions: Floats  # [action, column]. The last row is for the rows that have no action.


# The layout says where a record has the raw score and the action, and which outcome silence stands for.
SCORE_AT, SCORE_WIDTH, ACTION_AT, SILENCE, FIRST_FLAG = range(5)
NOWHERE = -1
LARGE = 2.0**62  # Beyond every id and count.

# Marks that are ids. No row before PASSED holds others up, and SKIPPED is where the last that was silent had got to.
# LAST_FRONTIER is the `frontier` at the latest forecast.
NEXT_ID, PASSED, SKIPPED, TRUSTED, LAST_FRONTIER, GIVEN_UP, AFTER_LAST_LOST = range(7)
# Marks that count: the outcomes that are HELD, the forecasts ISSUED, and how many there will be at the next review;
# the cohorts and the bins in use; the rows that have WAITED to settle, and the reports that have been LEARNED.
HELD, ISSUED, NEXT_REVIEW, N_COHORTS, FIRST_BIN, END_BIN, WAITED, LEARNED = range(7, 15)
# The outcomes other than silence that came IN_TIME, if it stands for one, and the reported ones that were SET_ASIDE.
IN_TIME, SET_ASIDE = range(15, 17)
# Whether too many of them come late, whether the next review has work to do, and when the next late one is known.
IS_OVERRUN, IS_UNEASY, NEXT_LATE = range(17, 20)
QUIET = NEXT_LATE + 1  # How many outcomes other than silence were to be expected since the last one came.
MARKS = QUIET + 1

FIRST_ID, LAST_TIME, ROWS = range(3)
TOTAL, SQUARES = range(2)
# The reports of this class; and this class's scores, over all the reports, squared, and over its own.
COUNT, OF_ALL, SQUARED, OF_OWN = range(4)
# An action's rows that were DUE and ANSWERED, and how many were EXPECTED to be other than silence, and were HEARD so.
DUE, ANSWERED, EXPECTED, HEARD = range(4)

LEARN, HOLD, DROP = range(3)

COHORTS = 64  # More would let rows go in smaller lumps, and make a review slower.
BINS = 160  # Bin 0 is for a lag of 0. The others reach from 2^-19 to 2^60, whatever the unit of time.
BIN_OF_ONE = 40
# A review comes after a sixteenth as many forecasts again, within these. Sooner would notice a fault sooner.
SHORTEST_COHORT = 32
LONGEST_COHORT = 256
HASTE = 0.25  # The forecasts by which each held outcome brings the review forward, so that a large file gets one.
MUTE_AFTER = 12.0  # Expected reports, of which none came. Chance does that once in 160,000 times.
TOO_QUIET = 100.0  # The same, where some had come before. Outcomes may come in bursts, so it takes far more.


@lean
def bin_of(lag: float) -> int:
    """Every lag in a bin is below `age_of` it."""
    if lag <= 0:
        return 0
    fraction, exponent = math.frexp(lag)
    return min(max(BIN_OF_ONE + 2 * (exponent - 1) + int(2 * fraction * fraction > 1), 1), BINS - 1)


def age_of(bin_number: int) -> float:
    """The age by which all the lags of a bin have passed."""
    return 2 ** ((bin_number + 1 - BIN_OF_ONE) / 2) if bin_number else 0.0


# ---- Which outcomes may be learned


@lean
def frontier(sums: Sums) -> float:
    """The outcomes of the ids before this may be learned. It falls back if a silent row was trusted too soon."""
    marks = sums.marks
    return float(marks[TRUSTED] if marks[TRUSTED] < marks[SKIPPED] else marks[PASSED])


@lean
def end_of_holding(sums: Sums) -> float:
    """The held outcomes before this id are let go: to be learned or, from the `frontier` on, to be dropped."""
    return max(frontier(sums), float(sums.marks[GIVEN_UP]))


@lean
def pass_the_answered(sums: Sums) -> None:
    """Move on to the first silent row."""
    passed = int(sums.marks[PASSED])
    while passed < sums.marks[NEXT_ID] and not sums.silent[passed - sums.layout[FIRST_FLAG]]:
        passed += 1
    sums.marks[PASSED] = passed


@lean
def skip_to(sums: Sums, key: float) -> None:
    """No row before this id holds others up any longer."""
    end = min(key, sums.marks[NEXT_ID])
    if end > sums.marks[PASSED]:
        sums.marks[PASSED] = end
        sums.marks[SKIPPED] = end
        pass_the_answered(sums)


@lean
def note_answered(sums: Sums, key: int) -> None:
    """A row is about to close with an outcome, or as void. All that close together are noted before any is learned."""
    if sums.marks[PASSED] <= key < sums.marks[NEXT_ID]:
        sums.silent[key - sums.layout[FIRST_FLAG]] = False
        pass_the_answered(sums)


@lean
def note_all_answered(sums: Sums, keys: Ints) -> None:
    """The same for many."""
    for key in keys:
        note_answered(sums, key)


@lean
def let_go(sums: Sums, key: int) -> int:
    """Say whether to LEARN or to DROP a held row whose turn has come."""
    sums.marks[HELD] -= 1
    if key < frontier(sums):
        sums.marks[LEARNED] += 1
        return LEARN
    sums.marks[SET_ASIDE] += 1
    return DROP


@lean
def is_mute(sums: Sums, record: Floats) -> bool:
    """Whether this row's action has only ever been followed by silence, where other outcomes were expected."""
    action = _action_of(sums, record)
    return bool(sums.actions[action, HEARD] == 0 and sums.actions[action, EXPECTED] >= MUTE_AFTER)


# ---- Counting


@lean
def _score(sums: Sums, record: Floats, k: int) -> float:
    """The raw score's chance of a class. Without a score, all are equally likely."""
    place = sums.layout[SCORE_AT]
    if not sums.layout[SCORE_WIDTH]:
        return float(1 / sums.scores.shape[1])
    if sums.layout[SCORE_WIDTH] > 1:
        return float(record[place + k])
    return float(record[place] if k else 1 - record[place])


@lean
def _action_of(sums: Sums, record: Floats) -> int:
    return NOWHERE if sums.layout[ACTION_AT] == NOWHERE else int(record[sums.layout[ACTION_AT]])


@lean
def _cohort_of(sums: Sums, key: int) -> int:
    """It is NOWHERE for a forecast from before the watch began."""
    cohort = int(sums.marks[N_COHORTS]) - 1
    while cohort >= 0 and sums.cohorts[cohort, FIRST_ID] > key:
        cohort -= 1
    return cohort


@lean
def _count_row(sums: Sums, record: Floats, cohort: int, change: int) -> None:
    sums.cohorts[cohort, ROWS] += change
    sums.actions[_action_of(sums, record), DUE] += change
    for k in range(sums.scores.shape[1]):
        score = _score(sums, record, k)
        sums.scores[cohort, k, TOTAL] += change * score
        sums.scores[cohort, k, SQUARES] += change * score * score


@lean
def _count_report(sums: Sums, record: Floats, cohort: int, lag: float, outcome: int) -> None:
    place = bin_of(lag)
    sums.marks[FIRST_BIN] = min(sums.marks[FIRST_BIN], place)
    sums.marks[END_BIN] = max(sums.marks[END_BIN], place + 1)
    sums.actions[_action_of(sums, record), ANSWERED] += 1
    for k in range(sums.scores.shape[1]):
        score = _score(sums, record, k)
        sums.reports[place, cohort, k, OF_ALL] += score
        sums.reports[place, cohort, k, SQUARED] += score * score
    sums.reports[place, cohort, outcome, COUNT] += 1
    sums.reports[place, cohort, outcome, OF_OWN] += _score(sums, record, outcome)


@lean
def note_issued(sums: Sums, record: Floats, key: int, time: float, waits: bool, is_hidden: bool) -> None:
    """Count a new forecast. One that `waits` to settle is counted only then, as the user has vouched for that time."""
    marks = sums.marks
    marks[ISSUED] += 1
    marks[NEXT_ID] = max(marks[NEXT_ID], key + 1)
    if key >= marks[PASSED]:
        sums.silent[key - sums.layout[FIRST_FLAG]] = not is_hidden
    pass_the_answered(sums)
    skip_to(sums, marks[TRUSTED])
    marks[LAST_FRONTIER] = frontier(sums)
    cohort = _cohort_of(sums, key)
    if not (waits or is_hidden or cohort == NOWHERE):
        _count_row(sums, record, cohort, 1)
        sums.cohorts[cohort, LAST_TIME] = max(sums.cohorts[cohort, LAST_TIME], time)


@lean
def _count_settled(sums: Sums, record: Floats) -> None:
    """Count a row that has waited until its settling time. It joins the latest cohort."""
    sums.marks[WAITED] += 1
    _count_row(sums, record, int(sums.marks[N_COHORTS]) - 1, 1)


@lean
def note_closed(sums: Sums, record: Floats, key: int, lag: float, waits: bool, settles_now: bool, outcome: int) -> int:
    """Count a row's outcome, which may be NO_CLASS or VOID_CLASS, and say whether to LEARN, HOLD or DROP the row."""
    marks = sums.marks
    if outcome != NO_CLASS:
        note_answered(sums, key)
    if settles_now and outcome != VOID_CLASS:
        _count_settled(sums, record)
    cohort = int(marks[N_COHORTS]) - 1 if waits else _cohort_of(sums, key)
    if outcome == VOID_CLASS:
        if not waits and cohort != NOWHERE:
            _count_row(sums, record, cohort, -1)
        return DROP
    if outcome == NO_CLASS:
        marks[AFTER_LAST_LOST] = max(marks[AFTER_LAST_LOST], key + 1)
        return DROP
    if sums.layout[SILENCE] != NO_CLASS:
        # Of the rows that were open before the watch began, an earlier release has taken all but the silent ones.
        return LEARN if key < sums.cohorts[0, FIRST_ID] else _against_silence(sums, record, outcome)
    if cohort != NOWHERE:
        _count_report(sums, record, cohort, 0.0 if waits else lag, outcome)
    # Rows that settle are fair as they come, for as long as none has gone without its outcome.
    is_vouched_for = waits and not marks[AFTER_LAST_LOST]
    # A row that frees held ones takes its turn among them, or the early outcomes would all be learned first.
    if is_vouched_for or (key < frontier(sums) and (key < marks[LAST_FRONTIER] or not marks[HELD])):
        marks[LEARNED] += 1
        return LEARN
    marks[HELD] += 1
    marks[NEXT_REVIEW] -= HASTE
    return HOLD


@lean
def note_overdue(sums: Sums, record: Floats, key: int) -> None:
    """Count a row that is still silent at its settling time, and has no deadline."""
    _count_settled(sums, record)
    sums.marks[AFTER_LAST_LOST] = max(sums.marks[AFTER_LAST_LOST], key + 1)


@lean
def _against_silence(sums: Sums, record: Floats, outcome: int) -> int:
    """Where silence stands for an outcome, every row has one. What can go wrong is that the silence is false."""
    action = _action_of(sums, record)
    is_heard = outcome != sums.layout[SILENCE]
    chance = 1 - _score(sums, record, sums.layout[SILENCE])
    usual = min(sums.actions[action, HEARD] / max(sums.actions[action, EXPECTED], 1.0), 1.0)
    was_believed = sums.marks[QUIET] < TOO_QUIET
    sums.marks[QUIET] = 0.0 if is_heard else sums.marks[QUIET] + chance * usual
    if was_believed != (sums.marks[QUIET] < TOO_QUIET):
        sums.marks[NEXT_REVIEW] = 0
    sums.actions[action, EXPECTED] += chance
    sums.actions[action, HEARD] += is_heard
    sums.marks[IN_TIME] += is_heard
    if not (sums.marks[IS_OVERRUN] or sums.marks[QUIET] >= TOO_QUIET or is_mute(sums, record)):
        return LEARN
    sums.marks[SET_ASIDE] += is_heard
    if not (sums.marks[IS_UNEASY] or sums.marks[IN_TIME]):
        sums.marks[NEXT_REVIEW] = 0
    sums.marks[IS_UNEASY] = True
    return DROP


# ---- Cohorts


@lean
def calls_for_review(sums: Sums, now: float) -> bool:
    """Before each forecast: end the latest cohort if it is full, and say whether a review has work to do."""
    marks = sums.marks
    if marks[ISSUED] < marks[NEXT_REVIEW]:
        return False
    marks[NEXT_REVIEW] = marks[ISSUED] + min(max(marks[ISSUED] // 16, SHORTEST_COHORT), LONGEST_COHORT)
    if marks[N_COHORTS] == COHORTS:
        _merge_two_cohorts(sums)
    new = int(marks[N_COHORTS])
    marks[N_COHORTS] += 1
    sums.cohorts[new, FIRST_ID] = marks[NEXT_ID]
    sums.cohorts[new, LAST_TIME] = sums.cohorts[new - 1, LAST_TIME]
    return bool(marks[HELD] or marks[IS_UNEASY] or marks[NEXT_LATE] < now)


@lean
def _merge_two_cohorts(sums: Sums) -> None:
    """They are the neighbours that are shortest for their age."""
    chosen = 0
    least = math.inf
    for cohort in range(COHORTS - 2):
        end = sums.cohorts[cohort + 2, FIRST_ID]
        share = (end - sums.cohorts[cohort, FIRST_ID]) / (sums.marks[NEXT_ID] - end + 1)
        if share < least:
            chosen = cohort
            least = share
    sums.cohorts[chosen, LAST_TIME] = max(sums.cohorts[chosen, LAST_TIME], sums.cohorts[chosen + 1, LAST_TIME])
    sums.cohorts[chosen, ROWS] += sums.cohorts[chosen + 1, ROWS]
    for cohort in range(chosen + 1, COHORTS):
        for column in range(sums.cohorts.shape[1]):
            sums.cohorts[cohort, column] = sums.cohorts[cohort + 1, column] if cohort + 1 < COHORTS else 0.0
    _merge_with_next(sums.scores, chosen)
    for place in range(int(sums.marks[FIRST_BIN]), int(sums.marks[END_BIN])):
        _merge_with_next(sums.reports[place], chosen)
    sums.marks[N_COHORTS] -= 1


@lean
def _merge_with_next(table: Floats, chosen: int) -> None:
    for cohort in range(chosen, COHORTS - 1):
        for k in range(table.shape[1]):
            for column in range(table.shape[2]):
                table[cohort, k, column] += table[cohort + 1, k, column]
                table[cohort + 1, k, column] = 0.0
