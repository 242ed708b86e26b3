"""`hedgecast export`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from hedgecast.cli.command import Result
from hedgecast.cli.options import option
from hedgecast.cli.reading import check_targets
from hedgecast.cli.screen import note
from hedgecast.ledger.ledger import Ledger
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import load, replacing
from hedgecast.sql.export import to_sql
from hedgecast.tables.sources import first_bytes

FROZEN = (
    "This map is frozen. It no longer learns or follows drift, it has no guard, and so the forecaster's promise does "
    "not hold for it. Export it again often, and audit what it gives."
)


def export(
    *,
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A saved calibrator or forecaster, or a ledger.")],
    to: Annotated[Literal["sql"], option("The form to write.")],
    prob: Annotated[
        list[str] | None, option("The column of scores, by default p, or one for each class.", "COL")
    ] = None,
    of_class: Annotated[
        int | None, option("For several classes: the one wanted, from 0.", "N", None, "--class")
    ] = None,
    out: Annotated[Path | None, option("Write to this file.", "FILE")] = None,
) -> Result:
    """Write a calibrator, or a forecaster's present map, as one expression for DuckDB, SQLite or PostgreSQL."""
    check_targets([Path(model)], out)
    is_ledger = "://" in model or (Path(model).is_file() and first_bytes(Path(model)).startswith(b"SQLite"))
    found = Ledger(model) if is_ledger else load(model)
    fitted_on = list(getattr(found, "columns_", ()))
    text = to_sql(found, prob or (fitted_on if len(fitted_on) > 2 else "p"), of_class=of_class)
    caution = FROZEN if isinstance(found, Ledger | Forecaster) else "This map is fixed, so it does not follow drift."
    note(caution)
    if out:
        with replacing(out) as draft:
            draft.write_bytes(f"{text}\n".encode())
    return Result({to: text, "caution": caution}, [], wrote=[out], verbatim="" if out else f"{text}\n")
