"""A ledger's log, as a table."""

from collections.abc import Sequence

from hedgecast.ledger.journal import Entry
from hedgecast.views.blocks import (
    Grid,
    moment,
)


def log_table(entries: Sequence[Entry]) -> Grid:
    """A line for each entry."""
    rows = [[str(each.batch), each.kind, moment(each.made_at), each.rows, _details(each)] for each in entries]
    return Grid("", ["Batch", "Kind", "Made at, UTC", "Rows", "Details"], rows)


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
    if details.get("repeated"):
        said.append(f"{details['repeated']:,} more were so already")
    if details.get("archive"):
        said.append(f"before {details['before']}, to {details['archive']}")
    return "; ".join(filter(None, said))
