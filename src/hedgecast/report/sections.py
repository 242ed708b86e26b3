"""The sections of each kind of page, in the order that a reader needs them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from hedgecast.calibrate.fitting import Fit
from hedgecast.decide.comparison import Comparison
from hedgecast.decide.policies import Backtested
from hedgecast.decide.rent_or_buy.backtesting import RentOrBuyBacktest
from hedgecast.decide.rent_or_buy.live_backtesting import LiveBacktest
from hedgecast.decide.triage.backtesting import TriageBacktest
from hedgecast.decide.triage.replaying import QueueReplay
from hedgecast.ledger.results import LedgerStatus
from hedgecast.measure.audit import Audit
from hedgecast.measure.intervals import Estimate
from hedgecast.online.backtesting import StreamBacktest
from hedgecast.present import blocks_of, ledgers
from hedgecast.present.audits import (
    binning_note,
    class_table,
    cost_note,
    figures,
    group_table,
    groups_before_and_after,
    period_table,
)
from hedgecast.present.backtests import model_table, policy_table, rule_table
from hedgecast.present.blocks import Block, Grid, formatted
from hedgecast.present.comparisons import comparison_tables
from hedgecast.present.streams import both_audits, both_reviews, promise_of
from hedgecast.present.studies import price_tables, sepsis_tables
from hedgecast.present.verdict import group_name, period_name
from hedgecast.report import audits, backtests, canvas, simple, studies, terms
from hedgecast.results import Reported
from hedgecast.studies import sepsis
from hedgecast.studies.rent_or_buy import RentOrBuyStudy

WITH_AUDITS = (Audit, StreamBacktest, Fit, LedgerStatus, Comparison)
TITLES = {
    Audit: "Calibration audit",
    StreamBacktest: "Online recalibration",
    RentOrBuyBacktest: "Rent or buy",
    TriageBacktest: "Triage",
    Comparison: "Models compared",
    Fit: "Calibrator",
    LedgerStatus: "Ledger",
    LiveBacktest: "A live time-out",
    QueueReplay: "A queue, replayed",
    sepsis.SepsisStudy: "Triage of sepsis admissions",
    RentOrBuyStudy: "Rent or buy across prices",
}
POLICIES: dict[type, str] = {
    RentOrBuyBacktest: f"{terms.RULES} {terms.OTHER_RULES}",
    LiveBacktest: terms.RULES,
    TriageBacktest: terms.STRATEGIES,
    QueueReplay: terms.WAITS,
}


@dataclass(frozen=True)
class Picture:
    """A plot, and what it shows in words, for a reader who cannot see it."""

    svg: Markup
    text: str


@dataclass(frozen=True)
class Section:
    """A part of a page: a sentence that leads in, then pictures, then tables and notes."""

    heading: str
    lead: str = ""
    pictures: Sequence[Picture] = ()
    blocks: Sequence[Block] = ()


@functools.singledispatch
def sections_of(result: Reported) -> Iterator[Section]:
    """All that follows a page's opening."""
    raise NotImplementedError


def _picture(text: str, plot: Callable[..., Any], *results: Any) -> Picture:
    with canvas.sheet() as figure:
        plot(*results, ax=figure.subplots())
        return Picture(Markup(canvas.as_svg(figure)), text)  # Matplotlib escapes the text in it.


def _values(named: dict[Any, Any]) -> str:
    """A few named values, for the end of a picture's text."""
    return "; ".join(f"{formatted(name)} {formatted(value)}" for name, value in list(named.items())[:6]) + "."


