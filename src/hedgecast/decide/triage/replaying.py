"""A real queue's history under triage, beside the usual ways to work it."""

import math
import warnings
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.backtesting.concluding import Gain, GainConclusion
from hedgecast.backtesting.runner import Backtest, Backtested, Policy
from hedgecast.decide.triage.indexes import Terms, opening_rate
from hedgecast.decide.triage.simulation import finishing_times
from hedgecast.decide.triage.strategy import Triage, jobs_of, lengths_of
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, aligned
from hedgecast.inputs.labels import Label
from hedgecast.inputs.options import choice, real, whole
from hedgecast.inputs.times import SECONDS_IN, look_like_unix_times, moments, refuse_dates_as_numbers
from hedgecast.measure.intervals import Estimate
from hedgecast.saving import require

MOST_WORKERS = 100_000
STRAY_SHARE = 0.05
MANY_JOBS = 50  # With this many, no one pause between arrivals should be most of the history.


@dataclass(frozen=True)
class Waits:
    """The `mean` and the 95th percentile of the time for which jobs had arrived but were not being worked on."""

    mean: float
    p95: float


@dataclass(frozen=True)
class PolicyResult:
    """The `cost` per job, its paired `gap` to that of triage, and the waits of the `high` and the `low` jobs."""

    name: str
    cost: float
    gap: Estimate
    high: Waits
    low: Waits


@dataclass(frozen=True, repr=False)
class QueueReplay(Backtested):
    """The `policies` are triage, sorting by probability, and first come first served.

    `load` is the share of the workers' time that the jobs need. It is None if they all come at once.
    `conclusion` is "better", "no gain that matters" or "cannot tell", for triage against both of the others.
    `settings` are the strategy's, and `max_wait` and `unit` are as they were given. With a `max_wait`,
    `cost_without_max_wait` is what triage would cost per job if no job had to go first.
    """

    rows: int
    workers: int
    load: float | None
    policies: tuple[PolicyResult, ...]
    conclusion: GainConclusion = "cannot tell"
    settings: dict[str, Any] = field(default_factory=dict)
    max_wait: float | None = None
    unit: str | None = None
    cost_without_max_wait: float | None = None

    @property
    def rival(self) -> PolicyResult:
        """The policy that triage is least sure to beat."""
        rivals = self.policies[1:]
        telling = [each for each in rivals if Gain(each.gap, each.cost).conclusion == self.conclusion]
        return min(telling or rivals, key=lambda policy: policy.gap.low)


