"""A result as one self-contained page: what was judged, the answer, what it is worth and what to do, then the rest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
from markupsafe import Markup

import hedgecast
from hedgecast.ledger.results import LedgerStatus
from hedgecast.online.backtesting import StreamBacktest
from hedgecast.present.blocks import Grid, as_html, printable, worth_of
from hedgecast.present.verdict import period_name
from hedgecast.report import terms
from hedgecast.report.sections import TITLES, WITH_AUDITS, sections_of
from hedgecast.results import Reported
from hedgecast.saving import replacing


@dataclass(frozen=True)
class About:
    """What a command knows and a result does not: its `subject`, any `story`, `facts` by heading, and its `notes`."""

    subject: str = ""
    story: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()


def write_page(
    result: Reported, path: str | os.PathLike[str] | None, title: str | None, about: About | None = None
) -> str:
    """The page as text, which is also written to `path` if there is one."""
    about = about or About()
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hedgecast.report", "."), autoescape=True)
    environment.filters["printable"] = printable
    page = environment.get_template("page.html").render(
        title=title or TITLES[type(result)] + f": {about.subject}" * bool(about.subject),
        story=about.story,
        facts=about.facts | {name: text for name, text in _own_facts(result).items() if name not in about.facts},
        verdict=result.verdict,
        worth=worth_of(result),
        next_step=result.next_step,
        notes=[
            note.removeprefix("Warning: ")
            for note in dict.fromkeys(about.notes)
            if note.removeprefix("Warning: ") not in result.verdict
        ],
        scores=result.before.verdict if isinstance(result, StreamBacktest | LedgerStatus) and result.before else "",
        sections=list(sections_of(result)),
        draw=lambda block: Markup(as_html(block)),
        is_table=lambda block: isinstance(block, Grid),
        reading=terms.VERDICT if isinstance(result, WITH_AUDITS) and not getattr(result, "time_outs", None) else "",
        version=hedgecast.__version__,
    )
    if path is not None:
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")
    return page


def _own_facts(result: Any) -> dict[str, str]:
    judged = getattr(result, "after", None) or result
    facts = {}
    if periods := getattr(judged, "periods", ()):
        starts = [getattr(period, "start", None) or getattr(period, "label", 0) for period in (periods[0], periods[-1])]
        facts["Times"] = " to ".join(period_name(start, judged.period).removeprefix("from ") for start in starts)
    if rows := getattr(judged, "rows", None) or getattr(judged, "test_rows", None):
        facts["Rows"] = f"{rows:,} judged"
    if own := getattr(result, "forecaster", None):
        counts = {"still open": own.open, "expired": own.expired, "void": own.voided}
        facts["Forecasts"] = ", ".join(
            [f"{own.issued:,} issued", *(f"{n:,} {what}" for what, n in counts.items() if n)]
        )
    return facts
