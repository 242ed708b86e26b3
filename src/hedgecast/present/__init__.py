"""The wording and the layout of every result. Each module registers those of one topic."""

import dataclasses
from typing import Any

from hedgecast.present import (
    advice,
    audits,
    backtests,
    comparisons,
    decisions,
    fits,
    ledgers,
    rent_or_buy,
    streams,
    studies,
    triage,
    verdict,
)
from hedgecast.present.blocks import as_html, as_text, blocks_of, text_of, words_of

__all__ = [
    "advice",
    "audits",
    "backtests",
    "blocks_of",
    "comparisons",
    "decisions",
    "fits",
    "ledgers",
    "rent_or_buy",
    "streams",
    "studies",
    "text_of",
    "triage",
    "verdict",
]


def plain_text(result: Any) -> str:
    """A result as it prints."""
    return "\n\n".join(map(as_text, blocks_of(result)))


def notebook_html(result: Any) -> str:
    """A result as a notebook shows it."""
    # The classes ask Jupyter not to typeset users' dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(as_html, blocks_of(result)))}</div>'


def worded_fields(result: Any) -> dict[str, str]:
    """The text of those of a result's fields that are words."""
    fields = {field.name for field in dataclasses.fields(result)}
    return {name: text for name, text in words_of(result)._asdict().items() if name in fields}