def backtest_queue(
    y: ArrayLike,
    p: ArrayLike,
    triage: Triage,
    *,
    issued_at: ArrayLike | None = None,
    lengths: ArrayLike | None = None,
    workers: int = 1,
    max_wait: float | None = None,
    unit: Literal["seconds", "minutes", "hours", "days"] | None = None,
    clusters: ArrayLike | None = None,
    sample_weight: ArrayLike | None = None,
    pos_label: Label | None = None,
) -> QueueReplay:
    """Work a history of jobs as a `TriageQueue` would, and in the two usual ways. The workers never rest.

    Parameters
    ----------
    y, p : array-like
        Whether each job proved high, and the chance of that which was known beforehand.
    triage : Triage
    issued_at : array-like, optional
        When each job arrived, in any order. By default they are all there at the start.
    lengths : array-like, optional
        How long each job takes, as known beforehand. By default, 1.
    workers : int, default 1
    max_wait : float, optional
        As in `TriageQueue`. It is for triage alone.
    unit : {"seconds", "minutes", "hours", "days"}, optional
        If the arrivals are dates: the unit of the lengths, and of all other times.
    clusters, pos_label
        As in `audit`.
    sample_weight : array-like, optional
        How much each job's waiting counts in the figures, at any scale. The policies do not see it.

    Examples
    --------
    >>> result = backtest_queue([0, 1], [0.4, 0.3], Triage(reveal=0.3, high=5), lengths=[9, 1])
    >>> [policy.cost for policy in result.policies]
    [7.5, 29.5, 29.5]
    """
    aligned(y=y, issued_at=issued_at, lengths=lengths)
    jobs = jobs_of(y, p, pos_label)
    sizes = lengths_of(lengths, len(jobs))
    arrivals = np.zeros(len(jobs)) if issued_at is None else _arrivals(issued_at, unit, lengths is not None)
    workers = whole(workers, "workers", 1, MOST_WORKERS)
    patience = math.inf if max_wait is None else real(max_wait, "max_wait", 0)

    # Jobs that come together are shuffled, since a file is often sorted by outcome.
    order = np.argsort(arrivals, kind="stable")
    if (np.diff(arrivals[order]) == 0).any():
        order = np.random.default_rng(0).permutation(len(jobs))
        order = order[np.argsort(arrivals[order], kind="stable")]
    arrivals = arrivals - arrivals.min()
    judged = Backtest.of(y, order, sample_weight, clusters, arrivals if arrivals.any() else None)
    columns = arrivals[order], sizes[order], jobs.p[order], jobs.y[order]
    arrivals, sizes, chances, highs = columns
    rates = np.where(highs, triage.high, triage.low)

    def policy(name: str, terms: Terms, ranks: Floats, patience: float = math.inf) -> Policy:
        stays = finishing_times(terms, *columns, ranks, workers, patience) - arrivals
        facts: dict[str, float] = {}
        for kind, own in (("High", highs == 1), ("Low", highs == 0)):
            waits = _waits((stays - sizes)[own], None if judged.weights is None else judged.weights[own])
            facts |= {f"{kind}: mean wait": waits.mean, f"{kind}: 95%": waits.p95}
        return Policy(name, rates * stays, facts)

    never_aside = triage.terms._replace(aside_rate=math.inf)
    ranks = opening_rate(triage.terms, chances) / sizes
    own = policy("triage", triage.terms, ranks, patience)
    rivals = [
        policy("by probability", never_aside, chances),
        policy("first come, first served", never_aside, np.zeros(len(jobs))),
    ]
    standings = judged.standings("Cost per job", [own, *rivals], on_trial=own, rivals=rivals)
    results = tuple(
        PolicyResult(
            each.name,
            judged.mean(played.losses),
            each.gap,
            *(Waits(each.facts[f"{kind}: mean wait"], each.facts[f"{kind}: 95%"]) for kind in ("High", "Low")),
        )
        for each, played in zip(standings.policies, [own, *rivals], strict=True)
    )
    load = float(sizes.sum() / workers / arrivals[-1]) if arrivals[-1] else None
    return QueueReplay(
        len(jobs),
        workers,
        load,
        results,
        standings.conclusion,
        triage.settings(),
        None if max_wait is None else patience,
        unit,
        None if max_wait is None else judged.mean(policy("triage", triage.terms, ranks).losses),
        standings=standings,
    )


def _arrivals(issued_at: ArrayLike, unit: str | None, has_lengths: bool) -> Floats:
    """When the jobs arrived, in the unit of their lengths."""
    arrivals, kind = moments(issued_at, "issued_at")
    if kind == "dates":
        require(unit, "the arrivals are dates, so say which unit the lengths are in: pass unit=, or --unit")
        arrivals = arrivals / SECONDS_IN[choice(str(unit), "unit", tuple(SECONDS_IN))]
        if not has_lengths:
            warnings.warn(f"no lengths were given, so each job is taken to last 1 {str(unit)[:-1]}", stacklevel=3)
    elif look_like_unix_times(arrivals) and unit != "seconds":
        doubt = "the arrivals look like Unix times, but plain numbers are taken to be in the unit of the lengths"
        raise InputError(f"{doubt}: give them as dates or, if the lengths are in seconds, say so with the unit")
    else:
        refuse_dates_as_numbers(arrivals)
    distinct = np.unique(arrivals)
    pauses = np.diff(distinct)
    if len(pauses) >= MANY_JOBS and pauses.max() > pauses.sum() / 2:
        problem = f"one pause between arrivals is {pauses.max() / pauses.sum():.0%} of the history"
        before = np.mean(arrivals <= distinct[pauses.argmax()])
        require(min(before, 1 - before) > STRAY_SHARE, f"{problem}, with hardly a job beyond it: mend a mistyped time")
        warnings.warn(f"{problem}, so the load is far higher on either side of it than on average", stacklevel=3)
    return arrivals


def _waits(waits: Floats, weights: Floats | None) -> Waits:
    if not len(waits) or (weights is not None and not weights.any()):
        return Waits(math.nan, math.nan)
    if weights is None:
        longest = np.quantile(waits, 0.95)
    else:
        order = np.argsort(waits)
        longest = waits[order][np.searchsorted(np.cumsum(weights[order]), 0.95 * weights.sum())]
    return Waits(max(float(np.average(waits, weights=weights)), 0.0), max(float(longest), 0.0))
