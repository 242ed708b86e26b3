"""The Parquet file that pruned rows go to: all that an export has of them, and then all else that the ledger had."""

import filecmp
import itertools
import json
import os
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Ints
from hedgecast.inputs.times import show
from hedgecast.ledger import actions, export, journal
from hedgecast.ledger.database import Database
from hedgecast.ledger.learner import Present
from hedgecast.ledger.schema import StoredRows
from hedgecast.saving import ARCHIVE_MARK, is_an_archive, replaceable, replacing, require
from hedgecast.stream.settling import UNKNOWN

PAGE_CELLS = 200_000
_EXISTS = "{} exists already, and may be the only copy of other rows: choose another name for the archive"


def checked_path(archive: str | os.PathLike[str]) -> Path:
    """Where an archive of this name would be."""
    path = Path(archive)
    if not (path.suffix.lower() == ".parquet" and is_an_archive(path)):
        replaceable(archive)
    require(
        path.suffix.lower() == ".parquet",
        f"an archive is a Parquet file, which keeps every value as it is: end the name {path.name} in .parquet",
    )
    return path


@contextmanager
def drafting(path: Path) -> Iterator[Path]:
    """Yield a draft, which is on the disk under this name after the block. It replaces no file."""
    if path.exists():
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            yield Path(scratch, path.name)
            require(filecmp.cmp(Path(scratch, path.name), path, shallow=False), _EXISTS.format(path))
        return
    with replacing(path) as draft:
        yield draft
        require(not path.exists(), _EXISTS.format(path))
    if os.name == "posix":  # Its name must be on the disk too, before the rows are deleted.
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def check_room(path: Path, rows: int) -> None:
    """Refuse a file that is there already, unless a pruning of as many rows may have left it when it was cut short."""
    import pyarrow as pa  # It is slow to import, and a service may never need it.
    import pyarrow.parquet as pq

    with suppress(pa.ArrowException):
        if not path.exists() or pq.read_metadata(path).num_rows == rows:
            return
    raise InputError(_EXISTS.format(path))


def write(draft: Path, database: Database, present: Present, ids: Ints) -> None:
    """Write these rows, and read them back."""
    import pyarrow.parquet as pq

    tables = _tables(database, present, ids)
    first = next(tables)
    schema = first.schema.with_metadata({ARCHIVE_MARK: b"1"})
    with pq.ParquetWriter(draft, schema, compression="zstd", write_page_checksum=True) as writer:
        for table in itertools.chain([first], tables):
            writer.write_table(table)
    if not _holds(draft, _tables(database, present, ids)):
        raise OSError("the archive did not read back as it was written. Nothing was changed")


def _holds(file: Path, tables: Iterator[Any]) -> bool:
    """Whether a file has just these tables, each as a group of rows."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file) as found:
            groups = (found.read_row_group(number) for number in range(found.num_row_groups))
            return all(group.equals(table) for group, table in zip(groups, tables, strict=True))
    except (pa.ArrowException, ValueError):
        return False


def _tables(database: Database, present: Present, ids: Ints) -> Iterator[Any]:
    import pyarrow as pa

    forecaster = present.forecaster
    names = export.action_names(database, forecaster)
    repairs = _repairs_by_key(database)
    size = PAGE_CELLS // (forecaster.algorithm.n_classes + len(forecaster.algorithm.feature_places()))
    for start in range(0, len(ids), size):
        stored = database.with_rulings(database.by_id(ids[start : start + size], "id", "features", *export.COLUMNS))
        stored.expired |= np.isin(stored.id, present.expired)
        issued = actions.issued_with(database, stored, present.first_kept.id, forecaster)
        table = export.table_of(present, stored, issued, names)
        columns = {
            "repairs": pa.array([json.dumps(repairs[key]) if key in repairs else None for key in stored.key], "string"),
            "earlier_outcomes": pa.array(_earlier_outcomes(database, present, stored), "string"),
        }
        if len(forecaster.algorithm.feature_places()):
            columns |= forecaster.algorithm.feature_columns(stored.features)
        for name, values in columns.items():
            table = table.append_column(export.unused(name, "stored_", table.column_names), pa.array(values))
        yield table


def _repairs_by_key(database: Database) -> dict[str, list[dict[str, Any]]]:
    found = defaultdict(list)
    for entry in journal.entries(database):
        if "keys" in (details := entry.details):
            about = {"batch": entry.batch, "kind": entry.kind, "made_at": entry.made_at.isoformat()}
            for key, was, now in zip(details["keys"], details["was"], details["now"], strict=True):
                found[key].append(about | {"reason": details["reason"], "was": was, "now": now})
    return dict(found)


def _earlier_outcomes(database: Database, present: Present, stored: StoredRows) -> list[str | None]:
    """For each row, as JSON: any outcomes that were replaced or taken out."""
    unit = present.forecaster.stream.clock.unit
    earlier = database.earlier_reports(stored.id)
    earlier = earlier.take((earlier.outcome != UNKNOWN) & ~earlier.void)
    found = defaultdict(list)
    columns = earlier.id.tolist(), earlier.outcome_batch.tolist(), earlier.cells["outcome"], earlier.known_at.tolist()
    for row, batch, outcome, known_at in sorted(zip(*columns, strict=True)):
        found[row].append({"batch": batch, "outcome": outcome, "known_at": show(known_at, unit)})
    return [json.dumps(found[row]) if row in found else None for row in stored.id.tolist()]