def _of_audits(named: dict[str, Audit], groups: list[Block]) -> Iterator[Section]:
    """Where the forecasts are wrong: by level, period, group and class. Then all the figures."""
    first, *_ = named.values()
    shown: Any = named if len(named) > 1 else first

    def each(name: str) -> str:
        return _values({side: getattr(audit, name) for side, audit in named.items()})

    subject = "forecast" if first.n_classes == 2 else "confidence in the likeliest class, the top label"
    sides = " Before is the model's own scores, and After the repaired forecasts." * (len(named) > 1)
    yield Section(
        "Do the forecasts come true as often as they say?",
        f"Rows are grouped by their {subject}. Points below the diagonal were forecast too high, and those above too "
        f"low. Where the shaded 95% band misses the diagonal, the gap is more than chance.{sides}",
        [
            _picture(
                f"Observed rate against forecast. The mean gap: {each('calibration_error')}",
                audits.plot_reliability,
                shown,
            ),
            _picture(f"How many rows have each forecast. The mean: {each('mean_forecast')}", audits.plot_scores, shown),
        ],
    )
    if first.periods and first.drift:
        worst = first.drift.worst
        text = (
            f"Forecast and observed rate in each period. The worst is {period_name(worst.start, first.period)}, with "
            f"{worst.forecast:.1%} forecast and {worst.observed:.1%} observed."
        )
        lead = "Where a forecast leaves the grey band, that period was off by more than chance."
        yield Section("When are they wrong?", lead, [_picture(text, audits.plot_periods, shown)], period_table(named))
    if first.groups:
        text = "The worst groups' calibration errors: " + _values(
            {group_name(g.label): g.calibration_error for g in first.groups}
        )
        lead = "The error is the mean gap between forecast and observed rate. A filled mark is a miscalibrated group."
        yield Section("For whom are they wrong?", lead, [_picture(text, audits.plot_groups, shown)], groups)
    if first.classes:
        text = "Each class's mean forecast and observed rate. Observed: " + _values(
            {c.label: c.base_rate for c in first.classes}
        )
        side, last = list(named.items())[-1]
        lead = "A mark away from the end of its bar is a class that gets too much probability, or too little."
        lead += f" The table is for {side}." * (len(named) > 1)
        yield Section("Which classes are wrong?", lead, [_picture(text, simple.plot_classes, named)], class_table(last))


def _of_figures(named: dict[str, Audit]) -> Section:
    *_, last = named.values()
    text = "The Brier score and its three parts. The score: " + _values({side: a.brier for side, a in named.items()})
    return Section(
        "All the figures",
        "The Brier score is the task's uncertainty, less what the model knows, plus its miscalibration.",
        [_picture(text, audits.plot_decomposition, named if len(named) > 1 else last)],
        [terms.explained(figures(named)), *binning_note(last)],
    )


def _of_costs(named: dict[str, Audit], blocks: list[Block], more: str = "") -> Section:
    *_, last = named.values()
    shown = named if len(named) > 1 else last
    if last.decision is None:
        action = "acts" if last.n_classes == 2 else "trusts the top label"
        lead = (
            f"No costs were given, so this is for anyone who {action} once the forecast reaches t. For them a false "
            "alarm costs t, and a miss 1 − t. Lower is better."
        )
        return Section(
            "What does it cost?",
            lead,
            [_picture("The cost of acting at each threshold.", audits.plot_costs, shown)],
            blocks,
        )
    if not last.decision.table:
        return Section("What does it cost?", more, [], blocks)
    costs = {side: audit.decision.cost for side, audit in named.items() if audit.decision}
    lead = (
        f"Your cost per row, for each threshold of acting. The mark is the threshold that your costs call for, "
        f"{formatted(last.decision.thresholds[0])}. {more}"
    )
    text = f"Cost per row at each threshold. At yours, {formatted(last.decision.thresholds[0])}: {_values(costs)}"
    return Section("What does it cost?", lead, [_picture(text, audits.plot_costs, shown)], blocks)


@sections_of.register
def _audit(result: Audit) -> Iterator[Section]:
    named = {"Forecast": result}
    yield from _of_audits(named, group_table(result))
    yield _of_costs(named, cost_note(result))
    if result.roc is not None:
        lead = (
            "The first plot shows how many of the yeses each threshold catches, against how many of the noes. The "
            "second shows the share that the forecasts win of what perfect ones would. In both, higher is better."
        )
        pictures = [
            _picture(f"The ROC curve. The area under it is {formatted(result.auc)}.", audits.plot_roc, result),
            _picture(
                f"Relative value by threshold. The highest is {formatted(float(max(result.costs.relative_value)))}.",
                audits.plot_value,
                result,
            ),
        ]
        yield Section("How well do they tell yes from no?", lead, pictures)
    yield _of_figures({"Value": result})


@sections_of.register
def _stream_backtest(result: StreamBacktest) -> Iterator[Section]:
    both = both_audits(result)
    yield from _of_audits(both, groups_before_and_after(result.before, result.after))
    yield _of_costs(both, both_reviews(result), terms.REGRET)
    own = result.forecaster
    text = (
        f"The calibration error over time. It ends at {formatted(own.error)}, with a bound of {formatted(own.bound)}."
    )
    yield Section(
        "What is promised?",
        terms.PROMISE,
        [_picture(text, backtests.plot_error, result)],
        promise_of(own, result.after),
    )
    yield _of_figures(both)


