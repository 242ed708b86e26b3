"""A result as one self-contained page. Its first screen has the conclusion, a few figures, a picture and what to do."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

import jinja2
from markupsafe import Markup, escape

import hedgecast
from hedgecast.results import Reported
from hedgecast.saving import replacing
from hedgecast.views.blocks import (
    LONGEST_CELL,
    Block,
    Grid,
    as_html,
    printable,
    shortened_apart,
)
from hedgecast.views.phrases import for_commands, period_name
from hedgecast.views.sections import Picture, Section
from hedgecast.views.view import Page, answer_of, view_of

OPTION = re.compile(r"(?<![\w-])--[a-z][a-z-]{1,24}")


@dataclass(frozen=True)
class About:
    """What a command knows and a result does not.

    That is its `subject`, any `story`, `facts` by heading, its `notes`, and the `commands` to run next.
    """

    subject: str = ""
    story: str = ""
    facts: dict[str, str] = field(default_factory=dict)
    notes: Sequence[str] = ()
    commands: Sequence[str] = ()


def write_page(
    result: Reported, path: str | os.PathLike[str] | None, title: str | None, about: About | None = None
) -> str:
    """The page as text, which is also written to `path` if there is one."""
    in_words = _as_words if about is None else lambda text: _as_words(for_commands(text))
    about = about or About()
    answer = answer_of(result)
    own = cast(Page[Any], view_of(result).page)
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hedgecast.report", "."), autoescape=True)
    environment.filters["printable"] = printable
    environment.filters["words"] = in_words
    picture, sections = _take_the_picture(list(map(_with_numbered_rows, own.sections(result))), answer.picture)
    cautions = [note.removeprefix("Warning: ") for note in about.notes]
    page = environment.get_template("page.html").render(
        title=title or own.title + f": {about.subject}" * bool(about.subject),
        story=about.story,
        facts=about.facts | {name: text for name, text in _own_facts(result).items() if name not in about.facts},
        answer=answer,
        picture=picture,
        worth=own.worth(result),
        commands=about.commands,
        notes=dict.fromkeys(f"{note[:1].upper()}{note[1:].rstrip('.')}." for note in cautions),
        sections=sections,
        draw=lambda table: Markup(as_html(table)),
        is_table=lambda block: isinstance(block, Grid),
        reading=own.reading(result),
        version=hedgecast.__version__,
    )
    if path is not None:
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")
    return page


def _take_the_picture(sections: list[Section], topic: str) -> tuple[Picture | None, list[Section]]:
    """The picture that opens the page, and the sections without it."""

    def is_on_topic(section: Section) -> bool:
        return bool(topic) and section.topic == topic

    chosen = max((section for section in sections if section.pictures), key=is_on_topic, default=None)
    if chosen is None:
        return None, sections
    left = [replace(each, pictures=each.pictures[1:]) if each is chosen else each for each in sections]
    return chosen.pictures[0], [each for each in left if each.pictures or each.blocks]


def _with_numbered_rows(section: Section) -> Section:
    """Where a picture numbers its rows, because their names are cut short, its tables get the same numbers."""
    names = next((picture.numbered for picture in section.pictures if picture.numbered), ())

    def numbered(block: Block) -> Block:
        if not (names and isinstance(block, Grid)):
            return block
        # A name that the table has had to shorten too is known by its place.
        numbers = {name: number for number, name in enumerate(names, 1)}
        numbers |= {row[0]: place for place, row in enumerate(block.rows[: len(names)], 1) if "…" in str(row[0])}
        short = shortened_apart((row[0] for row in block.rows), LONGEST_CELL - 4)
        labels = {name: f"{number}. {short[name]}" for name, number in numbers.items() if name in short}
        rows = [[labels.get(str(name), name), *rest] for name, *rest in block.rows]
        return replace(block, rows=rows)

    return replace(section, blocks=list(map(numbered, section.blocks)))


def _as_words(text: str) -> Markup:
    """Text as HTML, with what stands between backticks as code. No line breaks inside an option."""
    parts = (OPTION.sub(r'<span class="whole">\g<0></span>', str(escape(part))) for part in printable(text).split("`"))
    return Markup("".join(f"<code>{part}</code>" if place % 2 else part for place, part in enumerate(parts)))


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
