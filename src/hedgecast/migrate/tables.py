"""Ledgers of earlier formats: how one is read as it is, and the statements that bring it up to date."""

from collections.abc import Mapping

from hedgecast.ledger.schema import INDEXES, TABLES, VERSION, OpenRows, Record, Rulings, definition

UPGRADED_AT = "upgraded at"  # A saved text.
# Format 1 kept an open forecast's times in the history alone. Formats 1 and 2 marked an expiry there.
OPEN_OF_FORMAT_1 = """
    SELECT id, deadline, memo, issued_at, max(known_at, issued_at) AS known_at, outcome, NULL AS settle_at
    FROM open CROSS JOIN forecasts USING (id)"""
RULINGS_BEFORE_FORMAT_3 = """
    SELECT id, expired, CAST(NULL AS DOUBLE PRECISION) AS stamped_at, CAST(NULL AS DOUBLE PRECISION) AS heard_at
    FROM forecasts WHERE expired = 1"""
# The first id and the first batch that keep all that format 3 does.
NOTE_THE_FIRST_ROWS = f"""
    INSERT INTO state SELECT '{UPGRADED_AT}', '[' || (SELECT coalesce(max(id), -1) + 1 FROM forecasts) || ', '
    || (SELECT coalesce(max(batch), 0) + 1 FROM journal) || ']'"""
TYPED_NULLS = {"int": "CAST(NULL AS BIGINT)", "real": "CAST(NULL AS DOUBLE PRECISION)"}


def source_of(table: type[Record], version: int) -> str:
    """What to select from, in order to read a table of this format as today's. Reading never changes a ledger."""
    if version == VERSION:
        return table.table
    is_missing = table.since > version
    blanks = [
        f"{TYPED_NULLS.get(column.kind, 'NULL')} AS {name}"
        for name, column in table.columns.items()
        if is_missing or column.since > version
    ]
    query = (
        f"SELECT {', '.join(blanks)} WHERE 1 = 0"
        if is_missing
        else f"SELECT {', '.join(['*', *blanks])} FROM {table.table}"
    )
    if table is Rulings and is_missing:
        query = RULINGS_BEFORE_FORMAT_3
    if table is OpenRows and version == 1:
        query = OPEN_OF_FORMAT_1
    return f"({query}) AS {table.table}"


def statements_from(version: int, types: Mapping[str, str]) -> list[str]:
    """All that a ledger of this format needs, given the store's types as `definition` takes them."""
    statements = []
    if version == 1:
        statements += [f"CREATE TABLE old AS {OPEN_OF_FORMAT_1}", "DROP TABLE open", definition(OpenRows, types)]
        statements += ["INSERT INTO open SELECT * FROM old", "DROP TABLE old"]
    for table in TABLES:
        if table.since > version:
            statements.append(definition(table, types))
            continue
        for name, column in table.columns.items():
            if column.since > version:
                statements.append(f"ALTER TABLE {table.table} ADD COLUMN {name} {types[column.kind]}")
    if version < 3:
        statements += [
            f"INSERT INTO rulings {RULINGS_BEFORE_FORMAT_3}",
            NOTE_THE_FIRST_ROWS,
            "DROP INDEX IF EXISTS unsaved",
        ]
    return [*statements, *INDEXES]
