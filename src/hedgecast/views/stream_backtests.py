"""The view of a forecaster's backtest."""

import math
from collections.abc import Iterator

from hedgecast import report
from hedgecast.measure.audit import Audit
from hedgecast.measure.intervals import Estimate
from hedgecast.online.backtesting import StreamBacktest
from hedgecast.views import terms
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
    Headline,
    KeyFigure,
    Tone,
    Words,
    formatted,
    percent,
    rounded,
    signed_percent,
)
from hedgecast.views.decisions import side_by_side
from hedgecast.views.hiding import hiding_in_words, hiding_table
from hedgecast.views.sections import Section, picture_of
from hedgecast.views.status import promise_of
from hedgecast.views.verdict import (
    assumption,
    changes_over_time,
    threshold_to_set,
    too_few,
    with_conclusion,
)
from hedgecast.views.view import Page, View

LIVE = "To run it live, start with `hedgecast ledger init`."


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
    opening: list[Block] = [
        f"{result.verdict} {result.next_step}",
        figures(both_audits(result)),
        *binning_note(result.after),
    ]
    tables = period_table(both_audits(result)) + groups_before_and_after(result.before, result.after)
    return opening + tables + both_reviews(result) + promise_of(result.forecaster, result.after)


def _headline_of_stream_backtest(result: StreamBacktest) -> Headline:
    saved = result.saving.value
    what = "overall error" if result.measure != "cost" else "gain" if result.loss_before < 0 else "cost"
    figures = change_figures(what, result.loss_before, result.loss_before - saved, result.measure)
    if result.measure == "cost":
        total = (
            f"{'Saved' if saved >= 0 else 'Lost'} in all, over {result.after.rows:,} rows, in the units of your costs."
        )
        figures.append(KeyFigure(rounded(abs(saved) * result.after.rows), total))
    else:
        gaps = (rounded(100 * each.calibration_error, 2) for each in (result.before, result.after))
        figures.append(KeyFigure(" → ".join(gaps) + " points", "How far they are off on average, before and after."))
    doing = "Correcting the forecasts as outcomes come in"
    if result.conclusion == "better":
        size = percent(saved / abs(result.loss_before)) if result.loss_before else rounded(saved)
        left = ", though they are still not fully calibrated" * (result.after.conclusion == "miscalibrated")
        sentence = f"{doing} would have {'raised' if what == 'gain' else 'cut'} the {what} by {size}{left}."
        return Headline("good", "It helps", sentence, figures)
    scores = {
        "miscalibrated": "but the model's own probabilities are off",
        "within tolerance": "and the model's own probabilities are within tolerance",
        "cannot tell": "and the model's own probabilities are not cleared",
    }[result.before.conclusion]
    if result.conclusion == "cannot tell":
        sentence = f"This log cannot tell whether {doing.lower()} would help, {scores}."
        return Headline("doubt", "Cannot tell", sentence, figures)
    tone: Tone = "plain" if result.before.conclusion == "within tolerance" else "doubt"
    brings = "would have made things worse" if result.saving.high < 0 else "would have gained nothing that matters"
    return Headline(tone, "No gain", f"{doing} {brings}, {scores}.", figures)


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


def _words_for_stream_backtest(result: StreamBacktest) -> Words:
    before = result.before
    after = result.after
    change = f" ({after.brier / before.brier - 1:+.1%})" if before.brier else ""
    measured = (
        f"Recalibrating as the outcomes came in took the measured calibration error from "
        f"{formatted(before.calibration_error)} to {formatted(after.calibration_error)}, and the Brier score from "
        f"{formatted(before.brier)} to {formatted(after.brier)}{change}."
    )
    saved = result.saving
    what = "the decision's cost" if result.measure == "cost" else f"the {result.measure}"
    size = saved if saved.value >= 0 else Estimate(-saved.value, -saved.high, -saved.low)
    share = f", or {size.value / result.loss_before:.1%}," if result.loss_before > 0 else ""
    how = "It saved {} of {}" if saved.value >= 0 else "It added {} to {}"
    sentences = [measured, how.format(f"{size} per row{share}", what) + " (95% interval).", assumption(result.units)]
    if result.hiding:
        sentences.append(hiding_in_words(result.hiding))
    if few := too_few(result.units):
        sentences.append(f"There are too few {few} to tell much.")
    if result.forecaster.setting_needed:
        sentences.append(f"At the end of the log, {result.forecaster.why_held}.")
    steps = [_next_step(result), _step_for_groups(result.after), threshold_to_set(result.after)]
    return Words(" ".join(sentences), " ".join(filter(None, steps)))


def _step_for_groups(after: Audit) -> str:
    """What to do about groups that the repair has left miscalibrated, if there are any."""
    if not with_conclusion(after.groups, "miscalibrated"):
        return ""
    return (
        "Some groups are still miscalibrated afterwards. A small group's own correction is learned slowly, so give "
        "its column as a feature too (`--feature`, `features=`)."
    )


def _next_step(result: StreamBacktest) -> str:
    """It follows from the conclusion, and agrees with the scores' own audit on whether a fixed map would help."""
    before = result.before
    moves = changes_over_time(before) or (before.drift is not None and before.drift.swings)
    by_group = bool(with_conclusion(before.groups, "miscalibrated"))
    if result.conclusion == "better":
        if before.biased and before.drift is not None and not moves and not by_group:
            return f"It helps on this log. The gap is a fixed one, so `hedgecast fit` should do as well. {LIVE}"
        if moves and not before.biased:
            return f"It helps on this log, by following changes that a fixed correction would miss. {LIVE}"
        return f"It helps on this log. {LIVE}"

    if result.conclusion == "cannot tell":
        found = "This log cannot tell whether it helps, so backtest a longer one."
    elif result.saving.high < 0:
        found = "It brings no gain that matters on this log, and costs more than it gains."
    else:
        found = "It brings no gain that matters on this log."
    if before.conclusion == "within tolerance":
        return f"{found} The scores are within tolerance, so its worth would be as a guard against future drift."
    if before.conclusion == "cannot tell":
        return f"{found} That does not clear the scores, of which the audit cannot tell."
    return f"{found} The scores are miscalibrated all the same" + (": try `hedgecast fit`." if before.biased else ".")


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
    _words_for_stream_backtest,
    Page(
        "Online recalibration",
        _headline_of_stream_backtest,
        _sections_of_backtest,
        _worth_of_stream_backtest,
        reading=lambda result: terms.VERDICT,
        scores=lambda result: result.before.verdict,
    ),
)
