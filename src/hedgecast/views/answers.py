"""The few lines with which every result opens, in the terminal, in a notebook and on a page."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

from hedgecast.views.blocks import Block, Listed

MOST_WORDS = 50

Tone: TypeAlias = Literal["good", "doubt", "alarm", "plain"]


class KeyFigure(NamedTuple):
    """A `value` that a page shows large, and its `meaning`."""

    value: str
    meaning: str


class Told(NamedTuple):
    """How a conclusion on a gain is told: its `tone`, its `label`, and any `caveat` on the change that was seen."""

    tone: Tone
    label: str
    caveat: str = ""

    @property
    def clause(self) -> str:
        """The caveat, to end the sentence that gives the change."""
        return f", which {self.caveat}" * bool(self.caveat)

    @property
    def sentence(self) -> str:
        """The caveat, to follow that sentence."""
        return f"That {self.caveat}." * bool(self.caveat)


GAINS = {
    "better": Told("good", "It helps"),
    "no gain that matters": Told("plain", "No gain", "is no gain that matters"),
    "cannot tell": Told("doubt", "Cannot tell", "could be chance"),
}


@dataclass(frozen=True)
class Answer:
    """What a reader must take from a result who reads nothing else. Sentences that are empty are left out.

    Attributes
    ----------
    label : str
        The conclusion, in a word or two.
    sentences : sequence of str
        The worst finding first. Those that would take the verdict past MOST_WORDS go among the details.
    figures : sequence of KeyFigure
        The first is about that finding, as are the next step and the picture.
    others : sequence of str
        The other findings, a line each, and then the method.
    picture : str
        The `topic` of the section whose picture opens the page. By default it is the first that has one.
    """

    tone: Tone
    label: str
    sentences: Sequence[str]
    figures: Sequence[KeyFigure]
    next_step: str
    others: Sequence[str] = ()
    picture: str = ""

    @property
    def headline(self) -> str:
        """The verdict, after its label."""
        return " ".join(self._lines[: self._in_verdict])

    @property
    def verdict(self) -> str:
        """The conclusion, and what it rests on."""
        return f"{self.label}. {self.headline}"

    @property
    def details(self) -> tuple[str, ...]:
        """The lines that follow the verdict."""
        return tuple(dict.fromkeys(filter(None, [*self._lines[self._in_verdict :], *self.others])))

    def blocks(self) -> list[Block]:
        """All of it, as it prints."""
        figures = Listed([f"{value}: {meaning}" for value, meaning in self.figures], mark="*")
        details = [Listed(self.details)] * bool(self.details)
        return [self.verdict, *details, figures, *[f"What to do: {self.next_step}"] * bool(self.next_step)]

    @property
    def _lines(self) -> list[str]:
        return list(filter(None, self.sentences))

    @property
    def _in_verdict(self) -> int:
        words = itertools.accumulate(len(each.split()) for each in self._lines)
        return max(sum(count + len(self.label.split()) <= MOST_WORDS for count in words), 1)


def joined(*sentences: str) -> str:
    """Those that are not empty, as one paragraph."""
    return " ".join(filter(None, sentences))
