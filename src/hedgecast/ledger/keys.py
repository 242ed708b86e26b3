"""Users' keys, and the rows of a batch that a ledger cannot store."""

from typing import Any, NamedTuple

import numpy as np

from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Ints, plain
from hedgecast.inputs.labels import label_column
from hedgecast.ledger.database import short_key

MOST_LISTED = 100  # In a message.


class BadRow(NamedTuple):
    """A row that a ledger cannot store: its `place` in the batch, from 0, and the `reason`."""

    place: int
    reason: str


class BadRows(InputError):
    """Some rows of a batch cannot be stored, so none was. `rows` lists them all."""

    def __init__(self, rows: tuple[BadRow, ...], cure: str = "") -> None:
        super().__init__(rows, cure)
        self.rows = rows
        self.cure = cure

    def __str__(self) -> str:
        reasons = "; ".join(row.reason for row in self.rows[:MOST_LISTED])
        more = f"; and {len(self.rows) - MOST_LISTED:,} more, in this error's rows" * (len(self.rows) > MOST_LISTED)
        count = f"{len(self.rows):,} rows cannot be stored: " * (len(self.rows) > 1)
        return f"{count}{reasons}{more}. Nothing was changed{self.cure}"


class Keys:
    """The keys of one call, and what is wrong with any of its rows.

    Attributes
    ----------
    texts : list of str
        A key that cannot be one is empty.
    first : array of int
        Where each row's key first appears.
    good : array of bool
    """

    def __init__(self, keys: Any, name: str, drop_bad: bool | None = None) -> None:
        """`drop_bad` is None for a call that has no such option."""
        given = keys if type(keys) is list and keys else label_column(keys, name).tolist()
        self.texts: list[str] = given if set(map(type, given)) == {str} else [_text_of(plain(key)) for key in given]
        self.good: Bools = np.ones(len(given), bool)
        self._drop_bad = drop_bad
        self._bad: list[BadRow] = []
        if "" in self.texts or not _is_storable("".join(self.texts)):
            self.texts = [text if _is_storable(text) else "" for text in self.texts]
            for place in (place for place, text in enumerate(self.texts) if not text):
                where = f"keys[{place}]" if name == "keys" else name
                self.refuse(
                    place, f"{where} is {given[place]!r:.80}, but a key is text or a whole number, and not empty"
                )
        self.first = _first_places(self.texts)

    def __len__(self) -> int:
        return len(self.texts)

    def refuse(self, place: Any, reason: str) -> None:
        """Mark a row as bad, unless it is so already."""
        if self.good[place]:
            self.good[place] = False
            self._bad.append(BadRow(int(place), reason))

    def refuse_longer_than(self, most_bytes: float, among: Bools) -> None:
        """Mark as bad those of these rows whose keys are too long for the store."""
        if 4 * max(map(len, self.texts)) > most_bytes:
            for place in np.flatnonzero(among & [len(text.encode()) > most_bytes for text in self.texts]):
                self.refuse(
                    place, f"key {self.texts[place]!r:.40}… has over {most_bytes:,} bytes, which this store cannot hold"
                )

    def first_good(self) -> Ints:
        """For each row, the first good row that has its key. A bad row stands for itself."""
        firsts = np.full(len(self), len(self))
        np.minimum.at(firsts, self.first[self.good], np.flatnonzero(self.good))
        return np.where(self.good, firsts[self.first], np.arange(len(self)))

    def settle(self) -> tuple[BadRow, ...]:
        """The bad rows, if they may be dropped. Otherwise any of them is an error."""
        bad = tuple(sorted(self._bad))
        if bad and not self._drop_bad:
            raise BadRows(bad, ". To store the rest, pass drop_bad=True" * (self._drop_bad is not None))
        return bad


def _text_of(key: Any) -> str:
    if isinstance(key, float) and key.is_integer() and abs(key) <= 2**53:  # A larger one may have lost digits.
        return str(int(key))
    return str(key) if isinstance(key, str | int) and not isinstance(key, bool) else ""


def _is_storable(text: str) -> bool:
    return "\0" not in text and text.encode(errors="replace").decode() == text


def _first_places(keys: list[str]) -> Ints:
    joined = "".join(keys)
    if ".0" in joined or "'" in joined:
        keys = list(map(short_key, keys))
    if len(set(keys)) == len(keys):
        return np.arange(len(keys))
    places: dict[str, int] = {}
    return np.array([places.setdefault(key, place) for place, key in enumerate(keys)])
