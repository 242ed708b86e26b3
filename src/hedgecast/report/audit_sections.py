"""The sections of the pages that judge probabilities: an audit, a stream's backtest, a ledger and a fit."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from hedgecast.calibrate.fitting import Fit
from hedgecast.ledger.results import LedgerStatus
from hedgecast.measure.audit import Audit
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
from hedgecast.present.blocks import Block, Grid, formatted
from hedgecast.present.streams import both_audits, both_reviews, promise_of
from hedgecast.present.verdict import changes_over_time, group_name, period_name, with_conclusion
from hedgecast.report import audits, backtests, simple, terms
from hedgecast.report.sections import Picture, Section, in_brief, picture_of, sections_of

COME_TRUE = "Do the forecasts come true as often as they say?"


def _of_audits(named: dict[str, Audit], groups: list[Block]) -> Iterator[Section]:
    """Where the forecasts are wrong: by level, period, group and class."""
    yield Section(COME_TRUE, "", [_reliability(named)], telling=1)
    yield from _of_parts(named, groups)


def _shown(named: dict[str, Audit]) -> Any:
    return named if len(named) > 1 else next(iter(named.values()))


def _sides(named: dict[str, Audit]) -> str:
    return " Before is the model's own scores, and After the repaired forecasts." * (len(named) > 1)


def _reliability(named: dict[str, Audit]) -> Picture:
    first, *_ = named.values()
    gaps = in_brief({side: audit.calibration_error for side, audit in named.items()})
    subject = "Forecasts" if first.n_classes == 2 else "Forecasts for the likeliest class"
    caption = (
        f"{subject} that come true as often as they say lie on the diagonal. Below it they were too high. Where the "
        f"shaded 95% band misses it, the gap is more than chance.{_sides(named)}"
    )
    text = f"Observed rate against forecast. The mean gap: {gaps}"
    return picture_of(text, caption, audits.plot_reliability, _shown(named))


def _of_parts(named: dict[str, Audit], groups: list[Block], whose: str = "") -> Iterator[Section]:
    """A part tells the story if it has a fault that the log as a whole would hide."""
    first, *_ = named.values()
    if first.periods and first.drift:
        worst = first.drift.worst
        text = (
            f"Forecast and observed rate in each period. The worst is {period_name(worst.start, first.period)}, with "
            f"{worst.forecast:.1%} forecast and {worst.observed:.1%} observed."
        )
        caption = (
            "What was forecast in each period, and what happened. A forecast outside the grey band was off by more "
            f"than chance.{_sides(named)}"
        )
        picture = picture_of(text, caption, audits.plot_periods, _shown(named))
        moves = any(changes_over_time(each) or (each.drift and each.drift.swings) for each in named.values())
        is_telling = moves and (len(named) > 1 or changes_over_time(first))
        yield Section(f"When are they wrong?{whose}", "", [picture], period_table(named), 2 * bool(is_telling))
    if first.groups:
        text = "The worst groups' calibration errors: " + in_brief(
            {group_name(g.label): g.calibration_error for g in first.groups}
        )
        caption = f"Each group's mean gap between forecast and outcome. A filled mark is miscalibrated.{_sides(named)}"
        picture = picture_of(text, caption, audits.plot_groups, _shown(named))
        is_telling = bool(with_conclusion(first.groups, "miscalibrated")) and not first.biased
        yield Section(f"For whom are they wrong?{whose}", "", [picture], groups, 2 * is_telling)
    if first.classes:
        text = "Each class's mean forecast and observed rate. Observed: " + in_brief(
            {c.label: c.base_rate for c in first.classes}
        )
        side, last = list(named.items())[-1]
        caption = "A mark away from the end of its bar is a class that gets too much probability, or too little."
        picture = picture_of(text, caption, simple.plot_classes, named)
        lead = f"The table is for {side}." * (len(named) > 1)
        is_telling = bool(with_conclusion(first.classes, "miscalibrated"))
        yield Section(f"Which classes are wrong?{whose}", lead, [picture], class_table(last), 2 * is_telling)


def _of_figures(named: dict[str, Audit]) -> Section:
    *_, last = named.values()
    text = "The Brier score and its three parts. The score: " + in_brief({side: a.brier for side, a in named.items()})
    caption = "The Brier score is the task's uncertainty, less what the model knows, plus its miscalibration."
    means = in_brief({side: audit.mean_forecast for side, audit in named.items()})
    pictures = [
        picture_of(text, caption, audits.plot_decomposition, _shown(named)),
        picture_of(
            f"How many rows have each forecast. The mean: {means}",
            "How many rows have each forecast.",
            audits.plot_scores,
            _shown(named),
        ),
    ]
    return Section("All the figures", "", pictures, [terms.explained(figures(named)), *binning_note(last)])


def _of_costs(named: dict[str, Audit], blocks: list[Block], lead: str = "") -> Section:
    *_, last = named.values()
    if last.decision is None:
        action = "acts" if last.n_classes == 2 else "trusts the top label"
        caption = (
            f"No costs were given, so this is for anyone who {action} once the forecast reaches t. For them a false "
            "alarm costs t, and a miss 1 − t. Lower is better."
        )
        picture = picture_of("The cost of acting at each threshold.", caption, audits.plot_costs, _shown(named))
        return Section("What does it cost?", "", [picture], blocks)
    costs = {side: audit.decision.cost for side, audit in named.items() if audit.decision}
    what = "gain" if max(costs.values()) < 0 else "cost"
    if not last.decision.table:
        return Section(f"What does it {what}?", lead, [], blocks)
    threshold = formatted(last.decision.thresholds[0])
    caption = f"Your {what} per row, for each threshold of acting. The mark is the one for your table, {threshold}."
    sign = -1 if what == "gain" else 1
    amounts = in_brief({side: sign * cost for side, cost in costs.items()})
    text = f"The {what} per row at each threshold. At yours, {threshold}: {amounts}"
    return Section(f"What does it {what}?", lead, [picture_of(text, caption, audits.plot_costs, _shown(named))], blocks)


@sections_of.register
def _audit(result: Audit) -> Iterator[Section]:
    named = {"Forecast": result}
    yield from _of_audits(named, group_table(result))
    yield _of_costs(named, cost_note(result))
    if result.roc is not None:
        pictures = [
            picture_of(
                f"The ROC curve. The area under it is {formatted(result.auc)}.",
                "How many of the yeses each threshold catches, against how many of the noes. Higher is better.",
                audits.plot_roc,
                result,
            ),
            picture_of(
                f"Relative value by threshold. The highest is {formatted(float(max(result.costs.relative_value)))}.",
                "The share that the forecasts win of what perfect ones would. Higher is better.",
                audits.plot_value,
                result,
            ),
        ]
        yield Section("How well do they tell yes from no?", "", pictures)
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
        [picture_of(text, "The calibration error so far, beside the bound on it.", backtests.plot_error, result)],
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
    repaired = None if result.left_alone else result.after
    named = {side: each for side, each in (("Before", result.before), ("After", repaired)) if each}
    if named:
        picture = _reliability(named)
        held_out = " Each repaired row was calibrated by a fit on other rows." * bool(repaired)
        alone = " These are the scores as they were given." * (repaired is None)
        yield Section(COME_TRUE, "", [replace(picture, caption=picture.caption + held_out + alone)], telling=3)
    text = "The probability for each score: " + in_brief(dict(result.curve[::40]))
    caption = "The probability that the calibrator gives for each score."
    pictures = [picture_of(text, caption, simple.plot_map, result.curve)] if result.curve else []
    lead = "Each candidate was judged on rows that it was not fitted on, and lower is better." * bool(result.losses)
    tables: list[Block] = [terms.explained(block) for block in blocks_of(result) if isinstance(block, Grid)]
    yield Section("What was fitted?", lead, pictures, tables)
    if result.before:
        yield from _of_parts({"Scores": result.before}, [], " Before the repair")
    if repaired:
        yield Section("How are they after the repair?", "", [], [repaired.verdict])
        yield from _of_parts({"Repaired": repaired}, [], " After the repair")
    if named:
        yield _of_figures(named)
