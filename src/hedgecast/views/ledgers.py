"""A ledger's status and its log."""

from collections.abc import Iterator
from datetime import timedelta

from hedgecast.ledger.results import Alarm, LedgerStatus, TimeOutStatus
from hedgecast.measure.audit import Audit
from hedgecast.views import terms
from hedgecast.views.audit_sections import section_of_figures, sections_of_audits
from hedgecast.views.audit_tables import binning_note, figures, group_table, groups_before_and_after, period_table
from hedgecast.views.audits import gap_figure
from hedgecast.views.blocks import (
    MOST_ROWS,
    Block,
    Grid,
    Headline,
    KeyFigure,
    Words,
    counted,
    formatted,
    moment,
    percent,
    quoted,
    rounded,
)
from hedgecast.views.hiding import hidden_side_finding, hidden_side_step, hidden_side_table
from hedgecast.views.losses import headline_of_losses, words_for_losses
from hedgecast.views.sections import Section
from hedgecast.views.status import promise_of
from hedgecast.views.stream_backtests import change_figures
from hedgecast.views.verdict import fault_in_brief
from hedgecast.views.view import Page, View

REBUILD = "Run `hedgecast ledger rebuild`, so that the forecaster learns the repaired rows."
NAME_IT = (
    "If an action hid their outcomes, name it with `hedgecast ledger rebuild --hides`, so that a few are explored."
)
ALL_CLEAR = "Nothing needs doing."
MANY_LATE = 0.05  # Of the rarer outcome.


def _ledger_status(result: LedgerStatus) -> list[Block]:
    blocks: list[Block] = [f"{result.verdict} {result.next_step}", *promise_of(result.forecaster, result.after)]
    blocks += action_table(result)
    if not result.after:
        return blocks
    audits = audits_of(result)
    tables = period_table(audits) + groups_of(result) + version_table(result)
    return [*blocks, figures(audits), *binning_note(result.after), *tables]


def _words_for_ledger_status(result: LedgerStatus) -> Words:
    if result.time_outs:
        return _words_for_time_outs(result.time_outs, result)
    if result.losses:
        verdict, step = words_for_losses(result.losses)
        return Words(verdict, REBUILD if result.need_rebuild else step)
    own = result.forecaster
    if own.is_stalled:
        audited = [f"Among the other rows: {result.after.verdict}"] if result.after else []
        steps = [*[REBUILD] * bool(result.need_rebuild), _step_for_setting(result)]
        return Words(" ".join([f"Stalled: {own.why_held}.", *audited]), " ".join(steps))
    sentences = [*_conclusion(result), f"The alarm for the issued forecasts is {result.alarm}."]
    if result.score_alarm:
        sentences.append(f"For the model's own scores it is {result.score_alarm}.")
    if result.acknowledged:
        reason = result.acknowledged.details.get("reason")
        why = f", as {quoted([reason])[0]}" if reason else ""
        sentences.append(f"An alarm was acknowledged on {moment(result.acknowledged.made_at)}{why}.")
    if own.held:
        sentences.append(f"The audit leaves out the {counted(own.held, 'outcome that is', 'outcomes that are')} held.")
    if result.late:
        sentences.append(f"{result.late:,} outcomes came after their forecasts had expired, and were not learned from.")
    if result.since is not None:
        sentences.append(f"The audit is of the forecasts issued from {moment(result.since)} on.")
    if own.voided:
        how = "void or hidden by an override" if result.overridden and result.hidden else "void"
        sentences.append(f"{own.voided:,} forecasts are {how}, and are in no audit.")
    if result.overridden:
        sentences.append(f"{result.overridden:,} actions were overridden.")
    if result.need_rebuild:
        sentences.append(f"{counted(result.need_rebuild, 'row was', 'rows were')} repaired after closing.")
    return Words(" ".join(sentences), _next_step(result))


def _words_for_time_outs(found: TimeOutStatus, result: LedgerStatus) -> Words:
    verdict = "No need has been reported yet."
    if found.rows:
        since = "" if result.since is None else f" that began from {moment(result.since)} on"
        verdict = (
            f"Of {found.rows:,} needs{since}, {found.bought:.1%} timed out. The mean buy time is "
            f"{formatted(found.buy_time)}, and a need has cost {formatted(found.cost)} on average."
        )
    step = (
        "A time-out hides how long its need would have lasted, so this cannot tell whether other times cost less. "
        "`hedgecast rent-or-buy --live` can, from whole durations."
    )
    return Words(verdict, f"{REBUILD} {step}" if result.need_rebuild else step)


