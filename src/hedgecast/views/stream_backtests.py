"""The view of a forecaster's backtest."""

import math
from collections.abc import Iterator

from hedgecast import report
from hedgecast.measure.audit import Audit
from hedgecast.measure.findings import Finding
from hedgecast.online.backtesting import StreamBacktest
from hedgecast.views import faults, terms
from hedgecast.views.answers import GAINS, Answer, KeyFigure, Tone, joined
from hedgecast.views.audit_sections import section_of_costs, section_of_figures, sections_of_audits
from hedgecast.views.audit_tables import (
    binning_note,
    figures,
    groups_before_and_after,
    period_table,
)
from hedgecast.views.audits import GIVE_COSTS
from hedgecast.views.blocks import (
    Block,
    formatted,
    percent,
    rounded,
    signed_percent,
)
from hedgecast.views.decisions import side_by_side
from hedgecast.views.faults import changes_over_time, with_conclusion
from hedgecast.views.hiding import hiding_in_words, hiding_table
from hedgecast.views.phrases import assumption, threshold_to_set, too_few
from hedgecast.views.sections import Section, picture_of
from hedgecast.views.status import promise_of
from hedgecast.views.view import Page, View

LIVE = "To run it live, start with `hedgecast ledger init`."
STANDING = {"miscalibrated": "slightly off", "within tolerance": "within tolerance", "cannot tell": "not cleared"}


def both_audits(result: StreamBacktest) -> dict[str, Audit]:
    """A backtest's audits, under the headings of their columns."""
    return {"Before": result.before, "After": result.after}


def both_reviews(result: StreamBacktest) -> list[Block]:
    """What the decision cost before and after, if there is one."""
    if not result.decision:
        return hiding_table(result.hiding)
    return side_by_side({side.title(): review for side, review in result.decision.items()}) + hiding_table(
        result.hiding
    )


def _stream_backtest(result: StreamBacktest) -> list[Block]:
    opening: list[Block] = [figures(both_audits(result)), *binning_note(result.after)]
    tables = period_table(both_audits(result)) + groups_before_and_after(result.before, result.after)
    return opening + tables + both_reviews(result) + promise_of(result.forecaster, result.after)


def _answer(result: StreamBacktest) -> Answer:
    before, after = result.before, result.after
    what = "overall error" if result.measure != "cost" else "gain" if result.loss_before < 0 else "cost"
    tone, label = _conclusion(result)
    mended = [faults.sentence_of(each, before, "The model's own scores") for each in _first_fault(before)]
    left = [faults.sentence_of(each, after, "The corrected forecasts") for each in _first_fault(after)]
    scores = mended or [f"The model's own scores are {STANDING[before.conclusion]}."]
    change = f" ({after.brier / before.brier - 1:+.1%})" if before.brier else ""
    others = [
        *left,
        hiding_in_words(result.hiding) if result.hiding else "",
        f"At the end of the log, {result.forecaster.why_held}." * bool(result.forecaster.setting_needed),
        f"The calibration error went from {formatted(before.calibration_error)} to "
        f"{formatted(after.calibration_error)}, and the Brier score from {formatted(before.brier)} to "
        f"{formatted(after.brier)}{change}.",
        f"The saving in {result.measure} is {result.saving} per row (95% interval).",
        f"There are too few {few} to tell much."
        if result.conclusion == "cannot tell" and (few := too_few(result.units))
        else "",
        assumption(result.units),
    ]
    sentences = [*_gain_in_words(result, what), *scores, "Some fault is left after correcting." * bool(mended and left)]
    step = joined(_next_step(result), _step_for_groups(after), threshold_to_set(after))
    picture = next(map(faults.picture_for, _first_fault(before)), "period" * _moves(before))
    return Answer(tone, label, sentences, _figures(result, what), step, others, picture)


def _first_fault(audit: Audit) -> tuple[Finding, ...]:
    return audit.findings[:1] if audit.conclusion == "miscalibrated" else ()


def _moves(audit: Audit) -> bool:
    return changes_over_time(audit) or (audit.drift is not None and audit.drift.swings)


def _conclusion(result: StreamBacktest) -> tuple[Tone, str]:
    told = GAINS[result.conclusion]
    leaves_doubt = result.conclusion == "no gain that matters" and result.before.conclusion != "within tolerance"
    return "doubt" if leaves_doubt else told.tone, told.label


def _gain_in_words(result: StreamBacktest, what: str) -> list[str]:
    """What correcting does by itself, and then what any exploring adds."""
    exploring = result.hiding.exploring_cost if result.hiding and result.measure == "cost" else 0.0

    def change(saved: float) -> str:
        size = (
            percent(abs(saved / result.loss_before)) if 0 < abs(result.loss_before) < math.inf else rounded(abs(saved))
        )
        return f"{'raised' if (saved > 0) == (what == 'gain') else 'cut'} the {what} by {size}"

    doing = f"Correcting the forecasts live would have {change(result.saving.value + exploring)}"
    if not exploring:
        return [f"{doing}{GAINS[result.conclusion].clause}."]
    return [f"{doing}.", f"Exploring, to see some hidden outcomes, would have {change(-exploring)}."]


