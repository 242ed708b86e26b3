"""Results to standard output; progress and notes to standard error."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, TypeVar

from rich import box
from rich.console import Console
from rich.progress import Progress, track
from rich.table import Table

from hedgecast.inputs.errors import without_passwords
from hedgecast.views.blocks import Block, Listed, as_text, printable

if TYPE_CHECKING:
    from hedgecast.tables.batches import Batch

T = TypeVar("T")

MANY_ROWS = 500_000
LONG_WAIT = 1.5  # In seconds.

# The notes of the command that is running, for its page.
notes: ContextVar[list[str]] = ContextVar("notes")


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would exit with 1. Whether that is a failure is for the command to say."""
        raise BrokenPipeError


def _console(stderr: bool = False) -> Console:
    console = _Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if hasattr(console.file, "reconfigure"):  # A label that the terminal cannot encode must not end the run.
        console.file.reconfigure(errors="backslashreplace")
    console.width = min(console.width, 120) if console.is_terminal else 120
    return console


def note(message: str, kept: list[str] | None = None) -> None:
    """Say something on standard error. Another thread must name the list that it is `kept` in."""
    (notes.get([]) if kept is None else kept).append(without_passwords(message))
    with suppress(BrokenPipeError):
        _console(stderr=True).print(printable(without_passwords(message)), soft_wrap=True)


def with_progress(steps: Sequence[T], doing: str) -> Iterator[T]:
    """Pass steps through, with a progress bar if someone is watching."""
    console = _console(stderr=True)
    yield from track(steps, doing, console=console, transient=True) if console.is_terminal else steps


def show(blocks: Iterable[Block]) -> None:
    """Print a result on standard output."""
    console = _console()
    for block in blocks:
        if isinstance(block, str):
            console.print(printable(block), end="\n\n")
            continue
        if isinstance(block, Listed):
            console.print(as_text(block, console.width), end="\n\n" * bool(block.lines), soft_wrap=True)
            continue
        header, *rows = block.cells()
        table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
        for i, heading in enumerate(header):
            table.add_column(heading, justify="right" if i else "left", overflow="fold")
        for row in rows:
            table.add_row(*row)
        if block.title:
            console.print(printable(block.title), style="bold")
        console.print(table)
        console.print()


@contextmanager
def while_waiting(doing: str) -> Iterator[None]:
    """Show a spinner if a wait turns out to be long, and someone is watching."""
    console = _console(stderr=True)
    spinner = console.status(doing)
    timer = threading.Timer(LONG_WAIT, spinner.start if console.is_terminal else lambda: None)
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        timer.join()
        spinner.stop()


def tracked(batches: Iterable["Batch"], rows: int, doing: str) -> Iterator["Batch"]:
    """Pass batches through, with a progress bar when there are many rows and someone is watching."""
    console = _console(stderr=True)
    if rows < MANY_ROWS or not console.is_terminal:
        yield from batches
        return
    with Progress(console=console, transient=True) as bar:
        task = bar.add_task(doing, total=rows)
        for batch in batches:
            yield batch
            bar.advance(task, len(batch) + len(batch.dropped))
