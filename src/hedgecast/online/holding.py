"""In words: which outcomes a stream is holding back, why, and the one setting that would help."""

from typing import Any, NamedTuple

from hedgecast.inputs.times import SECONDS_IN, Unit
from hedgecast.stream.fairness import sums
from hedgecast.stream.fairness.sums import NOWHERE
from hedgecast.stream.fairness.watch import FEW_LATE, FEWEST_LATE
from hedgecast.stream.settling import UNKNOWN
from hedgecast.stream.stream import Stream

TOO_MANY_HELD = 20_000  # With no fair age by then, more outcomes are unlikely to show one, so a person should look.


class Holding(NamedTuple):
    """The `reason`, which is empty if there is nothing to say, and whether a person must act before learning goes on.

    It `voids_the_promise` if the outcomes that were learned may not be like the rest, or are not the true ones.
    """

    reason: str = ""
    setting: str | None = None
    needs_a_person: bool = False
    voids_the_promise: bool = False


def holding_of(stream: Stream) -> Holding:
    """For a stream that has taken stock."""
    return _of_missing(stream) if stream.settling.silence == UNKNOWN else _of_silence(stream)


def _of_silence(stream: Stream) -> Holding:
    watch = stream.watch
    found = watch.findings
    silence = _outcome(stream, int(stream.settling.silence))
    other = "a yes" if silence == "a no" else "a no" if silence == "a yes" else "another outcome"
    longer = "set a longer settle_after (--settle-after)"
    if stream.clock.unit == "rows":
        longer += ". Without times it counts rows, so for days give the times too"
    late = f"{found.late:,} outcomes came after their rows had been taken for {silence}"
    if watch.sums.marks[sums.IS_OVERRUN]:
        return Holding(f"{late}, {_stopped(stream)}: {longer}", "settle_after", True, True)
    if watch.hears_nothing:
        lately = " of late" * bool(watch.sums.marks[sums.IN_TIME])
        reason = f"no row{lately} has had {other} in time, where the scores expected many, {_stopped(stream)}"
        return Holding(f"{reason}: report them or, if they come later, {longer}", "settle_after", True, True)
    if mute := _mute_actions(stream):
        reason = f"no row has had {other} after {mute}, where the scores expected many, so those rows teach nothing"
        return Holding(f"{reason}: if that hides the outcome, name it with hides (--hides)", "hides", True, True)
    if not found.late:
        return Holding()
    are_many = found.late >= max(FEW_LATE * (found.late + watch.sums.marks[sums.IN_TIME]), FEWEST_LATE)
    reason = f"{late}, and the figures count them so" + f": {longer}" * bool(are_many)
    return Holding(reason, "settle_after" if are_many else None, False, bool(are_many))


def _of_missing(stream: Stream) -> Holding:
    watch = stream.watch
    found = watch.findings
    held = f"{watch.held:,} outcome{' is' if watch.held == 1 else 's are'} held"
    if watch.is_calm(-sums.LARGE) or not (watch.held or found.fair_bin == NOWHERE):
        return Holding()
    if found.fair_bin != NOWHERE:
        age = _length(sums.age_of(found.fair_bin), stream.clock.unit)
        return Holding(
            f"{held} until the forecasts before them have outcomes or are {age} old, since younger ones are not shown "
            "to be reported alike. No setting is needed"
        )
    if mute := _mute_actions(stream):
        reason = f"{held}, since no outcome is ever reported after {mute}, {_stopped(stream)}"
        return Holding(f"{reason}: if that hides the outcome, name it with hides (--hides)", "hides", True, True)
    needs = "" if stream.settling.has_deadline else ", with a settle_after by which the other outcomes have come"
    if found.missing != NOWHERE:
        outcome = _outcome(stream, found.missing)
        cure = f"if silence means {outcome}, set on_expiry={found.missing} (--on-expiry {found.missing}){needs}"
        later = "set a longer age" if stream.settling.has_deadline else "learning starts by itself once it comes"
        reason = f"{held}, since " * bool(watch.held) + f"{outcome} is reported less often than the rest"
        reason += f", {_stopped(stream)}"
        return Holding(f"{reason}: {cure}. If it is only reported later, {later}", "on_expiry", True, True)
    reason = f"{held}, since earlier forecasts have none, and those are not shown to be like the rest"
    cure = f"Report them or, if silence means an outcome, name that with on_expiry (--on-expiry){needs}"
    passes = ". Meanwhile the raw score passes through" * stream.algorithm.passes_the_score()
    is_stuck = watch.held >= TOO_MANY_HELD
    cure += ". If some never come, set expire_after" * (not stream.settling.has_deadline)
    return Holding(f"{reason}{passes}. {cure}", None, is_stuck, is_stuck)


def mute_actions_of(stream: Stream) -> list[Any]:
    """The names of the actions after which nothing is ever heard."""
    names = stream.algorithm.actions.names if stream.algorithm.actions else ()
    return [names[action] for action in stream.watch.mute_actions() if action < len(names)]


def _mute_actions(stream: Stream) -> str:
    return " or ".join(f"the action {name!r}" for name in mute_actions_of(stream))


def _stopped(stream: Stream) -> str:
    return "so learning has stopped" + " and the raw score passes through" * stream.algorithm.passes_the_score()


def _outcome(stream: Stream, outcome: int) -> str:
    return ("a no", "a yes")[outcome] if stream.algorithm.n_classes == 2 else f"class {outcome}"


def _length(age: float, unit: Unit) -> str:
    """An age in the largest unit that it holds twice."""
    if unit != "dates":
        size = f"{age:,.0f}" if unit == "rows" or age >= 1000 else f"{age:.3g}"
        return f"{size} {'rows' if unit == 'rows' else 'units of time'}"
    name = max(
        (name for name, size in SECONDS_IN.items() if age >= 2 * size), key=SECONDS_IN.__getitem__, default="seconds"
    )
    return f"{age / SECONDS_IN[name]:,.{0 if age >= 10 * SECONDS_IN[name] else 1}f} {name}"