def _figures(result: StreamBacktest, what: str) -> list[KeyFigure]:
    saved = result.saving.value
    figures = change_figures(what, result.loss_before, result.loss_before - saved, result.measure)
    if result.measure != "cost":
        gaps = (rounded(100 * each.calibration_error, 2) for each in (result.before, result.after))
        meaning = "How far they are off over the whole log, before and after."
        return [*figures, KeyFigure(" → ".join(gaps) + " points", meaning)]
    rows = result.after.rows

    def total(saving: float, how: str) -> KeyFigure:
        return KeyFigure(f"{rounded(abs(saving) * rows)} {'saved' if saving >= 0 else 'lost'}", how)

    if result.hiding and (exploring := result.hiding.exploring_cost):
        return [
            total(saved, f"Net, over {rows:,} rows, in the units of your costs."),
            total(saved + exploring, "By correcting the forecasts."),
            total(
                -exploring, f"By letting {result.hiding.explored:,} rows through, which guards against unseen faults."
            ),
        ]
    return [total(saved, f"Over {rows:,} rows, in the units of your costs."), *figures]


def change_figures(what: str, before: float, after: float, measure: str = "cost") -> list[KeyFigure]:
    """A loss before and after a repair, as a share and as it is. If `what` it is is a "gain", its sign is turned."""
    sign = -1 if what == "gain" else 1
    name = f"{what} per row" if measure == "cost" else f"{what} ({measure})"
    pair = f"{rounded(sign * before)} → {rounded(sign * after)}"
    figures = [KeyFigure(pair, f"The {name}, with the model's own probabilities and with the corrected ones.")]
    if before and math.isfinite(before) and math.isfinite(after):
        change = sign * (after - before) / abs(before)
        better = f"The change in the {what}. {'Higher' if sign < 0 else 'Lower'} is better."
        figures.insert(0, KeyFigure(signed_percent(change), better))
    return figures


def _worth_of_stream_backtest(result: StreamBacktest) -> str:
    saved = result.saving.value
    if result.measure == "cost" and result.loss_before < 0:
        return (
            f"It takes the decision's gain from {formatted(-result.loss_before)} to "
            f"{formatted(saved - result.loss_before)} per row, which is {formatted(abs(saved) * result.after.rows)} "
            f"{'more' if saved >= 0 else 'less'} in all."
        )
    share = f", or {abs(saved) / result.loss_before:.1%}" if result.loss_before > 0 else ""
    what = (
        "the decision's cost"
        if result.measure == "cost"
        else f"the {result.measure}, an error for which lower is better,"
    )
    more = f"That is {formatted(abs(saved) * result.after.rows)} in all." if result.measure == "cost" else GIVE_COSTS
    return (
        f"It takes {what} from {formatted(result.loss_before)} to {formatted(result.loss_before - saved)} per row. It "
        f"{'saves' if saved >= 0 else 'adds'} {formatted(abs(saved))}{share}. {more}"
    )


def _step_for_groups(after: Audit) -> str:
    """What to do about groups that the repair has left miscalibrated, if there are any."""
    if not with_conclusion(after.groups, "miscalibrated"):
        return ""
    return (
        "Some groups are still miscalibrated afterwards. A small group's own correction is learned slowly, so give "
        "its column as a feature too with `--feature` (`features=`)."
    )


def _next_step(result: StreamBacktest) -> str:
    """It follows from the conclusion, and agrees with the scores' own audit on whether a fixed map would help."""
    before = result.before
    moves = _moves(before)
    by_group = bool(with_conclusion(before.groups, "miscalibrated"))
    if result.conclusion == "better":
        is_fixed = before.biased and before.drift is not None and not moves and not by_group
        return joined("The gap is a fixed one, so `hedgecast fit` should do as well." * is_fixed, LIVE)
    if result.conclusion == "cannot tell":
        if before.conclusion == "miscalibrated":
            return "The scores do need correcting. To see whether this does it, backtest a longer log."
        return "Keep the model's own scores for now, and backtest a longer log."
    if before.conclusion == "within tolerance":
        return "Keep the model's own scores. Correcting them live would only be a guard against future drift."
    if before.biased:
        return "Try one fixed correction, with `hedgecast fit`."
    return "Keep the model's own scores, but do not take this for an all-clear."


def _sections_of_backtest(result: StreamBacktest) -> Iterator[Section]:
    both = both_audits(result)
    yield from sections_of_audits(both, groups_before_and_after(result.before, result.after))
    yield section_of_costs(both, both_reviews(result), terms.REGRET)
    own = result.forecaster
    text = (
        f"The calibration error over time. It ends at {formatted(own.error)}, with a bound of {formatted(own.bound)}."
    )
    yield Section(
        "What is promised?",
        terms.PROMISE,
        [
            picture_of(
                text, "The calibration error so far, beside the bound on it.", report.backtests.plot_error, result
            )
        ],
        promise_of(own, result.after),
    )
    yield section_of_figures(both)


View(
    StreamBacktest,
    _stream_backtest,
    _answer,
    Page(
        "Online recalibration",
        _sections_of_backtest,
        _worth_of_stream_backtest,
        reading=lambda result: terms.VERDICT,
    ),
)
