"""A ledger's status and its log."""

from collections.abc import Sequence
from datetime import datetime

from hedgecast.ledger.history import Alarm, Entry, LedgerStatus
from hedgecast.present.audits import binning_note, figures, group_table, period_table
from hedgecast.present.blocks import MOST_ROWS, Block, Grid, blocks_of, formatted, text_of


@blocks_of.register
def _ledger_status(result: LedgerStatus) -> list[Block]:
    blocks = blocks_of(result.forecaster)
    if result.forecaster.voided:
        blocks.append(f"{result.forecaster.voided:,} forecasts are void, and are in no figure.")
    if result.need_rebuild:
        blocks.append(
            f"{result.need_rebuild:,} rows were repaired after they had closed. The audits have them right, and the "
            "forecaster will after `hedgecast ledger rebuild`."
        )
    scores = f" For the model's own scores it is {result.score_alarm}." if result.score_alarm else ""
    alarms = f"The monitor's alarm for the issued forecasts is {result.alarm}.{scores}"
    if result.alarm.on or (result.score_alarm and result.score_alarm.on):
        alarms += " `hedgecast ledger acknowledge` turns an alarm off."
    if result.since is not None:
        blocks.append(f"The figures below are for the forecasts issued from {_moment(result.since)} on.")
    if not result.after:
        return [*blocks, "Nothing to audit yet: this ledger's own forecasts are unanswered or unsettled.", alarms]
    some_are_silent = result.forecaster.open + result.forecaster.expired
    if result.after.base_rate == 1 and result.after.n_classes == 2 and some_are_silent:
        alarms += " Every outcome is a yes. If silence means no, these figures mislead: see --settle-after."
    audits = {name: found for name, found in (("Before", result.before), ("After", result.after)) if found}
    tables = period_table(audits) + group_table(result.after) + _version_table(result)
    return [*blocks, figures(audits), *binning_note(result.after), *tables, alarms]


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


def _version_table(result: LedgerStatus) -> list[Block]:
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
