"""A forecaster's status: which of its bounds say anything, and what the others still need."""

import bisect
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hedgecast.online.holding import holding_of
from hedgecast.online.results import GroupStatus, Status
from hedgecast.stream.algorithm import Assessment
from hedgecast.stream.fairness.sums import SET_ASIDE
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.stream import Stream

WORST_COVERAGE = 0.5  # A bound on a level's error says nothing unless it is less.
MOST_ROWS = 1e15  # A bound that needs more is said never to come.
STEPS_PER_TENFOLD = 50
MANY_EXPIRED = 0.05
PILED_UP = 0.25  # With this share of the forecasts open and no deadline, some may be open for good.


class Promised(NamedTuple):
    """One of an assessment's bounds, as a `share` of the whole loss in that figure. From 1 on it says nothing."""

    figure: str
    share: Callable[[Assessment], float | None]


def status_of(stream: Stream, voided: int | None = None) -> Status:
    """The status of a stream that has taken stock. By default, all that it counts as `voided` were."""
    counts = stream.counts
    algorithm = stream.algorithm
    voided = counts.voided if voided is None else voided
    found = _with_set_aside(algorithm.assess(counts), stream, counts.resolved)
    holding = holding_of(stream)
    if holding.voids_the_promise:
        found = replace(found, lapse=found.lapse or "until then nothing is promised", saving=None, caveats=())
    if found.lapse:
        groups = tuple(replace(group, bound=None) for group in found.groups)
        no_bounds: dict[str, Any] = dict.fromkeys(("bound", "harm_bound", "regret_bound", "extra_cost_bound"))
        found = replace(found, promise=found.lapse, groups=groups, **no_bounds)
    worst = algorithm.kind.worst_error
    most_cost = min(found.mean_stake, found.whole_cost)
    # An error on any cells is at most the root of the Brier score, or of K times that for a vector.
    most_error = math.sqrt((algorithm.n_classes if worst == 2 else 1) * (found.whole_brier + max(found.harm or 0, 0)))
    most_error = most_error if algorithm.kind.is_probability else WORST_COVERAGE
    extra = Promised("the extra cost", lambda each: _ratio(each.extra_cost_bound, most_cost))
    harm = Promised("the harm", lambda each: _ratio(each.harm_bound, min(worst, found.whole_brier)))
    regret = Promised("the regret", lambda each: _ratio(each.regret_bound, most_cost))
    error = Promised("the error", lambda each: _ratio(each.bound, min(worst, most_error)))
    promised = [bound for bound in (extra, harm, regret, error) if bound.share(found) is not None]
    too_wide = [bound for bound in promised if not _says_something(bound, found)]

    sentences = [holding.reason] if holding.reason else []
    sentences += [found.promise] if not too_wide or len(too_wide) < len(promised) else []
    if voided and promised:
        sentences.append(
            f"the figures leave out what is void, {voided:,} in all: if the action decided which those are, "
            "nothing is promised"
        )
    if stream.settling.silence == UNKNOWN and counts.expired >= MANY_EXPIRED * counts.issued > 0 and not found.lapse:
        sentences.append(
            f"the figures and the bounds leave out the {counts.expired / counts.issued:.0%} of forecasts that expired"
        )
    if _set_aside_by_action(stream) and not found.lapse:
        sentences.append(
            f"the figures leave out {counts.set_aside:,} rows whose silence was not believed, and the bounds allow "
            "for the worst in those"
        )
    if too_wide:
        sentences.append(_what_is_needed(stream, too_wide, is_in_doubt=voided > 0))
    sentences += found.caveats

    # As `calibration_error` and `brier_score` do, two outcomes get the figures of a single column.
    unit = 0.5 if algorithm.gives_vector and algorithm.n_classes == 2 else 1.0
    return Status(
        issued=counts.issued,
        resolved=counts.resolved,
        open=counts.n_open,
        expired=counts.expired,
        error=unit * found.error,
        bound=None if error in too_wide else _times(unit, found.bound),
        promise=". ".join([sentences[0], *map(_capitalised, sentences[1:])]),
        regret_bound=None
        if regret in too_wide or (error in too_wide and found.harm_bound is None)
        else found.regret_bound,
        groups=tuple(_within(group, most_error, unit) for group in found.groups),
        inputs=found.inputs,
        voided=voided,
        hidden=counts.hidden,
        harm=_times(unit, found.harm and min(max(found.harm, -worst), worst)),  # An estimate may overshoot.
        harm_bound=None if harm in too_wide else _times(unit, found.harm_bound),
        regret=found.regret,
        extra_cost=found.extra_cost,
        extra_cost_bound=None if extra in too_wide else found.extra_cost_bound,
        saving=found.saving,
        held=stream.watch.held + int(stream.watch.sums.marks[SET_ASIDE]),
        why_held=holding.reason,
        setting_needed=holding.setting,
        is_stalled=holding.needs_a_person,
        measure=algorithm.kind.measure,
        capacity=found.capacity,
    )


