"""Transactions on a ledger, each with a learner that is up to date."""

import json
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.ledger import catching_up
from hedgecast.ledger.database import PATIENCE_SECONDS, Conflict, Store
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.postgres import PostgresStore
from hedgecast.ledger.sqlite import SqliteStore

T = TypeVar("T")


def store_at(location: str | os.PathLike[str]) -> Store:
    """The store that a file's name or a URL stands for."""
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        return PostgresStore(text)
    # A mistyped URL must not become a file's name, with its password in it.
    if re.match(r"\s*[\w+]{2,}:/|.*\bpassword\s*=|[^/\\]*\w\w:[^/\\]*@", text, re.IGNORECASE):
        raise InputError("a ledger is a file's name, or a URL that begins with postgresql://, given as text")
    return SqliteStore(Path(text).absolute())


class Session:
    """One transaction. A rebuild replaces its `learner`."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.database = learner.database

    def record(self, kind: str, size: int, work: Floats | None = None, **details: Any) -> int:
        """Put a batch in the journal, and return its number.

        `work` is what other learners need in order to take it in. Without any, the caller must save the learner.
        """
        text = json.dumps(details) if details else None
        packed = None if work is None else work.astype("<f8").tobytes()
        batch = self.database.add_entry(kind, time.time(), size, text, packed)
        self.learner.note_batch(batch, is_saved=work is None)
        return batch


class Sessions:
    """Opens sessions on one store, and keeps their learners for the next."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._idle: list[Learner] = []
        self._thread = threading.local()

    @contextmanager
    def open(self, write: bool = True) -> Iterator[Session]:
        """All of the block or none of it. Within another session, this joins its transaction."""
        if outer := getattr(self._thread, "session", None):
            yield outer
            return
        try:
            with self.store.transaction(write=write) as database:
                kept = None
                with suppress(IndexError):
                    kept = self._idle.pop()
                self._thread.session = session = Session(catching_up.current(database, kept))
                yield session
                if write:
                    session.learner.save_if_due()
        finally:
            self._thread.session = None
        self._idle.append(session.learner)  # After a failure it may be ahead of the store, and is dropped.

    def run(self, work: Callable[[Session], T]) -> T:
        """Do some writing in a session. If another writer gets to the same rows first, do it again."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                with self.open() as session:
                    return work(session)
            except Conflict:
                if getattr(self._thread, "session", None) or time.monotonic() > give_up:
                    raise
                time.sleep(random.SystemRandom().uniform(0, 0.02))
