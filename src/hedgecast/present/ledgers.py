"""A ledger's status and its log."""

from collections.abc import Sequence
from datetime import datetime

from hedgecast.ledger.history import Alarm, Entry, LedgerStatus
from hedgecast.measure.audit import Audit
from hedgecast.present.audits import binning_note, figures, group_table, groups_before_and_after, period_table
from hedgecast.present.blocks import MOST_ROWS, Block, Grid, Words, blocks_of, formatted, text_of, words_of, worth_of
from hedgecast.present.streams import promise_of


@blocks_of.register
def _ledger_status(result: LedgerStatus) -> list[Block]:
    blocks: list[Block] = [f"{result.verdict} {result.next_step}", *promise_of(result.forecaster, result.after)]
    if not result.after:
        return blocks
    audits = audits_of(result)
    tables = period_table(audits) + groups_of(result) + version_table(result)
    return [*blocks, figures(audits), *binning_note(result.after), *tables]


@words_of.register
def _words_for_ledger_status(result: LedgerStatus) -> Words:
    own = result.forecaster
    sentences = [f"The alarm for the issued forecasts is {result.alarm}."]
    if result.score_alarm:
        sentences.append(f"For the model's own scores it is {result.score_alarm}.")
    if result.after is None:
        sentences.append("Nothing to audit yet: this ledger's own forecasts are unanswered or unsettled.")
    elif result.after.base_rate == 1 and result.after.n_classes == 2 and own.open + own.expired:
        sentences.append("Every outcome is a yes. If silence means no, these figures mislead: see `--settle-after`.")
    if result.since is not None:
        sentences.append(f"The audit is of the forecasts issued from {_moment(result.since)} on.")
    if own.voided:
        sentences.append(f"{own.voided:,} forecasts are void, and are in no figure.")
    step = "Nothing needs doing."
    if result.score_alarm and result.score_alarm.on:
        step = "The model is off, and is being corrected. Think of retraining, or run `hedgecast ledger acknowledge`."
    if result.alarm.on:
        step = "Look for wrong outcomes or a changed model at that time. Then run `hedgecast ledger acknowledge`."
    if result.need_rebuild:
        sentences.append(f"{result.need_rebuild:,} rows were repaired after they had closed.")
        step = "Run `hedgecast ledger rebuild`, so that the forecaster learns them."
    return Words(" ".join(sentences), step)


@worth_of.register
def _worth_of_ledger_status(result: LedgerStatus) -> str:
    before = result.before
    after = result.after
    if before is None or after is None:
        return ""
    if before.decision and after.decision:
        costs = formatted(after.decision.cost), formatted(before.decision.cost)
        return "Acting on the issued forecasts has cost {} per row, and on the scores it would have cost {}.".format(
            *costs
        )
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


def log_table(entries: Sequence[Entry]) -> Grid:
    """A line for each entry."""
    rows = [[str(each.batch), each.kind, _moment(each.made_at), each.rows, _details(each)] for each in entries]
    return Grid("", ["Batch", "Kind", "Made at, UTC", "Rows", "Details"], rows)


@text_of.register
def _alarm(alarm: Alarm) -> str:
    if alarm.row is None:
        return f"off (e-value {formatted(alarm.e_value)})"
    if alarm.since is None:
        return f"ON since outcome {alarm.row + 1:,}"
    where = "" if alarm.group is None else f" for {alarm.group!r}"
    return f"ON since outcome {alarm.row + 1:,}: {alarm.direction}{where} from about {_moment(alarm.since)}"


def version_table(result: LedgerStatus) -> list[Block]:
    """Its table of the model's versions, if any has a name."""
    if not any(each.version for each in result.versions):
        return []
    rows = [[each.version, each.rows, each.brier_before, each.brier_after] for each in result.versions[-MOST_ROWS:]]
    return [Grid("By version of the model", ["Version", "Rows", "Brier before", "Brier after"], rows)]


def _moment(when: datetime | float) -> str:
    return f"{when:%Y-%m-%d %H:%M}".removesuffix(" 00:00") if isinstance(when, datetime) else f"{when:.15g}"


def _details(entry: Entry) -> str:
    details = entry.details
    said = [details.get("reason"), details.get("version"), details.get("settings")]
    if "keys" in details:
        changes = zip(details["keys"][:2], details["was"], details["now"], strict=False)
        said += [f"{key}: {'none' if was is None else was} to {now}" for key, was, now in changes]
    if details.get("without"):
        said.append(f"without batch {', '.join(map(str, details['without']))}")
    if details.get("back_to"):
        said.append(f"back to {details['back_to']}")
    return "; ".join(filter(None, said))
