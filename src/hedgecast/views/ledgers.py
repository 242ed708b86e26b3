"""The tables and the page of a ledger's status."""

from collections.abc import Iterator

from hedgecast.ledger.results import Alarm, LedgerStatus
from hedgecast.measure.audit import Audit
from hedgecast.views import terms
from hedgecast.views.audit_sections import section_of_figures, sections_of_audits
from hedgecast.views.audit_tables import binning_note, figures, group_table, groups_before_and_after, period_table
from hedgecast.views.blocks import MOST_ROWS, Block, Grid, formatted, moment
from hedgecast.views.hiding import hidden_side_table
from hedgecast.views.ledger_answers import answer_for_ledger
from hedgecast.views.phrases import points
from hedgecast.views.quantiles import sections_of_quantiles
from hedgecast.views.sections import Section
from hedgecast.views.status import promise_of
from hedgecast.views.view import Page, View, view_of


def _ledger_status(result: LedgerStatus) -> list[Block]:
    blocks = promise_of(result.forecaster, result.after) + action_table(result)
    if result.losses and result.losses.audit:
        blocks += view_of(result.losses.audit).tables(result.losses.audit)
    if not result.after:
        return blocks
    audits = audits_of(result)
    tables = period_table(audits) + groups_of(result) + version_table(result)
    return [*blocks, figures(audits), *binning_note(result.after), *tables]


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
    size = "" if alarm.gap is None else f" by about {points(abs(alarm.gap))}"
    where = "" if alarm.group is None else f" for {alarm.group!r}"
    since = f"batch {alarm.since}" if isinstance(alarm.since, int) else moment(alarm.since)
    return f"ON since outcome {alarm.row + 1:,}: {alarm.direction}{size}{where} from about {since}"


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
    if result.losses and result.losses.audit:
        yield from sections_of_quantiles(result.losses.audit)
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
    answer_for_ledger,
    Page(
        "Ledger",
        _sections_of_ledger,
        _worth_of_ledger_status,
        reading=lambda result: "" if result.time_outs or result.losses else terms.VERDICT,
    ),
)
