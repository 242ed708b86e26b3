"""Delimited text. Every cell stays text, and every row of the file is either read or refused."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from hedgecast.inputs import InputError
from hedgecast.tables.part import HEAD_ROWS, Request, StagedFile, write_text_rows
from hedgecast.tables.sources import Source
from hedgecast.threads import ahead

SEPARATORS = ",;\t|"
NUMBER = re.compile(r"\s*[-+]?[.,]?\d[\d.,e%-]*\s*")
BLOCK_BYTES = 4 << 20  # No row may be longer.


@dataclass(frozen=True)
class Layout:
    """How a file is laid out. The header is on row number `line`, and a row has `width` cells."""

    separator: str
    line: int
    header: list[str]
    width: int
    encoding: str
    quoted: bool = True


class QuoteError(InputError):
    """A quote that takes later rows into one cell."""


def stage_text(source: Source, file: Path, head: str, target: Path, request: Request) -> StagedFile:
    """Stage a text file, whose first characters are `head`."""
    layout = _layout_of(head, request)
    places = request.places_in(layout.header, source.name)
    if layout.separator == " ":
        file = _with_tabs(file, target.with_suffix(".tsv"), layout, source.name)
        layout = replace(layout, separator="\t", encoding="utf-8")

    def write(layout: Layout) -> None:
        write_text_rows(
            ahead(_batches(file, source.name, layout)), target, layout.header, places, layout.line, source.name
        )

    try:
        write(layout)
    except QuoteError:
        if layout.separator != "\t":
            raise
        write(replace(layout, quoted=False))  # Many programs write tab-separated text with no quoting at all.
    return StagedFile(source, target, [layout.header[place] for place in places], "text", layout.separator)


def _layout_of(head: str, request: Request) -> Layout:
    """The header is the first line, under any separator, that names the columns asked for.

    Looking for it, and not guessing it from the rows' shape, means that no data row is ever taken for a title.
    """
    lines = list(itertools.islice(io.StringIO(head, newline=""), 2 * HEAD_ROWS))

    def best(separators: str) -> tuple[str, int, list[str]]:
        tried = [(s, place, _split([line], s)) for place, line in enumerate(lines[:HEAD_ROWS]) for s in separators]
        return max(tried, key=lambda each: (request.fit_of(each[2]), -each[1], len(each[2])))

    # A title has spaces too, so those come last.
    separator, place, header = best(SEPARATORS)
    if request.fit_of(header)[0] < request.fit_of(best(" ")[2])[0] == len(request.wanted):
        separator, place, header = best(" ")
    # Some programs end each row, but not the header, with a separator.
    first = _split(itertools.dropwhile(lambda text: not text.strip(), lines[place + 1 :]), separator)
    spare = len(first) == len(header) + 1 and not first[-1].strip()
    return Layout(separator, place + 1, header, len(header) + spare, request.encoding)


def _split(lines: Iterable[str], separator: str) -> list[str]:
    if separator == " ":
        lines = (line.expandtabs().strip() for line in lines)
    try:
        return next(csv.reader(lines, delimiter=separator, skipinitialspace=separator == " "), [])
    except csv.Error:
        return []


def _with_tabs(file: Path, target: Path, layout: Layout, name: str) -> Path:
    """A copy of a file whose columns are aligned by spaces, line for line."""
    with file.open(encoding=layout.encoding) as lines, target.open("w", encoding="utf-8", newline="") as copy:
        writer = csv.writer(copy, delimiter="\t")
        for number, line in enumerate(lines, 1):
            cells = _split([line], " ") if number > layout.line and line.strip(" \n-=") else []
            if cells and len(cells) != layout.width:
                raise InputError(
                    f"{name}, row {number} has {len(cells)} cells where the header has {layout.width} "
                    f"({line.strip()!r:.80}): where spaces part the columns, quote any cell that is empty or holds one"
                )
            writer.writerow(cells or [""] * max(layout.width, 2))
    return target


def _batches(file: Path, name: str, layout: Layout) -> Iterator[list[Any]]:
    ragged = []

    def on_ragged(row: Any) -> str:
        if not row.text.strip(f" \t\x1a{layout.separator}"):
            return "skip"
        ragged.append(row)
        return "error"

    names = [str(place) for place in range(layout.width)]
    reading = pa.csv.ReadOptions(
        column_names=names, skip_rows=layout.line, encoding=layout.encoding, block_size=BLOCK_BYTES, use_threads=False
    )
    parsing = pa.csv.ParseOptions(
        delimiter=layout.separator,
        quote_char='"' if layout.quoted else False,
        newlines_in_values=True,
        ignore_empty_lines=False,
        invalid_row_handler=on_ragged,
    )
    as_text = pa.csv.ConvertOptions(
        column_types=dict.fromkeys(names, pa.string()), null_values=[""], strings_can_be_null=True
    )
    spans_lines = False
    try:
        with pa.OSFile(str(file)) as stream:
            for batch in pa.csv.open_csv(stream, reading, parsing, as_text):
                spans_lines = spans_lines or any(map(_has_line_break, batch.columns))
                yield batch.columns
    except pa.ArrowInvalid as error:
        if "Empty CSV" in str(error) or "Could not skip" in str(error):  # There is only a header.
            return
        _check_quotes(file, name, layout)
        if not ragged:
            raise
        raise InputError(
            f"{name}, row {ragged[0].number} has {ragged[0].actual_columns} cells where the header has "
            f"{layout.width} ({ragged[0].text!r:.80}): mend or remove it, and quote any cell that holds "
            f"{layout.separator!r}"
        ) from None
    if spans_lines:
        _check_quotes(file, name, layout)


def _has_line_break(column: Any) -> bool:
    characters = np.frombuffer(column.buffers()[2] or b"", np.uint8)
    return bool(characters.min(initial=255) <= 13 and np.isin(characters, (10, 13)).any())


def _check_quotes(file: Path, name: str, layout: Layout) -> None:
    """Refuse a cell of several lines, unless its quotes are sound and its lines are not rows of their own.

    Arrow forgives a quote that does not close, so the file is read again by Python's strict reader.
    """
    if not layout.quoted:
        return
    record: list[str] = []

    def noted(lines: Iterable[str]) -> Iterator[str]:
        for line in lines:
            record.append(line)
            yield line

    csv.field_size_limit(max(csv.field_size_limit(), BLOCK_BYTES))
    with file.open(encoding=layout.encoding, newline="") as lines:
        reader = csv.reader(noted(itertools.islice(lines, layout.line, None)), delimiter=layout.separator, strict=True)
        while True:
            record.clear()
            try:
                if next(reader, None) is None:
                    return
                swallows = len(record) > 1 and _are_rows(record, layout)
            except csv.Error:
                swallows = len(record) > 1
            if swallows:
                raise QuoteError(
                    f"{name}, line {layout.line + reader.line_num - len(record) + 1} has a quote that does not close "
                    f"({record[0].strip()!r:.80}), and so takes in the lines after it: remove the quote, or close it"
                )


def _are_rows(lines: list[str], layout: Layout) -> bool:
    """Whether each line has a row's number of cells, and some number stands where the first line has one."""
    first, *others = (line.strip("\r\n").split(layout.separator) for line in lines if line.strip())
    if layout.width == 1 or any(len(cells) != layout.width for cells in (first, *others)):
        return False
    numeric = [place for place, cell in enumerate(first) if NUMBER.fullmatch(cell)]
    return not numeric or any(NUMBER.fullmatch(cells[place]) for cells in others for place in numeric)
