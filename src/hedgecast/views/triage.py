"""The wording of the backtests of triage: of a batch of jobs, and of a real queue."""

from collections.abc import Iterator

from hedgecast.decide.triage.backtesting import StrategyResult, TriageBacktest
from hedgecast.decide.triage.replaying import QueueReplay
from hedgecast.measure.conclusions import COST_SHARE
from hedgecast.views import terms
from hedgecast.views.answers import GAINS, Answer, KeyFigure, Told
from hedgecast.views.backtests import Remarks, sections_of_backtest, tables_of_backtest, with_model
from hedgecast.views.blocks import (
    counted,
    formatted,
    percent,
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


def _answer_for_backtest(result: TriageBacktest) -> Answer:
    own, *others, blind = result.strategies
    rival = min(others, key=lambda strategy: strategy.regret.value)
    figures = _cost_figures(own.cost, blind.cost, "in a random order")
    money = with_model(result, f"Triage {_against(own.cost, blind.cost, 'in a random order')}.")
    method = [
        f"With a cutoff of {formatted(own.cutoff)} the regret is {formatted(own.regret.value)} per job, against "
        f"{formatted(blind.regret.value)} in a random order. Regret is the cost beyond that with hindsight."
    ]
    if rival.gap.high < 0:
        figures.append(KeyFigure(rounded(rival.cost), f"The same with the {rival.name} strategy."))
        step = f"Switch to the {rival.name} threshold, with `--threshold {rival.name}`."
        if own.name == "optimal":
            step = "The optimal cutoff needs calibrated probabilities: check them with `hedgecast audit`. Until then:"
        sentences = [money, f"The {rival.name} strategy is better still, at {rounded(rival.cost)} per job."]
        return Answer(
            "doubt", "Another does better", sentences, figures, f"{step} {_rule_in_words(result, rival)}", method
        )
    told = GAINS[result.conclusion]
    if result.conclusion == "better" and not _order_helps(result):
        told = Told("doubt", "The model may add nothing", "is from setting low jobs aside: the order shows no gain")
    rivals = (
        "Every other strategy does worse." if rival.gap.low > 0 else "No other strategy is better by more than noise."
    )
    step = f"{_rule_in_words(result, own)} `--out` writes the plan."
    if not _order_helps(result):
        step = f"First check the probabilities with `hedgecast audit`, in case they are reversed. {step}"
    return Answer(told.tone, told.label, [money, told.sentence], figures, step, [rivals, *method])


def _against(own: float, other: float, how: str) -> str:
    change = own / other - 1 if other else 0.0
    return f"costs {percent(abs(change))} {'more' if change > 0 else 'less'} in waiting than working {how}"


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


def _answer_for_queue(result: QueueReplay) -> Answer:
    own, *others = result.policies
    best = min(others, key=lambda policy: policy.cost) if result.conclusion == "better" else result.rival
    figures = _cost_figures(own.cost, best.cost, best.name)
    if own.high.mean >= 0:
        unit = "" if result.unit else ", in the unit of the lengths"
        waits = f"{rounded(best.high.mean)} → {rounded(own.high.mean)} {result.unit or ''}".strip()
        figures.append(KeyFigure(waits, f"A high-priority job's mean wait{unit}, working {best.name} and with triage."))
    told = Told("alarm", "It does worse") if best.gap.high < 0 else GAINS[result.conclusion]
    sentences = [f"Triage {_against(own.cost, best.cost, best.name)}.", told.sentence]
    step = {
        "better": _queue_in_words(result),
        "cannot tell": f"Keep working {best.name} for now, and backtest a longer history.",
        "no gain that matters": f"Work {best.name}, which is simpler.",
    }[result.conclusion]
    freed = result.cost_without_max_wait
    if result.conclusion != "better" and freed is not None and freed < (1 - COST_SHARE) * min(best.cost, own.cost):
        sentences.append(
            f"The cause is the limit on waiting: without it, triage {_against(freed, best.cost, best.name)}."
        )
        step = f"Raise or drop `--max-wait` (`max_wait=`) if you can. Otherwise work {best.name}."
    load = "" if result.load is None else f"The jobs need {result.load:.0%} of the workers' time."
    lines = [f"It {_against(own.cost, other.cost, other.name)}." for other in others if other is not best]
    if _is_overloaded(result):
        sentences.insert(0, f"{load} So the queue grows without end, in any order.")
        figures.insert(0, KeyFigure(f"{result.load:.0%}", "The share of the workers' time that the jobs need."))
        step = f"Add workers: it takes at least {int(result.workers * (result.load or 0)) + 1:,} to keep up. {step}"
        return Answer("alarm", "Overloaded", sentences, figures[:3], step, lines)
    return Answer(told.tone, told.label, sentences, figures, step, [*lines, load])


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
    low, high, reveal = (result.settings[name] for name in ("low", "high", "reveal"))
    return (
        f"Open first the job with the highest score over its length. With p its probability, its score is the larger "
        f"of {low:g} + {high - low:g}p and {high:g}p / ({reveal:g} + {1 - reveal:g}p). "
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
    lambda result: tables_of_backtest(result, _remarks(result)),
    _answer_for_backtest,
    Page("Triage", _sections, _worth_of_triage_backtest),
)
View(
    QueueReplay,
    lambda result: tables_of_backtest(result, _on_queue_replay(result)),
    _answer_for_queue,
    Page("A queue, replayed", _sections_of_queue, _worth_of_queue_replay),
)
