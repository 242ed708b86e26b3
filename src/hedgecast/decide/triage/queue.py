"""Triage for an application, one job at a time."""

import math
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from hedgecast.decide.triage import indexes
from hedgecast.decide.triage.jobs import Job, Load, Ranking
from hedgecast.decide.triage.strategy import LONGEST, Triage
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import plain
from hedgecast.inputs.options import choice, real
from hedgecast.inputs.times import Age, Moment, age
from hedgecast.saving import Saveable, require
from hedgecast.stream.clock import Clock

STAGES = ("waiting", "aside", "opened", "finishing")


@dataclass(frozen=True)
class Task:
    """The `job` to work on now. If `resumed`, it was set aside and is now to be finished; otherwise open it."""

    job: str | int
    p: float
    resumed: bool


class TriageQueue(Saveable):
    """A live queue under a `Triage` strategy, for any number of workers. Jobs may arrive at any time.

    Optimality is proven only for a fixed batch, one worker and free resuming. One queue serves one thread at a time.
    `save` keeps all of it, with the jobs that are out. Where `max_wait` or `lease` is set, pass `at=` in every call or
    in none, since times of different kinds cannot be compared.

    Parameters
    ----------
    triage : Triage
        The strategy.
    max_wait : float or timedelta, optional
        A job that arrived this long ago goes before all younger ones, and is not set aside. Without it, a steady
        flow of likely-high jobs keeps the rest waiting. A number is in the unit of `at`, or else in seconds.
    lease : float or timedelta, optional
        A job goes back in the queue if its worker is silent for this long. Workers must then call `done`.

    References
    ----------
    Gittins 1979, "Bandit processes and dynamic allocation indices".

    Examples
    --------
    >>> queue = TriageQueue(Triage(reveal=0.3, high=5, low=1))
    >>> queue.add("a", 0.9); queue.add("b", 0.6)
    >>> queue.next().job
    'a'
    >>> queue.report("a", high=False)
    'set aside'
    >>> queue.next().job
    'b'
    """

    def __init__(self, triage: Triage, *, max_wait: Age | None = None, lease: Age | None = None) -> None:
        require(isinstance(triage, Triage), f"triage must be a Triage, not {triage!r}")
        self.triage = triage
        self.max_wait = age(max_wait, "max_wait")
        self.lease = age(lease, "lease")
        if _span(self.lease) == 0:
            raise InputError("lease must be above 0, or every job would be taken back as soon as it was handed out")
        self._terms = triage.terms
        self._clock = Clock()
        self._jobs: dict[Any, Job] = {}  # In the order of their last moves, which breaks all ties.
        self._waiting = Ranking()
        self._aside = Ranking()
        self._by_age = Ranking()
        self._out = Ranking()
        self._load = Load()

    def __len__(self) -> int:
        """The jobs that `next` has yet to hand out, set-aside ones included."""
        return len(self._waiting) + len(self._aside)

    def add(self, job: str | int, p: float, *, length: float = 1.0, at: Moment | None = None) -> None:
        """Queue a job under your own id, with its chance of being high.

        Parameters
        ----------
        job : str or int
            Your own id for the job.
        p : float
            The chance that it is high.
        length : float, default 1.0
            How long it will take, in the unit of the strategy's `resume`.
        at : float or datetime, optional
            The time of this call. By default, the wall clock's.

        Raises
        ------
        InputError
            If the job is queued already, or an input cannot be used.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> len(queue)
        1
        """
        job = plain(job)
        new = self._new_job(job, p, length)
        new.arrived = self._time(at)
        if self._load.has_begun:
            self._load.idle_share += (
                max(not len(self), indexes.LEAST_IDLE) - self._load.idle_share
            ) / indexes.LOAD_MEMORY
        self._jobs[job] = new
        self._queue(job)

    def next(self, *, at: Moment | None = None) -> Task | None:
        """The job to work on now, or None if there is none. Unless it is `resumed`, `report` what it proves to be.

        Parameters
        ----------
        at : float or datetime, optional
            The time of this call. By default, the wall clock's.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.next()
        Task(job='a', p=0.9, resumed=False)
        """
        now = self._time(at)
        while len(self._out) and now - self._out.first()[0] >= _span(self.lease):
            self.release(self._out.first()[1])
        if not len(self):
            return None
        self._load.has_begun = True
        # Of two with one index, that which was set aside goes first.
        name = min((each.first() for each in (self._aside, self._waiting) if len(each)), key=lambda top: top[0])[1]
        if len(self._by_age) and now - self._by_age.first()[0] >= _span(self.max_wait):
            name = self._by_age.first()[1]
        job = self._jobs[name]
        self._unqueue(name)
        self._hand_out(name, now)
        return Task(name, job.p, resumed=job.high is not None)

    def report(self, job: str | int, high: bool, *, at: Moment | None = None) -> str:
        """Say what an opened job turned out to be, and learn whether to `"finish"` it or to `"set aside"`.

        Parameters
        ----------
        job : str or int
            Your own id for the job.
        high : bool
            Whether it proved high.
        at : float or datetime, optional
            The time of this call. By default, the wall clock's.

        Raises
        ------
        InputError
            If the job is not open, as when its lease has run out.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.report(queue.next().job, high=True)
        'finish'
        """
        own = self._job(job, ("opened",), "is not open: report each job once, after next() hands it out")
        choice(plain(high), "high", (True, False))
        now = self._time(at)
        own.high = bool(high)
        if not high and len(self._waiting) and now - own.arrived < _span(self.max_wait):
            index, rival = self._waiting.first()
            held_up = self._load.weight / self._load.idle_share
            if indexes.is_worth_putting_off(self._terms, own.length, -index, self._jobs[rival].length, held_up):
                self.release(job)
                return "set aside"
        self._hand_out(job, now)
        return "finish"

    def done(self, job: str | int) -> None:
        """Say that a job is finished. It is needed only with a `lease`, and repeating it is harmless.

        Raises
        ------
        InputError
            If the job is waiting, and no worker has ever had it. `cancel` takes such a job out.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.done(queue.next().job)
        """
        if job in self._jobs:
            if self._jobs[job].since is None:
                raise InputError(f"job {job!r} has never been opened: `cancel` takes it out")
            self.cancel(job)

    def rescore(self, job: str | int, p: float, *, length: float | None = None) -> None:
        """Give a job that has not been opened another chance of being high, and perhaps another length.

        Parameters
        ----------
        job : str or int
            Your own id for the job.
        p, length
            As in `add`.

        Raises
        ------
        InputError
            If the job is not waiting to be opened.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.add("b", 0.1); queue.rescore("b", 0.95)
        >>> queue.next().job
        'b'
        """
        own = self._job(job, ("waiting",), "is not waiting to be opened")
        p = real(p, "p", 0, 1)
        length = own.length if length is None else real(length, "length", 1 / LONGEST, LONGEST)
        self._unqueue(job)
        own.p = p
        own.length = length
        self._queue(job)

    def cancel(self, job: str | int) -> None:
        """Forget a job, wherever it is.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.cancel("a")
        >>> len(queue)
        0
        """
        self._job(job, STAGES, "is not in the queue")
        self._unqueue(job)
        del self._jobs[job]

    def release(self, job: str | int) -> None:
        """Take a job back from its worker. It keeps its age, and what is known of it.

        Raises
        ------
        InputError
            If no worker has it. Without a `lease`, a job is forgotten once it is to be finished.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.release(queue.next().job)
        >>> len(queue)
        1
        """
        self._job(job, ("opened", "finishing"), "is not with a worker")
        self._out.discard(job)
        self._queue(job)

    def _time(self, at: Moment | None) -> float:
        goes_by_time = self.max_wait is not None or self.lease is not None
        return self._clock.take(at, is_in_use=goes_by_time and bool(self._jobs))

    def _new_job(self, name: Any, p: float, length: float) -> Job:
        if not isinstance(name, (str, int)):
            raise InputError(f"a job's id must be text or a whole number, not {name!r}")
        if name in self._jobs:
            raise InputError(f"job {name!r} is in the queue already")
        return Job(real(p, "p", 0, 1), real(length, "length", 1 / LONGEST, LONGEST))

    def _job(self, name: Any, stages: tuple[str, ...], problem: str) -> Job:
        found = self._jobs.get(name) if isinstance(plain(name), str | int) else None
        if found is None or found.stage not in stages:
            raise InputError(f"job {name!r} {problem}")
        return found

    def _queue(self, name: Any) -> None:
        job = self._jobs[name] = self._jobs.pop(name)
        terms = self._terms
        job.stage = "waiting" if job.high is None else "aside"
        if job.high is None:
            self._waiting.put(name, -float(indexes.opening_rate(terms, job.p)) / job.length, -job.p)
        elif job.high:
            self._aside.put(name, -terms.high / ((1 - terms.reveal) * job.length + terms.resume))
        else:
            self._aside.put(name, -indexes.aside_index(terms, job.length))
        if self.max_wait is not None:
            self._by_age.put(name, job.arrived)
        self._load.weight += self._weight_of(job)

    def _unqueue(self, name: Any) -> None:
        for ranking in (self._waiting, self._aside, self._by_age, self._out):
            ranking.discard(name)
        if self._jobs[name].stage in ("waiting", "aside"):
            self._load.weight = self._load.weight - self._weight_of(self._jobs[name]) if len(self) else 0.0

    def _hand_out(self, name: Any, now: float) -> None:
        job = self._jobs[name] = self._jobs.pop(name)
        job.stage = "opened" if job.high is None else "finishing"
        job.since = now
        if self.lease is not None:
            self._out.put(name, now)
        elif job.stage == "finishing":
            del self._jobs[name]

    def _weight_of(self, job: Job) -> float:
        return self._terms.low + (job.p if job.high is None else job.high) * (self._terms.high - self._terms.low)

    def dump_state(self) -> dict[str, Any]:
        jobs = [[name, *(getattr(job, field) for field in Job.__slots__)] for name, job in self._jobs.items()]
        return {
            "jobs": jobs,
            "idle_share": self._load.idle_share,
            "has_begun": self._load.has_begun,
            "clock": self._clock.dump(),
        }

    def restore_state(self, state: dict[str, Any]) -> None:
        for name, p, length, arrived, stage, high, since in state["jobs"]:
            job = self._jobs[name] = self._new_job(name, p, length)
            job.arrived = real(arrived, "arrived")
            job.high = choice(high, "high", (None, True, False))
            job.since = None if since is None else real(since, "since")
            if choice(stage, "stage", STAGES) in ("waiting", "aside"):
                self._queue(name)
            else:
                self._hand_out(name, real(since, "since"))
        self._load.idle_share = real(state["idle_share"], "idle_share", 1e-300, 1)
        self._load.has_begun = bool(state["has_begun"])
        self._clock.restore(state["clock"])


def _span(length: float | timedelta | None) -> float:
    return math.inf if length is None else length.total_seconds() if isinstance(length, timedelta) else length