@sections_of.register
def _ledger_status(result: LedgerStatus) -> Iterator[Section]:
    named = ledgers.audits_of(result)
    if named:
        yield from _of_audits(named, ledgers.groups_of(result))
    if table := ledgers.action_table(result):
        yield Section(
            "What was done?",
            "Each action is the one that was issued, unless it was overridden, at today's costs.",
            [],
            table,
        )
    if versions := ledgers.version_table(result):
        yield Section("Which model did best?", "The Brier score is an error, so lower is better.", [], versions)
    lead = f"{terms.PROMISE} An alarm's e-value is its evidence against calibration: it comes on at 20."
    lead = terms.RULES if result.time_outs else lead
    yield Section("What is promised?", lead, [], promise_of(result.forecaster, result.after))
    if named:
        yield _of_figures(named)


@sections_of.register
def _fit(result: Fit) -> Iterator[Section]:
    text = "The probability for each score: " + _values(dict(result.curve[::40]))
    lead = "A calibrator turns each score into a probability."
    lead += " Each candidate was judged on rows that it was not fitted on, and lower is better." * bool(result.losses)
    pictures = [_picture(text, simple.plot_map, result.curve)] if result.curve else []
    tables: list[Block] = [terms.explained(block) for block in blocks_of(result) if isinstance(block, Grid)]
    yield Section("What was fitted?", lead, pictures, tables)
    if result.before:
        yield from _of_audits({"Scores": result.before}, [])
    if result.after and not result.left_alone:
        text = f"Observed rate against calibrated forecast. The mean gap: {formatted(result.after.calibration_error)}."
        lead = f"Each row here was calibrated by a fit on other rows. {result.after.verdict}"
        yield Section("How are they once calibrated?", lead, [_picture(text, audits.plot_reliability, result.after)])
    if named := {
        name: each for name, each in (("Scores", result.before), ("Calibrated, held out", result.after)) if each
    }:
        yield _of_figures(named)


@sections_of.register
def _comparison(result: Comparison) -> Iterator[Section]:
    gaps = {model.name: model.calibrated_cost_gap or model.brier_gap for model in result.models}
    what = "Brier score" if result.cost_rows is None else "Cost per row"
    yield Section("Which model is best?", terms.SCORES, [_gaps(gaps, what, "the first")], comparison_tables(result))


@sections_of.register
def _backtested(result: Backtested) -> Iterator[Section]:
    if isinstance(result, RentOrBuyBacktest) and result.conclusion == "better" and result.buy_times:
        lead = (
            "Buy once a need has lasted this long, in the unit of the durations. For a time-out, this is the time-out."
        )
        yield Section("What should be set?", lead, [], [rule_table(result.edges, result.buy_times)])
    standings = result.standings
    gaps = {each.name: each.gap for each in standings.policies}
    picture = _gaps(gaps, standings.measure, repr(standings.on_trial))
    yield Section("How do the policies compare?", POLICIES[type(result)], [picture], policy_table(result))
    if isinstance(result, RentOrBuyBacktest | TriageBacktest) and len(result.models) > 1:
        picture = _gaps({model.name: model.gap for model in result.models}, standings.measure, "the first")
        yield Section("Which model is best?", terms.SCORES, [picture], model_table(result))


def _gaps(gaps: dict[Any, Estimate], measure: str, other: str) -> Picture:
    what = f"{measure}, over {other}"
    return _picture(f"{what}: {_values(gaps)}", simple.plot_estimates, gaps, what)


@sections_of.register
def _sepsis_study(result: sepsis.SepsisStudy) -> Iterator[Section]:
    yield Section("Results", terms.STRATEGIES, blocks=sepsis_tables(result))
    for rates in sepsis.RATES:
        text = "The regret of each predictor and threshold by the weight of a high job, at a reveal of {}."
        pictures = [
            _picture(text.format(reveal), studies.plot_sepsis, result, rates, reveal) for reveal in sepsis.REVEALS
        ]
        yield Section(f"With {rates} class rates", pictures=pictures)


@sections_of.register
def _rent_or_buy_study(result: RentOrBuyStudy) -> Iterator[Section]:
    picture = _picture("Each rule's mean ratio at each price, as in the table.", studies.plot_prices, result)
    yield Section("Across prices", terms.RULES, [picture], price_tables(result))
    text = "Each rule's mean ratio: " + _values({rule.name: rule.mean_ratio for rule in result.high_variance.rules})
    yield Section("The high-variance case", "", [_picture(text, backtests.plot_rules, result.high_variance)])
