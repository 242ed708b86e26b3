"""What every public call on a ledger starts from."""

import os
from collections.abc import Callable
from typing import Any

from hedgecast.inputs.labels import identity
from hedgecast.ledger import compiling, journal
from hedgecast.ledger.database import Access
from hedgecast.ledger.learner import Present
from hedgecast.ledger.redoing import redo
from hedgecast.ledger.session import Needs, Session, Sessions, store_at
from hedgecast.saving import require
from hedgecast.stream.streaming import Streaming


class Handle:
    """The sessions on a ledger, and its `path`. `Ledger` adds the calls."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.sessions = Sessions(store_at(path))
        self.path = self.sessions.store.location  # Without any password.
        with self.sessions.open(Access.READ, Needs.SETTINGS) as session:
            session.database.check_pages()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sessions.store.address,)

    def __repr__(self) -> str:
        return f"Ledger({str(self.path)!r})"


def forecaster_of(book: Handle) -> Streaming:
    """A ledger's forecaster, for its settings."""
    with book.sessions.open(Access.READ, Needs.SETTINGS) as session:
        return session.learner.forecaster


def present_of(book: Handle) -> Present:
    """Where a ledger stands now."""
    with book.sessions.open(Access.READ) as session:
        return session.learner.present()


def relearn(
    book: Handle, change: Callable[[Session], None] = lambda session: None, forecaster: Streaming | None = None
) -> None:
    """Make a change to a ledger's history, which may bring in another forecaster, and learn from all of it again."""
    sessions = sessions_to_relearn(book, forecaster)
    sessions.run(lambda session: redo(session, change, keeps_promise=forecaster is None), Access.SAVE)


def sessions_to_relearn(book: Handle, forecaster: Streaming | None = None) -> Sessions:
    """Sessions of its own, so that this process's other threads carry on, with all that they need compiled."""
    sessions = Sessions(book.sessions.store)
    with sessions.open(Access.READ, Needs.SETTINGS) as session:
        streams = [session.learner.stream, *([forecaster.stream] if forecaster else [])]
        was_retrained = journal.entries(session.database, "retrained")
    for stream in streams:
        compiling.for_stream(stream)
        if was_retrained:
            compiling.for_retraining(stream)
    return sessions


def version_name(version: Any) -> str | None:
    """A model's version, as it is stored."""
    name = None if version is None else identity(version)
    require(name is None or name.isprintable(), f"version must be a line of text, not {version!r:.80}")
    return name
