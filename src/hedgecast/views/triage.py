"""The wording of the backtests of triage: of a batch of jobs, and of a real queue."""

from collections.abc import Iterator

from hedgecast.decide.triage.backtesting import StrategyResult, TriageBacktest
from hedgecast.decide.triage.replaying import QueueReplay
from hedgecast.views import terms
from hedgecast.views.backtests import NO_GAIN, Remarks, blocks_of_backtest, sections_of_backtest, with_model
from hedgecast.views.blocks import (
    Headline,
    KeyFigure,
    Words,
    counted,
    formatted,
    rounded,
    signed_percent,
)
from hedgecast.views.sections import Section
from hedgecast.views.view import Page, View


def _on_triage_backtest(result: TriageBacktest) -> Remarks:
    return Remarks(f"Strategies, in queues of {result.queue_size:,.0f} from {result.rows:,} rows")


def _on_queue_replay(result: QueueReplay) -> Remarks:
    return Remarks(f"{result.rows:,} jobs", (f"Waits are in {result.unit or 'the unit of the lengths'}.",))


def _worth_of_triage_backtest(result: TriageBacktest) -> str:
    own, *_, blind = result.strategies
    return (
        f"Waiting costs {formatted(own.cost)} per job, against {formatted(blind.cost)} in a random order. That is "
        f"{1 - own.cost / blind.cost:.1%} less."
    )


def _rule_in_words(result: TriageBacktest, strategy: StrategyResult) -> str:
    cutoff = strategy.cutoff
    chosen = result.settings if strategy is result.strategies[0] else result.settings | {"threshold": strategy.name}
    settings = ", ".join(f"{name}={chosen[name]!r}" for name in ("reveal", "high", "low", "threshold"))
    which = "any job" if cutoff < 0 else f"a job whose probability was above {formatted(cutoff)}"
    that_likely = "that likely " * (cutoff >= 0)
    then = f"If {which} proves to be of low priority, set it aside until every job {that_likely}is open."
    if cutoff >= 1:
        then = "Finish each."
    elif cutoff >= 0:
        then += " Finish any other job once it is open."
    return with_model(
        result, f"Open the jobs by falling probability of high priority. {then} `Triage({settings})` does that."
    )


def _words_for_triage_backtest(result: TriageBacktest) -> Words:
    own, *others, blind = result.strategies
    verdict = with_model(
        result,
        f"With a cutoff of {formatted(own.cutoff)} the regret is {formatted(own.regret.value)} per job, against "
        f"{formatted(blind.regret.value)} for taking jobs in a random order.",
    )
    if result.conclusion != "better":
        verdict += f" {NO_GAIN[result.conclusion]}."
    rival = min(others, key=lambda strategy: strategy.regret.value)
    if rival.gap.high >= 0:
        return Words(
            f"{verdict} No other strategy is better by more than noise."
            if rival.gap.low <= 0
            else f"{verdict} Every other strategy does worse.",
            f"{_rule_in_words(result, own)} `--out` writes the plan.",
        )
    verdict += f" The {rival.name} strategy is better, at {formatted(rival.regret.value)}."
    if own.name == "optimal":
        check = "The optimal cutoff needs calibrated probabilities: check them with `hedgecast audit`."
        return Words(verdict, f"{check} Until then, use the {rival.name} strategy. {_rule_in_words(result, rival)}")
    return Words(
        verdict,
        f"Switch to the {rival.name} threshold, a cutoff of {formatted(rival.cutoff)}: `--threshold {rival.name}`.",
    )


def _headline_of_triage_backtest(result: TriageBacktest) -> Headline:
    own, *others, blind = result.strategies
    rival = min(others, key=lambda strategy: strategy.regret.value)
    figures = _cost_figures(own.cost, blind.cost, "in a random order")
    triage = "Triage, which opens the likeliest high-priority jobs first,"
    if rival.gap.high < 0:
        figures.append(KeyFigure(rounded(rival.cost), f"The same with the {rival.name} strategy."))
        sentence = f"The {rival.name} strategy costs less in waiting than the one that was asked for."
        return Headline("doubt", "Another does better", with_model(result, sentence), figures)
    if result.conclusion == "better" and not _order_helps(result):
        sentence = "Setting low jobs aside costs less in waiting, but ordering by this probability shows no gain."
        return Headline("doubt", "The model may add nothing", with_model(result, sentence), figures)
    if result.conclusion == "better":
        sentence = f"{triage} costs clearly less in waiting than a random order."
        return Headline("good", "It helps", with_model(result, sentence), figures)
    if result.conclusion == "cannot tell":
        sentence = "This history cannot tell whether triage beats a random order."
        return Headline("doubt", "Cannot tell", with_model(result, sentence), figures)
    return Headline(
        "plain", "No gain", with_model(result, f"{triage} gains nothing that matters on a random order."), figures
    )


def _order_helps(result: TriageBacktest) -> bool:
    """Whether going by the probability beats a random order when neither sets a job aside."""
    *strategies, blind = result.strategies
    return any(each.cutoff >= 1 and each.regret.high < blind.regret.value for each in strategies)


