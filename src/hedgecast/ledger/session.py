"""Transactions on a ledger, each with a learner that knows enough."""

import enum
import json
import os
import random
import re
import secrets
import threading
import time
import warnings
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats
from hedgecast.jit import as_live_calls
from hedgecast.ledger import compiling
from hedgecast.ledger.catching_up import Pace, caught_up
from hedgecast.ledger.database import PATIENCE_SECONDS, Access, Conflict, Database, Store
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.postgres import PostgresStore
from hedgecast.ledger.schema import JournalRows
from hedgecast.ledger.sqlite import SqliteStore

T = TypeVar("T")
MARK_BITS = 36  # So that millions of marks add up exactly.

# For each ledger, which of this process's handles wrote to it last.
_last_writers: "weakref.WeakValueDictionary[Path | str, Sessions]" = weakref.WeakValueDictionary()


def store_at(location: str | os.PathLike[str]) -> Store:
    """The store that a file's name or a URL stands for."""
    text = os.fspath(location)
    if text.startswith(("postgresql://", "postgres://")):
        return PostgresStore(text)
    # A mistyped URL must not become a file's name, with its password in it.
    if re.search(r"^\s*[\w+]{2,}:/|\w\w://|postgres(ql)?:/|\bpassword\s*=|^[^/\\]*\w\w:[^/\\]*@", text, re.IGNORECASE):
        raise InputError(
            "a ledger is a file's name, or a URL that begins with postgresql://, given as text. Leave out any quotes, "
            "and anything that comes before that, such as jdbc: or DATABASE_URL="
        )
    return SqliteStore(Path(text).absolute())


class Needs(enum.IntEnum):
    """How much a call needs its learner to know."""

    SETTINGS = 0  # Any saved learner will do.
    MOST = 1  # Under heavy traffic, it may lack the last second of other processes' calls.
    ALL = 2


class Call(NamedTuple):
    """What the journal keeps of a call's inputs: their `digest`, and its `repeats`, as `Said.packed` gives them."""

    digest: int
    repeats: bytes | None = None


class Session:
    """One transaction. A rebuild replaces its `learner`.

    Attributes
    ----------
    is_to_relearn : bool
        Whether it has put outcomes in the place of a file that was taken out, which the learner has gone past.
    """

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self.database = learner.database
        self.is_to_relearn = False
        self._first_parts: dict[str, int] = {}

    @classmethod
    def on(cls, database: Database) -> Self:
        """With a learner of its own, which knows all that the transaction sees."""
        return cls(caught_up(Learner.loaded(database)))

    def record(
        self,
        kind: str,
        size: int,
        work: Floats | None = None,
        call: Call | None = None,
        *,
        is_known: bool = True,
        **details: Any,
    ) -> int:
        """Put a batch in the journal, and return its number. Those of one kind in one session are parts of the first.

        `work` is what other learners need in order to take it in. Without any, this one is saved before the commit.
        Unless the batch `is_known`, this one will take it in as they do.
        """
        mark = secrets.randbits(MARK_BITS)
        cells = {"kind": kind, "made_at": time.time(), "size": size, "mark": mark}
        cells["details"] = json.dumps(details) if details else None
        cells["work"] = None if work is None else work.astype("<f8").tobytes()
        if call is not None:
            cells |= call._asdict()
        if kind in self._first_parts:
            cells["part_of"] = self._first_parts[kind]
        batch = self.database.add_batch(JournalRows({name: [cell] for name, cell in cells.items()}))
        if is_known:
            self.learner.note_batch(batch, None if work is None else mark)
        return self._first_parts.setdefault(kind, batch)


class Sessions:
    """Opens sessions on one store, and keeps one learner from each to the next. Threads take turns with it."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self._learner: Learner | None = None  # None while in use: after a failure it may be ahead of the store.
        self._identity: str | None = None
        self._pace = Pace()
        self._turn = threading.Lock()
        self._process = os.getpid()
        self._thread = threading.local()

    @contextmanager
    def open(self, access: Access = Access.WRITE, needs: Needs = Needs.ALL) -> Iterator[Session]:
        """All of the block or none of it. Within another session, this joins its transaction."""
        if outer := getattr(self._thread, "session", None):
            yield outer
            return
        with self._in_turn():
            learner, self._learner = self._learner, None
            while True:
                with self.store.transaction(access) as database:
                    learner = self._saved(database, learner)
                    is_ready = needs == Needs.SETTINGS or compiling.is_done_for(learner.algorithm)
                    if is_ready or (needs == Needs.MOST and compiling.can_go_without(learner.stream)):
                        with nullcontext() if is_ready else as_live_calls():
                            self._thread.session = session = Session(self._knowing(needs, learner))
                            try:
                                yield session
                            finally:
                                self._thread.session = None
                            if access:
                                session.learner.save_if_due()
                        break
                compiling.for_stream(learner.stream)
            self._learner = session.learner
            if access:
                _last_writers[self.store.location] = self

    @property
    def is_in_use(self) -> bool:
        """Whether this thread has a session open."""
        return getattr(self._thread, "session", None) is not None

    def run(self, work: Callable[[Session], T], access: Access = Access.WRITE, needs: Needs = Needs.ALL) -> T:
        """Do some writing in a session. If another writer gets to the same rows first, do it again."""
        give_up = time.monotonic() + PATIENCE_SECONDS
        while True:
            try:
                with self.open(access, needs) as session:
                    return work(session)
            except Conflict as conflict:
                if self.is_in_use or time.monotonic() > give_up:
                    raise
                access = Access.SAVE if conflict.is_over_saving else access
                needs = Needs.ALL
                time.sleep(random.SystemRandom().uniform(0, 0.02))

    @contextmanager
    def _in_turn(self) -> Iterator[None]:
        if self._process != os.getpid():  # The thread whose turn it was has not come along through the fork.
            self._turn = threading.Lock()
            self._process = os.getpid()
        turn = self._turn
        if not turn.acquire(timeout=PATIENCE_SECONDS):
            raise TimeoutError(f"another thread kept {self.store.location} for {PATIENCE_SECONDS} seconds: try again")
        try:
            yield
        finally:
            turn.release()

    def _saved(self, database: Database, kept: Learner | None) -> Learner:
        """The kept learner if it comes from the one that is saved now, and otherwise that one."""
        if kept is not None and kept.generation == database.progress.generation:
            kept.pending.database = database
            return kept
        learner = Learner.loaded(database)
        identity, self._identity = self._identity, learner.identity
        if identity not in (None, learner.identity):
            warnings.warn(f"another ledger has taken the place of {database.location}, and is used now", stacklevel=1)
        return learner

    def _knowing(self, needs: Needs, learner: Learner) -> Learner:
        learner.is_behind = not learner.has_seen(learner.database.progress)
        if not learner.is_behind or needs == Needs.SETTINGS:
            return learner
        # What this process has stored, through any handle, is never left out.
        if needs == Needs.MOST and _last_writers.get(self.store.location) is self and not self._pace.allows():
            return learner
        return caught_up(learner)