def without_costs(status: Status, why: str) -> Status:
    """The same status for forecasts whose issued actions were not their best ones, which its costs would be about."""
    blanks: dict[str, Any] = dict.fromkeys(("extra_cost", "extra_cost_bound", "regret", "regret_bound"))
    return replace(status, promise=f"{status.promise}. {_capitalised(why)}", **blanks)


def _set_aside_by_action(stream: Stream) -> int:
    """The rows that may have been left out for their action, which the guard's own draw has a part in."""
    return stream.counts.set_aside if stream.algorithm.actions and stream.settling.silence != UNKNOWN else 0


def _with_set_aside(found: Assessment, stream: Stream, resolved: int) -> Assessment:
    """The guard never saw those rows, so each adds the most that a row can."""
    if not (share := _set_aside_by_action(stream) / max(resolved, 1)):
        return found
    worst = stream.algorithm.kind.worst_error
    most = {"bound": worst, "harm_bound": worst, "regret_bound": found.mean_stake, "extra_cost_bound": found.mean_stake}
    wider = {name: bound + share * most[name] for name in most if (bound := getattr(found, name)) is not None}
    return replace(found, groups=tuple(replace(group, bound=None) for group in found.groups), **wider)


def _within(group: GroupStatus, most_error: float, unit: float) -> GroupStatus:
    """Without a bound that says nothing. A group's own Brier score is at least the square of its error."""
    says_something = group.bound is not None and group.bound < min(max(most_error, math.sqrt(group.error)), 1 / unit)
    return replace(group, error=unit * group.error, bound=_times(unit, group.bound) if says_something else None)


def _capitalised(sentence: str) -> str:
    return sentence[0].upper() + sentence[1:]


def _ratio(bound: float | None, worst: float) -> float | None:
    if not bound:
        return bound
    return bound / worst if worst else math.inf


def _times(unit: float, figure: float | None) -> float | None:
    return None if figure is None else unit * figure


def _says_something(bound: Promised, found: Assessment) -> bool:
    share = bound.share(found)
    return share is not None and share < 1


def _what_is_needed(stream: Stream, bounds: list[Promised], is_in_doubt: bool) -> str:
    """Why some bounds say nothing. "Yet" is said only where more rows are all that they lack."""
    counts = stream.counts
    needs = {bound.figure: _rows_needed(stream, bound) for bound in bounds}
    if hopeless := [figure for figure, rows in needs.items() if rows is None]:
        return f"there is no promise for {' or '.join(hopeless)}, and more outcomes will not bring one"
    listed = ", or for ".join(f"{figure}, which needs about {rows:,} outcomes in all" for figure, rows in needs.items())
    if counts.resolved and counts.n_open >= PILED_UP * counts.issued and not stream.settling.has_deadline:
        return (
            f"with {counts.n_open:,} of {counts.issued:,} forecasts open, there is no promise for {listed}, if no more "
            "pile up. If some outcomes never come, set expire_after"
        )
    delay = "no later than so far" if counts.resolved else "at once, and more if they are late"
    return f"there is no promise{'' if is_in_doubt else ' yet'} for {listed}, if they come {delay}"


def _rows_needed(stream: Stream, bound: Promised) -> int | None:
    """The resolved forecasts with which a bound will first say something, to two digits. None if it never will."""
    start = stream.counts.resolved + 1
    steps = math.ceil(STEPS_PER_TENFOLD * math.log10(max(MOST_ROWS / start, 10)))
    candidates = np.geomspace(start, max(MOST_ROWS, start), steps)

    def is_enough(rows: float) -> bool:
        found = stream.algorithm.outlook(stream.counts, math.ceil(rows))
        return _says_something(bound, _with_set_aside(found, stream, math.ceil(rows)))

    place = bisect.bisect_left(candidates, True, key=is_enough)
    if place == len(candidates):
        return None
    digit = 10 ** max(int(math.log10(candidates[place])) - 1, 0)
    return int(math.ceil(candidates[place] / digit) * digit)
