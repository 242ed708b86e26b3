"""The wording of a decision's rule, and of what it saves."""

from collections.abc import Iterator

from hedgecast import report
from hedgecast.decide.advice import Advice, Alternative
from hedgecast.views import terms
from hedgecast.views.answers import GAINS, Answer, KeyFigure, Tone, joined
from hedgecast.views.blocks import (
    MOST_ROWS,
    Block,
    Grid,
    percent,
    quoted,
    rounded,
)
from hedgecast.views.decisions import capacity_notes
from hedgecast.views.rules import rule_in_words
from hedgecast.views.sections import Section, in_brief, picture_of
from hedgecast.views.view import Page, View, blocks_of

CHECK = "check the probabilities with `hedgecast audit`"
ROUNDING = 1e-9  # An action that is free costs this share of a saving, or less, in the sums.


def sign_of(result: Advice) -> int:
    """It is -1 where the rule gains, so that a gain is not shown as a cost below 0."""
    return -1 if result.cost < 0 else 1


def measure_of(result: Advice) -> str:
    """What `sign_of` turns a cost into."""
    return "expected " * (result.review is None) + ("gain" if result.cost < 0 else "cost")


def _advice(result: Advice) -> list[Block]:
    sign = sign_of(result)
    rows = [
        [f"Always {each.action}", sign * each.cost, sign * each.cost * result.rows, each.saving]
        for each in result.alternatives[:MOST_ROWS]
    ]
    header = ["", f"{measure_of(result).capitalize()} per row", "In all", "The rule does better by"]
    return [Grid("", header, [["The rule", sign * result.cost, sign * result.cost * result.rows, None], *rows])]


def _tables(result: Advice) -> list[Block]:
    return _advice(result) + (blocks_of(result.review) if result.review else [])


def _answer(result: Advice) -> Answer:
    rows = f"{rounded(result.rows)} rows" + ", by weight" * result.is_weighted
    total = rounded(abs(result.cost) * result.rows)
    figures = [KeyFigure(total, f"The rule's total {measure_of(result)}, over {rows}.")]
    sentences = [f"The rule's {measure_of(result)} is {total} over {rows}."]
    for best in result.alternatives[:1]:
        if result.idle and result.idle is not best:
            figures.append(_saving_figure(result, result.idle, "doing nothing"))
        what = "the best single action" + ", which is to do nothing" * (result.idle is best)
        figures.append(_saving_figure(result, best, what))
        sentences.append(_against(result, best))
    if result.cost_without_limit is not None:
        lost = (result.cost - result.cost_without_limit) * result.rows
        sentences.append(
            f"With no capacity limit, it would do {rounded(abs(lost))} {'better' if lost >= 0 else 'worse'}."
        )
    others = [_shares(result), *capacity_notes(result.review.capacity_worth if result.review else {})]
    if result.review is None:
        sentences.append("There are no outcomes, so that holds only if the probabilities are right.")
        step = f"{rule_in_words(result)}. `--out` writes each row's action. Once outcomes have come, {CHECK}."
        return Answer("doubt", "Not yet tested", sentences, figures, step, others)
    others.append(
        "The figures are measured on the outcomes. Their 95% intervals take the rows as independent, so they are too "
        "narrow if events repeat or share shocks."
    )
    return Answer(*_conclusion(result), sentences, figures, _next_step(result), others)


def _against(result: Advice, best: Alternative) -> str:
    saved = best.saving.value
    doubt = "" if result.review is None or _loses(result) else GAINS[result.conclusion].clause
    how = "better" if saved >= 0 else "worse"
    return f"That is {rounded(abs(saved) * result.rows)} {how} than always choosing {quoted([best.action])[0]}{doubt}."


def _conclusion(result: Advice) -> tuple[Tone, str]:
    if not result.alternatives:
        return "plain", "The rule"
    if _loses(result):
        return "alarm", "It does worse"
    told = GAINS[result.conclusion]
    has_a_better_swap = result.conclusion == "better" and result.review and result.review.best_swap
    return "doubt" if has_a_better_swap else told.tone, told.label


def _next_step(result: Advice) -> str:
    if _loses(result):
        return f"Choose {quoted([result.alternatives[0].action])[0]} for every row for now, and {CHECK}."
    check = f"To see if a repair would pay, {CHECK}."
    if result.review and (swap := result.review.best_swap):
        better, played = quoted([swap.better, swap.played])
        check = f"But {better} would have done better where it chose {played}, so first {CHECK}."
    return joined(f"{rule_in_words(result)}.", "`--out` writes each row's action.", check)


def _loses(result: Advice) -> bool:
    return bool(result.review and result.alternatives and result.alternatives[0].saving.high < 0)


def _shares(result: Advice) -> str:
    shares = sorted(result.shares.items(), key=lambda pair: -pair[1])[:4]
    names = quoted([action for action, _ in shares], result.shares)
    taken = ", ".join(f"{name} for {percent(share)}" for name, (_, share) in zip(names, shares, strict=True) if share)
    return f"Per row, its {measure_of(result)} is {rounded(abs(result.cost))}. Of the rows, it chooses {taken}."


def _saving_figure(result: Advice, other: Alternative, what: str) -> KeyFigure:
    saved = other.saving.value
    share = f" ({percent(abs(saved / other.cost))})" if abs(other.cost) > ROUNDING * abs(saved) else ""
    how = "Lost" if saved < 0 else "Gained" if result.cost < 0 else "Saved"
    return KeyFigure(
        rounded(abs(saved) * result.rows) + share, f"{how} against {what} ({quoted([other.action])[0]} for every row)."
    )


def _sections_of_advice(result: Advice) -> Iterator[Section]:
    sign = sign_of(result)
    what = f"{measure_of(result).capitalize()} per row"
    amounts = {"The rule": sign * result.cost} | {
        f"Always {each.action}": sign * each.cost for each in result.alternatives
    }
    caption = f"The rule, beside taking one action for every row. {'Longer' if sign < 0 else 'Shorter'} is better."
    picture = picture_of(f"{what}: {in_brief(amounts)}", caption, report.simple.plot_amounts, amounts, what)
    yield Section("What would one action for all the rows do?", "", [picture], _advice(result))
    if result.review:
        lead = "" if result.capacity else terms.REGRET
        yield Section("Would another rule have done better?", lead, [], blocks_of(result.review))


View(Advice, _tables, _answer, Page("A decision", _sections_of_advice))
