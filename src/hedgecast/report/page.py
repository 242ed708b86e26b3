"""A result as one self-contained page: its sections, in the order that a reader needs them."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jinja2
from markupsafe import Markup

import hedgecast
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.triage.backtesting import TriageBacktest
from hedgecast.measure.audit import Audit
from hedgecast.online.backtesting import StreamBacktest
from hedgecast.present import blocks_of
from hedgecast.present.audits import binning_note, class_table, cost_note, figures, group_table, period_table
from hedgecast.present.blocks import Block, Grid, as_html, printable
from hedgecast.present.streams import both_audits, both_reviews
from hedgecast.present.verdict import assumption
from hedgecast.report import audits, backtests, canvas, studies
from hedgecast.results import Reported
from hedgecast.saving import replacing
from hedgecast.studies import sepsis
from hedgecast.studies.rent_or_buy import RentOrBuyStudy


@dataclass(frozen=True)
class Section:
    """A part of a page: a sentence that leads in, then pictures, then tables and notes."""

    heading: str
    lead: str = ""
    pictures: Sequence[Markup] = ()
    blocks: Sequence[Block] = ()


TITLES = {
    Audit: "Calibration audit",
    StreamBacktest: "Online recalibration",
    RentOrBuyBacktest: "Rent or buy",
    TriageBacktest: "Triage",
    sepsis.SepsisStudy: "Triage of sepsis admissions",
    RentOrBuyStudy: "Rent or buy across prices",
}


def write_page(result: Reported, path: str | os.PathLike[str] | None, title: str | None) -> str:
    """The page as text, which is also written to `path` if there is one."""
    page = _as_page(result, title)
    if path is not None:
        with replacing(path) as draft:
            draft.write_text(page, encoding="utf-8")
    return page


def _as_page(result: Reported, title: str | None) -> str:
    environment = jinja2.Environment(loader=jinja2.PackageLoader("hedgecast.report", "."), autoescape=True)
    return environment.get_template("page.html").render(
        title=printable(title or TITLES[type(result)]),
        verdict=printable(result.verdict),
        step_parts=result.next_step.split("`"),
        sections=list(_sections(result)),
        draw=lambda block: Markup(as_html(block)),
        is_table=lambda block: isinstance(block, Grid),
        version=hedgecast.__version__,
    )


def _picture(plot: Callable[..., Any], *results: Any) -> Markup:
    with canvas.sheet() as figure:
        plot(*results, ax=figure.subplots())
        return Markup(canvas.as_svg(figure))  # Matplotlib escapes the text in it.


@functools.singledispatch
def _sections(result: Reported) -> Iterator[Section]:
    raise NotImplementedError


def _of_audits(shown: Any, main: Audit, table: Grid) -> Iterator[Section]:
    subject = "forecast" if main.n_classes == 2 else "confidence in the top label"
    yield Section(
        "Reliability",
        f"Rows are binned by their {subject}. A calibrated model stays on the diagonal: below it the forecasts are too "
        "high, and above it too low. Where the band misses the diagonal, the gap is more than noise. "
        + assumption(main.units).replace("`", ""),
        [_picture(audits.plot_reliability, shown), _picture(audits.plot_scores, shown)],
    )
    yield Section(
        "Where the score comes from",
        "Lower is better. Sharpness is what the model knows, and miscalibration what a fixed map could win back.",
        [_picture(audits.plot_decomposition, shown)],
        [table, *binning_note(main)],
    )
    if main.groups:
        yield Section("Groups", "", [_picture(audits.plot_groups, shown)], group_table(main))
    if main.classes:
        yield Section("Classes", "", [], class_table(main))
    if main.periods:
        lead = "Where the forecast leaves the band, that period was off by more than its own noise."
        named = shown if isinstance(shown, dict) else {"Forecast": shown}
        yield Section("Period by period", lead, [_picture(audits.plot_periods, shown)], period_table(named))


def _of_costs(shown: Any, main: Audit, blocks: list[Block]) -> Section:
    action = "acts" if main.n_classes == 2 else "trusts the top label"
    lead = f"The curve is for someone who {action} once the forecast reaches t. A false alarm costs t, a miss 1 − t."
    return Section("What miscalibration costs", lead, [_picture(audits.plot_costs, shown)], blocks)


@_sections.register
def _(result: Audit) -> Iterator[Section]:
    yield from _of_audits(result, result, figures({"Value": result}))
    yield _of_costs(result, result, cost_note(result))
    if result.roc is not None:
        lead = (
            "The ROC curve shows how well the forecasts rank, whatever their calibration. The relative value is the "
            "share that they win of what perfect forecasts would, for each threshold of acting."
        )
        pictures = [_picture(audits.plot_roc, result), _picture(audits.plot_value, result)]
        yield Section("What the forecasts are worth", lead, pictures)


@_sections.register
def _(result: StreamBacktest) -> Iterator[Section]:
    both = both_audits(result)
    yield from _of_audits(both, result.after, figures(both))
    yield Section(
        "Over time",
        "Each forecast used only the outcomes known by then. The bound is a worst case, for any sequence of outcomes.",
        [_picture(backtests.plot_error, result), _picture(backtests.plot_brier, result)],
        blocks_of(result.forecaster),
    )
    yield _of_costs(both, result.after, both_reviews(result))


@_sections.register
def _(result: RentOrBuyBacktest | TriageBacktest) -> Iterator[Section]:
    _, *blocks, models = blocks_of(result)
    if isinstance(result, RentOrBuyBacktest):
        lead = "A ratio of 1 is the cost with hindsight. The calibrated rules are only as good as the scores are sharp."
        yield Section("Rules", lead, [_picture(backtests.plot_rules, result)], blocks)
    else:
        lead = "Regret is the cost beyond that of doing all the high jobs first, which needs hindsight."
        yield Section("Strategies", lead, [_picture(backtests.plot_strategies, result)], blocks)
    yield Section("Models", "", [_picture(backtests.plot_models, result)] if result.models[1:] else [], [models])


@_sections.register
def _(result: sepsis.SepsisStudy) -> Iterator[Section]:
    yield Section("Results", blocks=blocks_of(result)[1:])
    for rates in sepsis.RATES:
        pictures = [_picture(studies.plot_sepsis, result, rates, reveal) for reveal in sepsis.REVEALS]
        yield Section(f"With {rates} class rates", pictures=pictures)


@_sections.register
def _(result: RentOrBuyStudy) -> Iterator[Section]:
    yield Section("Across prices", "", [_picture(studies.plot_prices, result)], blocks_of(result)[1:])
    yield Section("The high-variance case", "", [_picture(backtests.plot_rules, result.high_variance)])