def _cost_figures(own: float, other: float, how: str) -> list[KeyFigure]:
    change = own / other - 1 if other else 0.0
    return [
        KeyFigure(
            signed_percent(change),
            f"The change in the cost of waiting, against working {how}.",
        ),
        KeyFigure(f"{rounded(other)} → {rounded(own)}", f"The cost of waiting per job, working {how} and with triage."),
    ]


# ---- A real queue


def _words_for_queue_replay(result: QueueReplay) -> Words:
    own, *others = result.policies
    sentences = [f"Triage costs {formatted(own.cost)} per job."]
    for other in others:
        change = own.cost / other.cost - 1
        doubt = ", which could be noise" * (other.gap.low <= 0 <= other.gap.high)
        sentences.append(
            f"That is {abs(change):.1%} {'more' if change > 0 else 'less'} than working {other.name}{doubt}."
        )
    if result.load is not None:
        sentences.append(f"The jobs need {result.load:.0%} of the workers' time.")
    step = {
        "better": _queue_in_words(result),
        "cannot tell": f"This history cannot tell triage from working {result.rival.name}: backtest a longer one.",
        "no gain that matters": f"Working {result.rival.name} does as well here, and is simpler.",
    }[result.conclusion]
    if _is_overloaded(result):
        sentences.append("So the queue grows without end, and no order can mend that: add workers.")
        step = f"Add workers: it takes at least {int(result.workers * (result.load or 0)) + 1:,} to keep up. {step}"
    return Words(" ".join(sentences), step)


def _is_overloaded(result: QueueReplay) -> bool:
    return result.load is not None and result.load >= 1


def _queue_in_words(result: QueueReplay) -> str:
    settings = ", ".join(f"{name}={value!r}" for name, value in result.settings.items())
    patience = ""
    oldest = ""
    if result.max_wait is not None:
        patience = f", max_wait={result.max_wait!r}"
        oldest = (
            f" One that has waited {rounded(result.max_wait)}{f' {result.unit}' if result.unit else ''} goes first."
        )
    return (
        "Open first the jobs that are both short and likely to be of high priority: probability alone is not enough. "
        f"If one proves low, set it aside when a more pressing one is waiting.{oldest} "
        f"`TriageQueue(Triage({settings}){patience})` does that."
    )


def _worth_of_queue_replay(result: QueueReplay) -> str:
    own, *others = result.policies
    savings = [
        f"{rounded(abs(other.cost - own.cost) * result.rows)} {'less' if own.cost <= other.cost else 'more'} than "
        f"working {other.name}"
        for other in others
    ]
    return (
        f"With {counted(result.workers, 'worker')}, waiting costs {rounded(own.cost * result.rows)} over all the "
        f"{result.rows:,} jobs, which is {', and '.join(savings)}."
    )


def _headline_of_queue_replay(result: QueueReplay) -> Headline:
    own, *others = result.policies
    best = min(others, key=lambda policy: policy.cost) if result.conclusion == "better" else result.rival
    figures = _cost_figures(own.cost, best.cost, best.name)
    if own.high.mean >= 0:
        unit = "" if result.unit else ", in the unit of the lengths"
        waits = f"{rounded(best.high.mean)} → {rounded(own.high.mean)} {result.unit or ''}".strip()
        figures.append(KeyFigure(waits, f"A high-priority job's mean wait{unit}, working {best.name} and with triage."))
    if _is_overloaded(result):
        sentence = f"The jobs need {result.load:.0%} of the workers' time, so the queue grows without end in any order."
        return Headline("alarm", "Overloaded", sentence, figures)
    if result.conclusion == "better":
        sentence = "Triage costs clearly less in waiting than working by probability, or first come, first served."
        return Headline("good", "It helps", sentence, figures)
    if result.conclusion == "cannot tell":
        sentence = f"This history cannot tell whether triage does better than working {result.rival.name}."
        return Headline("doubt", "Cannot tell", sentence, figures)
    return Headline("plain", "No gain", f"Triage gains nothing that matters on working {result.rival.name}.", figures)


def _remarks(result: TriageBacktest) -> Remarks:
    return _on_triage_backtest(result)._replace(models=result.models)


def _sections(result: TriageBacktest) -> Iterator[Section]:
    costs = {each.name: each.cost for each in result.strategies}
    return sections_of_backtest(result, _remarks(result), terms.STRATEGIES, "Cost of waiting, per job", costs)


def _sections_of_queue(result: QueueReplay) -> Iterator[Section]:
    costs = {each.name: each.cost for each in result.policies}
    return sections_of_backtest(result, _on_queue_replay(result), terms.WAITS, "Cost of waiting, per job", costs)


View(
    TriageBacktest,
    lambda result: blocks_of_backtest(result, _remarks(result)),
    _words_for_triage_backtest,
    Page("Triage", _headline_of_triage_backtest, _sections, _worth_of_triage_backtest),
)
View(
    QueueReplay,
    lambda result: blocks_of_backtest(result, _on_queue_replay(result)),
    _words_for_queue_replay,
    Page("A queue, replayed", _headline_of_queue_replay, _sections_of_queue, _worth_of_queue_replay),
)
