"""In what order to work jobs whose priority shows only once they are opened."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from hedgecast.decide.triage.indexes import Terms, falling, opening_rate, plan_of
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Bools, Floats, Ints, aligned, binary_scores, column, refuse
from hedgecast.inputs.labels import Label
from hedgecast.inputs.options import choice, fraction, positive, real, whole
from hedgecast.inputs.sample import Sample, checked
from hedgecast.measure.tally import Tally, running_sums
from hedgecast.results import Shown
from hedgecast.saving import Saveable

STRATEGIES = ("optimal", "published", "preemptive", "non-preemptive")
LONGEST = 1e100


@dataclass(frozen=True, repr=False, eq=False)
class Plan(Shown):
    """`order` lists the rows as they are opened. `set_aside[row]` says to put that job off if it proves low.

    Such a job is finished once `resume_after[row]` jobs have been opened. For any other that is -1.
    """

    order: Ints
    set_aside: Bools
    expected_cost: float
    resume_after: Ints | None = None


@dataclass(frozen=True, eq=False)
class Timeline:
    """For each row, when its job was `opened`, `resumed` (NaN unless it was set aside) and `finished`."""

    opened: Floats
    resumed: Floats
    finished: Floats


@dataclass(frozen=True)
class PairCounts:
    """The pairs of jobs that cost something. Where scores tie, these are means over the tied orders.

    `L`: a low job before a high one, both above the cutoff. `M`: two low jobs above it. `N`: any other low job
    before a high one.
    """

    L: float
    M: float
    N: float


class Triage(Saveable):
    """How to work jobs that each cost `high` or `low` (w₁, w₀) for every unit of time until they are done.

    A job's priority shows after the share `reveal` (θ) of it. Jobs are opened by falling `p`, the chance of being
    high. Above the `cutoff` β, one that proves low is set aside until all above the cutoff are opened.

    `threshold` sets β. `"optimal"` is `θ/(1 − θ)·w₀/(w₁ − w₀)`, the least expected cost for a fixed batch of
    independent jobs with calibrated `p`. `"published"` has w₁ on top (Shen, Vitercik, Wikum 2025). `"preemptive"`
    sets every low job aside, `"non-preemptive"` none, and a number is β itself.

    `plan`, `TriageQueue` and `backtest_queue` also take jobs of different lengths, and then go by Gittins indexes.
    The other methods are exact formulas for one worker, jobs of length 1, and free resuming.
    Costs and regrets are in the unit of `high` and `low`.

    Parameters
    ----------
    reveal : float
        The share of a job's work after which its priority shows.
    high : float
        What a unit of waiting costs for a high job.
    low : float, default 1.0
        The same for a low job.
    threshold : str or float, default "optimal"
        How to set the cutoff.
    resume : float, default 0.0
        The extra work in taking up a job that was set aside, in the unit of the lengths.

    References
    ----------
    - Cho, Henderson and Shmoys 2022, "Scheduling with predictions".
    - Shen, Vitercik and Wikum 2025, "Algorithms with calibrated machine learning predictions".
    - Gittins 1979, "Bandit processes and dynamic allocation indices".

    Examples
    --------
    >>> round(Triage(reveal=0.3, high=5, low=1).expected_cost([0.5, 0.4]), 2)
    7.79
    """

    def __init__(
        self,
        *,
        reveal: float,
        high: float,
        low: float = 1.0,
        threshold: Literal["optimal", "published", "preemptive", "non-preemptive"] | float = "optimal",
        resume: float = 0.0,
    ) -> None:
        self.resume = real(resume, "resume", 0, LONGEST)
        self.reveal = fraction(reveal, "reveal")
        self.high = real(high, "high", 0, 1e100)
        self.low = positive(low, "low")
        if self.high <= self.low:
            raise InputError(f"high must be above low, but they are {high!r} and {low!r}")
        self.threshold = (
            choice(threshold, "threshold", STRATEGIES) if isinstance(threshold, str) else real(threshold, "threshold")
        )

    @property
    def cutoff(self) -> float:
        """β: a job whose `p` is above it is set aside if it proves low."""
        if not isinstance(self.threshold, str):
            return self.threshold
        odds = self.reveal / (1 - self.reveal) / (self.high - self.low)
        return dict(zip(STRATEGIES, (odds * self.low, odds * self.high, -1.0, 1.0), strict=True))[self.threshold]

    @property
    def terms(self) -> Terms:
        """Internal. The numbers that the indexes need. A set-aside job ranks with an unopened one at the cutoff."""
        terms = Terms(self.reveal, self.high, self.low, self.resume, self.low / (1 - self.reveal))
        if self.cutoff >= 1:
            return terms if self.threshold == "optimal" else terms._replace(aside_rate=math.inf)
        return terms._replace(aside_rate=float(opening_rate(terms, self.cutoff)) if self.cutoff >= 0 else 0.0)

    def plan(self, p: ArrayLike, *, lengths: ArrayLike | None = None) -> Plan:
        """The order in which to open the jobs, ties first come first served, and which to set aside.

        Parameters
        ----------
        p : array-like
            The chance that each job is high.
        lengths : array-like, optional
            How long each job takes. By default, 1.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.plan([0.1, 0.9]).order
        array([1, 0])
        """
        chances = binary_scores(p)
        aligned(p=p, lengths=lengths)
        sizes = np.ones(1) if lengths is None else lengths_of(lengths, len(chances))
        above = chances > self.cutoff
        if not self.resume and sizes.min() == sizes.max():
            order = falling(chances)
            cost = self._expected_hindsight(chances[order]) + self._expected_regret(chances[order])
            return Plan(order, above, float(sizes[0] * cost), np.where(above, above.sum(), -1))
        rows, is_second, set_aside, cost = plan_of(self.terms, chances, np.broadcast_to(sizes, len(chances)), above)
        resume_after = np.full(len(chances), -1)
        resume_after[rows[is_second]] = np.cumsum(~is_second)[is_second]
        return Plan(rows[~is_second], set_aside, cost, resume_after)

    def expected_cost(self, p: ArrayLike) -> float:
        """The exact expectation of `cost`, for independent jobs with calibrated `p`.

        Parameters
        ----------
        p : array-like
            The chance that each job is high.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.expected_cost([1, 0])
        7.0
        """
        if self.resume:
            return self.plan(p).expected_cost
        ordered = np.sort(binary_scores(p))[::-1]
        return self._expected_hindsight(ordered) + self._expected_regret(ordered)

    def expected_regret(self, p: ArrayLike) -> float:
        """The exact expectation of `regret`, for independent jobs with calibrated `p`.

        Parameters
        ----------
        p : array-like
            The chance that each job is high.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.expected_regret([1, 0])
        0.0
        """
        self.require_free_resuming()
        return self._expected_regret(np.sort(binary_scores(p))[::-1])

    def timeline(self, y: ArrayLike, p: ArrayLike, *, pos_label: Label | None = None) -> Timeline:
        """What following `plan` does, given which jobs are high.

        Parameters
        ----------
        y : array-like
            Whether each job is high.
        p : array-like
            The chance that each job is high.
        pos_label
            As in `audit`.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.timeline([0, 1], [0.9, 0.8]).finished
        array([2. , 1.5])
        """
        self.require_free_resuming()
        jobs = jobs_of(y, p, pos_label)
        order = falling(jobs.p)
        above = jobs.p[order] > self.cutoff
        put_off = above & (jobs.y[order] == 0)
        # Each job waits for what was worked before it; the set-aside work all falls between the two groups.
        opened = np.arange(len(jobs)) - (1 - self.reveal) * running_sums(put_off)[:-1] * above
        resumed = np.where(put_off, above.sum() - (1 - self.reveal) * np.cumsum(put_off[::-1])[::-1], np.nan)
        columns = np.empty((3, len(jobs)))
        columns[:, order] = opened, resumed, np.where(put_off, resumed + 1 - self.reveal, opened + 1)
        return Timeline(*columns)

    def counts(self, y: ArrayLike, p: ArrayLike, *, pos_label: Label | None = None) -> PairCounts:
        """The pairs L, M and N that make up the regret.

        It takes the arguments of `timeline`.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.counts([0, 1], [0.9, 0.8])
        PairCounts(L=1.0, M=0.0, N=0.0)
        """
        self.require_free_resuming()
        tally = Tally.of(jobs_of(y, p, pos_label))
        lows = tally.weight - tally.positive
        above = tally.score > self.cutoff
        inverted = tally.positive * (np.cumsum(lows[::-1])[::-1] - lows / 2)
        aside = float(lows[above].sum())
        return PairCounts(
            float(inverted[above].sum()), max(aside * (aside - 1) / 2, 0.0), float(inverted[~above].sum())
        )

    def regret(self, y: ArrayLike, p: ArrayLike, *, pos_label: Label | None = None) -> float:
        """The cost beyond doing all high jobs first: `θw₁L + θw₀M + (w₁ − w₀)N`. Row order never changes it.

        It takes the arguments of `timeline`.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.regret([0, 1], [0.9, 0.8])
        2.5
        """
        return self._price(self.counts(y, p, pos_label=pos_label))

    def cost(self, y: ArrayLike, p: ArrayLike, *, pos_label: Label | None = None) -> float:
        """The sum of weight times finishing time, averaged over the orders of tied jobs.

        It takes the arguments of `timeline`.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.cost([0, 1], [0.9, 0.8])
        9.5
        """
        jobs = jobs_of(y, p, pos_label)
        return float(self.hindsight_cost(len(jobs), float(jobs.y.sum()))) + self.regret(jobs.y, jobs.p)

    def sharpness_bound(self, p: ArrayLike, *, jobs: int | None = None) -> float:
        """A bound on the expected regret of `jobs` jobs drawn independently from these calibrated scores.

        It falls as the scores spread out on either side of the cutoff, and is exact where they take one value on
        each. `jobs` is by default the number of scores.

        Parameters
        ----------
        p : array-like
            The chance that each job is high.
        jobs : int, optional
            The length of the queue.

        Examples
        --------
        >>> triage = Triage(reveal=0.5, high=5)
        >>> triage.sharpness_bound([1, 0])
        0.0
        """
        self.require_free_resuming()
        chances = binary_scores(p)
        n = len(chances) if jobs is None else whole(jobs, "jobs", 1)
        above = chances > self.cutoff
        (high_above, low_above), (high_below, low_below) = (
            (float(np.mean(chances * side)), float(np.mean((1 - chances) * side))) for side in (above, ~above)
        )
        k1, k2 = (float(side.mean() ** 2 * chances[side].var()) if side.any() else 0.0 for side in (above, ~above))
        each = PairCounts(low_above * high_above - k1, low_above**2, (2 * low_above + low_below) * high_below - k2)
        return math.comb(n, 2) * self._price(each)

    def require_free_resuming(self) -> None:
        """Internal. Refuse a formula that does not hold."""
        if self.resume:
            raise InputError(
                "this is exact only if resuming is free: with resume=, use `plan` or `triage.backtest_queue`"
            )

    def _price(self, counts: PairCounts) -> float:
        return self.reveal * (self.high * counts.L + self.low * counts.M) + (self.high - self.low) * counts.N

    def hindsight_cost(self, jobs: Any, highs: Any, variance: float = 0.0) -> Any:
        """Internal. The cost of doing the high jobs first, or its mean if their number has this variance."""
        return (self.low * jobs * (jobs + 1) + (self.high - self.low) * (highs * (highs + 1) + variance)) / 2

    def _expected_hindsight(self, p: Floats) -> float:
        return float(self.hindsight_cost(len(p), p.sum(), float(np.sum(p * (1 - p)))))

    def _expected_regret(self, ordered: Floats) -> float:
        gap = self.high - self.low
        delay = np.where(ordered > self.cutoff, self.reveal * (self.low + gap * ordered), gap * ordered)
        return float(np.sum(running_sums(1 - ordered)[:-1] * delay))

    def dump_state(self) -> dict[str, Any]:
        return {}

    def restore_state(self, state: dict[str, Any]) -> None:
        """A strategy learns nothing."""


def jobs_of(y: ArrayLike, p: ArrayLike, pos_label: Label | None) -> Sample:
    """Checked jobs, each of which is high or low."""
    jobs = checked(y, p, pos_label=pos_label)
    if jobs.n_classes > 2:
        raise InputError(f"p has {jobs.n_classes} columns, but a job is high or low")
    return jobs


def lengths_of(lengths: ArrayLike | None, count: int) -> Floats:
    """The checked lengths of some jobs, which by default are all 1."""
    if lengths is None:
        return np.ones(count)
    found = column(lengths, "lengths", 0, LONGEST)
    if found.min() < 1 / LONGEST:
        refuse(found, found < 1 / LONGEST, "lengths", "a job's length must be above 0")
    return found