def _conclusion(result: LedgerStatus) -> list[str]:
    """The sentence that decides it comes first."""
    audited = _conclusion_of_audit(result)
    hidden = [finding] if result.hidden and (finding := hidden_side_finding(result.hidden)) else []
    own = "miscalibrated" if result.alarm.on else result.after.conclusion if result.after else "cannot tell"
    if result.hidden and result.hidden.conclusion == "miscalibrated":
        rest = f"Over all the rows: {audited}" if own == "miscalibrated" else "The audit of all the rows misses it."
        return ["Miscalibrated.", *hidden, rest]
    if result.recent:
        whole = [f"Over all the rows: {audited}"] * (own == "miscalibrated")
        return [f"Miscalibrated of late. In {_latest_rows(result)}: {result.recent.verdict}", *whole, *hidden]
    if result.conclusion == own:
        return [audited, *hidden]
    return ["Cannot tell. The rows that were seen are within tolerance, but that does not clear the others.", *hidden]


def _latest_rows(result: LedgerStatus) -> str:
    assert result.recent
    assert result.recent_since is not None
    return f"the latest {result.recent.rows:,} audited forecasts, from {moment(result.recent_since)} on"


def _conclusion_of_audit(result: LedgerStatus) -> str:
    if result.alarm.on and (result.after is None or result.after.conclusion != "miscalibrated"):
        return "Miscalibrated of late, by the alarm, although the audit of all its rows does not show it."
    if result.alarm.on and result.after:
        return (
            f"Miscalibrated of late, by the alarm. The audit also counts the rows before that: {result.after.verdict}"
        )
    if result.after is None:
        return "Cannot tell. Nothing to audit yet: this ledger's own forecasts are unanswered, unsettled or held."
    return result.after.verdict


def _step_for_setting(result: LedgerStatus) -> str:
    """The command that gives the forecaster the setting that it needs."""
    needed = result.forecaster.setting_needed
    if needed == "hides":
        return "If that action hides the outcome, run `hedgecast ledger rebuild --hides ACTION`."
    if needed == "on_expiry":
        return (
            "If silence means an outcome, run `hedgecast ledger rebuild --settle-after AGE --on-expiry OUTCOME`, with "
            "an age by which the others have come. Otherwise report the missing ones."
        )
    age: object = result.age_needed
    if age is None:
        return "Report the outcomes or, if they are still to come, give `hedgecast ledger rebuild` a longer age."
    if isinstance(age, timedelta):
        age = f"{age.days}d" if age.days else f"{age.seconds // 60}min"
    return f"Run `hedgecast ledger rebuild --settle-after {age}`."


def _next_step(result: LedgerStatus) -> str:
    """It is "Nothing needs doing" only for forecasts that are shown to be within tolerance."""
    after = result.after
    steps = []
    if result.need_rebuild:
        steps.append(REBUILD)
    is_often_late = after and result.late > MANY_LATE * after.rows * min(after.base_rate, 1 - after.base_rate)
    if result.forecaster.setting_needed == "settle_after":
        steps.append(_step_for_setting(result))
    elif is_often_late and not result.forecaster.why_held:
        steps.append("Forecasts expire at too short an age: give `hedgecast ledger rebuild` a longer one.")
    if result.alarm.on:
        steps.append(
            "Do not rely on the forecasts until you know why. Look for wrong outcomes or a changed model at that time. "
            "Once the cause is mended, `hedgecast ledger acknowledge` starts the watch again."
        )
    elif result.hidden and result.hidden.conclusion == "miscalibrated":
        steps.append(hidden_side_step(result.hidden))
        steps += ["Then run `hedgecast ledger acknowledge`."] * result.hidden.alarm.on
    elif result.recent:
        steps.append("Look for wrong outcomes or a changed model at that time. `--window` shows those rows in full.")
    elif result.conclusion == "miscalibrated":
        steps.append(
            "Look for wrong outcomes or a changed model. `--window` shows whether the latest rows are off too."
        )
    elif result.hidden and (result.hidden.has_gaps or (result.hidden.unanswered and result.is_partial)):
        steps.append(f"This is no all-clear. {hidden_side_step(result.hidden)}")
    elif result.conclusion == "cannot tell" and not result.is_partial:
        steps.append("This is no all-clear: look again when more outcomes have come.")
    if result.score_alarm and result.score_alarm.on and not result.alarm.on:
        steps.append("The model is off. Think of retraining, or run `hedgecast ledger acknowledge`.")
    has_void = result.forecaster.voided or (result.is_partial and not (result.hidden and result.hidden.unanswered))
    if has_void and (result.is_partial or not steps):
        which = "rows that are void or hidden by an override" if result.overridden and result.hidden else "void rows"
        steps.append(f"Nothing is known of the {which}" + ("." if result.hidden else f". {NAME_IT}"))
    return " ".join(steps) or ALL_CLEAR


