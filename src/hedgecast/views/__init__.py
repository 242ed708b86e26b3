"""What is said of each result. The module of each ends with its `View`."""

from typing import Any

from hedgecast.views import (
    advice,
    audits,
    comparisons,
    curves,
    decisions,
    fits,
    ledgers,
    losses,
    needs,
    quantiles,
    rent_or_buy,
    status,
    stream_backtests,
    studies,
    triage,
)
from hedgecast.views.blocks import as_html, as_text
from hedgecast.views.view import answer_of, blocks_of

__all__ = [
    "advice",
    "answer_of",
    "audits",
    "blocks_of",
    "comparisons",
    "curves",
    "decisions",
    "fits",
    "ledgers",
    "losses",
    "needs",
    "quantiles",
    "rent_or_buy",
    "status",
    "stream_backtests",
    "studies",
    "triage",
]


def plain_text(result: Any) -> str:
    """A result as it prints."""
    return "\n\n".join(map(as_text, blocks_of(result)))


def text_of(value: Any) -> str:
    """A small value, such as an estimate, within a sentence or a cell."""
    return "".join(map(str, blocks_of(value)))


def notebook_html(result: Any) -> str:
    """A result as a notebook shows it."""
    # The classes ask Jupyter not to typeset users' dollar signs as mathematics.
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(as_html, blocks_of(result)))}</div>'
