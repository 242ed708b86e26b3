"""The wording of a decision's rule, and of what it saves."""

from collections.abc import Iterator

from hedgecast import report
from hedgecast.decide.advice import Advice, Alternative
from hedgecast.views import terms
from hedgecast.views.blocks import (
    MOST_ROWS,
    Block,
    Grid,
    Headline,
    KeyFigure,
    Words,
    percent,
    quoted,
    rounded,
)
from hedgecast.views.decisions import capacity_notes
from hedgecast.views.sections import Section, in_brief, picture_of
from hedgecast.views.view import Page, View, blocks_of

CHECK = "check the probabilities with `hedgecast audit`"


def sign_of(result: Advice) -> int:
    """It is -1 where the rule gains, so that a gain is not shown as a cost below 0."""
    return -1 if result.cost < 0 else 1


def measure_of(result: Advice) -> str:
    """What `sign_of` turns a cost into."""
    return "expected " * (result.review is None) + ("gain" if result.cost < 0 else "cost")


def rule_in_words(result: Advice) -> str:
    """When to take each action."""
    decision = result.decision
    if result.capacity:
        limits = (
            f"{name} to at most {most:,} rows"
            for name, most in zip(quoted([*result.capacity]), result.capacity.values(), strict=True)
        )
        each = f" each {result.period}" if result.period else ""
        free = quoted([action for action in decision.actions if action not in result.capacity])
        others = f", and the rest the best of {' and '.join(free)} for their probability" * (len(free) > 1)
        return f"Give {', and '.join(limits)}{each}, those on which it is expected to save most{others}"
    if decision.columns:
        return f"Take the action that is expected to do best for the row's own {' and '.join(quoted(decision.columns))}"
    if decision.n_classes > 2:
        return "Take the action that is expected to do best under the row's probabilities"
    first, *rest = quoted(decision.ladder)
    if not rest:
        return f"Always choose {first}, since it is best at every probability"
    steps = [
        f"{name} from a probability of {rounded(100 * t)}%"
        for name, t in zip(rest, decision.thresholds.tolist(), strict=True)
    ]
    return f"Choose {', then '.join(steps)}, and {first} below that"


def _advice(result: Advice) -> list[Block]:
    sign = sign_of(result)
    rows = [
        [f"Always {each.action}", sign * each.cost, sign * each.cost * result.rows, each.saving]
        for each in result.alternatives[:MOST_ROWS]
    ]
    header = ["", f"{measure_of(result).capitalize()} per row", "In all", "The rule does better by"]
    return [Grid("", header, [["The rule", sign * result.cost, sign * result.cost * result.rows, None], *rows])]


def _words_for_advice(result: Advice) -> Words:
    rule = f"{rule_in_words(result)}. `--out` writes each row's action."
    if result.review and result.capacity:
        rule = " ".join([rule, *capacity_notes(result.review.capacity_worth)])
    if result.review is None:
        verdict = "There are no outcomes, so each figure is what to expect if the probabilities are right."
        return Words(verdict, f"{rule} Once outcomes have come, give `--outcome`, and {CHECK}.")
    verdict = (
        "The figures are measured on the outcomes. Their 95% intervals take the rows as independent, so they are too "
        "narrow if events repeat or share shocks."
    )
    if _loses(result):
        (name,) = quoted([result.alternatives[0].action])
        return Words(verdict, f"Choose {name} for every row for now, and {CHECK}.")
    if swap := result.review.best_swap:
        better, played = quoted([swap.better, swap.played])
        return Words(verdict, f"{rule} But {better} would have done better where it chose {played}, so first {CHECK}.")
    return Words(verdict, f"{rule} This takes the probabilities as they are. To see if a repair would pay, {CHECK}.")


def _loses(result: Advice) -> bool:
    return bool(result.review and result.alternatives and result.alternatives[0].saving.high < 0)


def _worth_of_advice(result: Advice) -> str:
    shares = sorted(result.shares.items(), key=lambda pair: -pair[1])[:4]
    names = quoted([action for action, _ in shares], result.shares)
    taken = ", ".join(f"{name} for {percent(share)}" for name, (_, share) in zip(names, shares, strict=True) if share)
    return f"The rule's {measure_of(result)} is {rounded(abs(result.cost))} per row. Of the rows, it chooses {taken}."


def _headline_of_advice(result: Advice) -> Headline:
    total = f"The total {measure_of(result)}, over {rounded(result.rows)} rows."
    figures = [KeyFigure(rounded(abs(result.cost) * result.rows), total)]
    if not result.alternatives:
        return Headline("plain", "The rule", f"{rule_in_words(result)}.", figures)
    best = result.alternatives[0]
    if result.idle and result.idle is not best:
        figures.append(_saving_figure(result, result.idle, "doing nothing"))
    figures.append(
        _saving_figure(result, best, "the best single action" + ", which is to do nothing" * (result.idle is best))
    )
    always = f"always choosing {quoted([best.action])[0]}"
    if result.review is None:
        return Headline("doubt", "Not yet tested", f"{rule_in_words(result)}, if the probabilities are right.", figures)
    if _loses(result):
        return Headline("alarm", "It does worse", f"Acting on these probabilities did worse than {always}.", figures)
    if result.conclusion == "better":
        which = "any one action that has no limit" if result.capacity else "any one action"
        sentence = f"{rule_in_words(result)}: that did better than giving all the rows {which}."
        return Headline("doubt" if result.review.best_swap else "good", "It helps", sentence, figures)
    if result.conclusion == "cannot tell":
        sentence = f"This log cannot tell whether acting on these probabilities does better than {always}."
        return Headline("doubt", "Cannot tell", sentence, figures)
    return Headline(
        "plain", "No gain", f"Acting on these probabilities gained nothing that matters on {always}.", figures
    )


def _saving_figure(result: Advice, other: Alternative, what: str) -> KeyFigure:
    saved = other.saving.value
    share = f" ({percent(abs(saved / other.cost))})" if other.cost else ""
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
    yield Section("What would one action for all the rows do?", "", [picture], blocks_of(result))
    if result.review:
        lead = "" if result.capacity else terms.REGRET
        yield Section("Would another rule have done better?", lead, [], blocks_of(result.review))


View(Advice, _advice, _words_for_advice, Page("A decision", _headline_of_advice, _sections_of_advice, _worth_of_advice))