def _headline_of_ledger_status(result: LedgerStatus) -> Headline:
    if found := result.time_outs:
        return _headline_of_time_outs(found)
    if result.losses:
        return headline_of_losses(result.losses)
    figures = _key_figures(result)
    if (own := result.forecaster).is_stalled:
        held = KeyFigure(f"{own.held:,}", "Outcomes that were reported, and that it is not fair to learn.")
        sentence = f"{own.why_held.partition(':')[0][0].upper()}{own.why_held.partition(':')[0][1:]}."
        return Headline("alarm", "Stalled", sentence, [*[held] * bool(own.held), figures[-1]])
    if result.alarm.on:
        return Headline("alarm", "Alarm", f"The issued forecasts {_alarming(result.alarm)}.", figures)
    if result.hidden and result.hidden.conclusion == "miscalibrated":
        sentence = "The issued forecasts are off for the rows whose outcome your action hides."
        return Headline("alarm", "Alarm" if result.hidden.alarm.on else "Miscalibrated", sentence, figures)
    if result.recent:
        sentence = f"In {_latest_rows(result)}, {fault_in_brief(result.recent)}."
        return Headline("alarm", "Miscalibrated of late", sentence, figures)
    if result.conclusion == "miscalibrated" and result.after:
        sentence = f"Do not take the issued forecasts at face value: {fault_in_brief(result.after)}."
        return Headline("alarm", "Miscalibrated", sentence, figures)
    model = ", and the model's own scores have set off their alarm" * bool(result.score_alarm and result.score_alarm.on)
    if result.conclusion == "cannot tell":
        why = "this ledger does not yet show whether they are within tolerance"
        if result.is_partial or (result.hidden and result.hidden.leaves_doubt):
            why = "too many rows have no outcome to clear them"
        return Headline("doubt", "Cannot tell", f"No alarm is on for the issued forecasts, but {why}{model}.", figures)
    if result.next_step != ALL_CLEAR:
        sentence = f"The issued forecasts are within tolerance{model or ', but there is something to see to'}."
        return Headline("doubt", "Needs attention", sentence, figures)
    return Headline("good", "All clear", "The issued forecasts are within tolerance, and no alarm is on.", figures)


def _alarming(alarm: Alarm) -> str:
    if alarm.since is None:
        return "have lately been off by more than chance"
    size = "" if alarm.gap is None else f", by about {rounded(100 * abs(alarm.gap), 2)} percentage points"
    where = "" if alarm.group is None else f" for {quoted([alarm.group])[0]}"
    return f"have been {alarm.direction}{where} since about {moment(alarm.since)}{size}"


def _key_figures(result: LedgerStatus) -> list[KeyFigure]:
    """Under an alarm, a mean over the ledger's whole life would reassure, so the alarm's own gap takes its place."""
    own = result.forecaster
    issued = KeyFigure(f"{own.issued:,}", f"Forecasts issued, of which {own.open:,} are still open.")
    figures = []
    if result.alarm.on and result.alarm.gap is not None:
        gap = f"{rounded(100 * abs(result.alarm.gap), 2)} points"
        return [KeyFigure(gap, "How far the forecasts have been off since the fault began."), issued]
    if result.hidden and result.hidden.conclusion == "miscalibrated" and (explored := result.hidden.audit):
        rates = f"{percent(explored.mean_forecast)} vs {percent(explored.base_rate)}"
        figures.append(KeyFigure(rates, "What was forecast, and what happened, in the hidden rows that were explored."))
    elif result.after and result.conclusion == result.after.conclusion:
        figures.append(gap_figure(result.after))
    if result.cost and result.before and result.before.decision:
        before = result.before.decision.cost
        figures.append(change_figures("gain" if before < 0 else "cost", before, result.cost.value)[-1])
    elif result.cost and own.capacity and own.extra_cost is not None:
        before = result.cost.value - own.extra_cost
        figures.append(change_figures("gain" if before < 0 else "cost", before, result.cost.value)[-1])
    elif result.before and result.after:
        figures.append(change_figures("overall error", result.before.brier, result.after.brier, "Brier score")[-1])
    elif result.cost:
        figures.append(KeyFigure(rounded(result.cost.value), "The cost per row of the actions that were taken."))
    for each in own.capacity[:1]:
        more = f"One more would save about {rounded(each.worth, 2)} a period."
        meaning = f"The capacity for {quoted([each.action])[0]} that the latest period has used. {more}"
        return [*figures, KeyFigure(f"{each.used:,} of {each.limit:,}", meaning)]
    return [*figures, issued]


def _headline_of_time_outs(found: TimeOutStatus) -> Headline:
    if not found.rows:
        return Headline("plain", "Nothing yet", "No need has been reported yet.", [KeyFigure("0", "Needs reported.")])
    figures = [
        KeyFigure(rounded(found.cost), "The mean cost of a need."),
        KeyFigure(percent(found.bought), f"The share of the {found.rows:,} needs that timed out."),
        KeyFigure(rounded(found.buy_time), "The mean time-out."),
    ]
    sentence = "This is what the time-out has cost. A ledger cannot tell whether another would cost less."
    return Headline("plain", "Running", sentence, figures)


def _worth_of_ledger_status(result: LedgerStatus) -> str:
    before = result.before
    after = result.after
    if before is None or after is None:
        return ""
    if result.cost and before.decision:
        return f"{_cost(result)} Acting on the model's own scores would have cost {formatted(before.decision.cost)}."
    if result.actions:
        return _cost(result)
    return (
        f"The Brier score, an error for which lower is better, is {formatted(after.brier)} for the issued forecasts "
        f"and {formatted(before.brier)} for the model's own scores."
    )


def audits_of(result: LedgerStatus) -> dict[str, Audit]:
    """Its audits, under the headings of their columns."""
    return {name: found for name, found in (("Before", result.before), ("After", result.after)) if found}


def groups_of(result: LedgerStatus) -> list[Block]:
    """Its table of groups."""
    if result.before and result.after:
        return groups_before_and_after(result.before, result.after)
    return group_table(result.after) if result.after else []


def action_table(result: LedgerStatus) -> list[Block]:
    """Its table of the actions that were taken, what they cost in all, and what those that hide outcomes come to."""
    if not result.actions:
        return []
    commonest = sorted(result.actions, key=lambda each: -each.rows)[:MOST_ROWS]
    rows = [[str(each.action), each.rows, f"{each.share:.1%}", each.judged, each.cost] for each in commonest]
    return [
        Grid("The actions taken", ["Action", "Rows", "Share", "With an outcome", "Cost per row"], rows),
        _cost(result),
        *hidden_side_table(result.hidden),
    ]


def _cost(result: LedgerStatus) -> str:
    if result.cost is None:
        return "Too few of the closed rows have an outcome to say what the actions have cost in all."
    is_estimated = result.hidden and result.hidden.rows > result.hidden.unexplorable
    hidden = ", with an estimate for the hidden rows, and with exploring" if is_estimated else ""
    return f"The actions have cost {result.cost} per row{hidden}."


def _alarm(alarm: Alarm) -> str:
    if alarm.row is None:
        young = (
            f", but after {alarm.batches:,} batch{'es' * (alarm.batches != 1)} that says little" * alarm.is_too_young
        )
        return f"off (e-value {formatted(alarm.e_value)}){young}"
    if alarm.since is None:
        return f"ON since outcome {alarm.row + 1:,}"
    size = "" if alarm.gap is None else f" by about {abs(alarm.gap):.2g}"
    where = "" if alarm.group is None else f" for {alarm.group!r}"
    return f"ON since outcome {alarm.row + 1:,}: {alarm.direction}{size}{where} from about {moment(alarm.since)}"


def version_table(result: LedgerStatus) -> list[Block]:
    """Its table of the model's versions, if any has a name."""
    if not any(each.version for each in result.versions):
        return []
    rows = [[each.version, each.rows, each.brier_before, each.brier_after] for each in result.versions[-MOST_ROWS:]]
    return [Grid("By version of the model", ["Version", "Rows", "Brier before", "Brier after"], rows)]


def _sections_of_ledger(result: LedgerStatus) -> Iterator[Section]:
    named = audits_of(result)
    if named:
        yield from sections_of_audits(named, groups_of(result))
    if table := action_table(result):
        yield Section(
            "What was done?",
            "Each action is the one that was issued, unless it was overridden, at today's costs.",
            [],
            table,
        )
    if versions := version_table(result):
        yield Section("Which model did best?", "The Brier score is an error, so lower is better.", [], versions)
    lead = f"{terms.PROMISE} An alarm's e-value is its evidence against calibration: it comes on at 20."
    lead = terms.RULES if result.time_outs else "" if result.losses else lead
    yield Section("What is promised?", lead, [], promise_of(result.forecaster, result.after))
    if named:
        yield section_of_figures(named)


View(Alarm, lambda alarm: [_alarm(alarm)])
View(
    LedgerStatus,
    _ledger_status,
    _words_for_ledger_status,
    Page(
        "Ledger",
        _headline_of_ledger_status,
        _sections_of_ledger,
        _worth_of_ledger_status,
        reading=lambda result: "" if result.time_outs or result.losses else terms.VERDICT,
        scores=lambda result: result.before.verdict if result.before else "",
    ),
)
