"""Triage for an application, one job at a time."""

import heapq
from collections import deque
from dataclasses import dataclass
from typing import Any

from hedgecast.decide.triage.strategy import Triage
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import plain
from hedgecast.inputs.options import choice, real
from hedgecast.saving import Saveable, require


@dataclass(frozen=True)
class Task:
    """The `job` to work on now. If `resumed`, it was set aside and is now to be finished; otherwise open it."""

    job: str | int
    p: float
    resumed: bool


class TriageQueue(Saveable):
    """A live queue under a `Triage` strategy. Optimality is proven only for a fixed batch and one server.

    Jobs may arrive at any time. A steady flow of likely-high jobs then keeps the rest waiting without limit.

    Parameters
    ----------
    triage : Triage
        The strategy.

    Raises
    ------
    InputError
        If an option cannot be used.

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

    def __init__(self, triage: Triage) -> None:
        require(isinstance(triage, Triage), f"triage must be a Triage, not {triage!r}")
        self.triage = triage
        self._jobs: dict[Any, float] = {}
        self._waiting: list[tuple[float, int, Any]] = []
        self._aside: deque[Any] = deque()
        self._opened: dict[Any, None] = {}
        self._arrivals = 0

    def __len__(self) -> int:
        """The jobs that `next` has yet to hand out, set-aside ones included."""
        return len(self._waiting) + len(self._aside)

    def add(self, job: str | int, p: float) -> None:
        """Queue a job under your own id, with its chance of being high.

        Parameters
        ----------
        job : str or int
            Your own id for the job.
        p : float
            The chance that it is high.

        Raises
        ------
        InputError
            If the job is queued already, or `p` is no probability.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> len(queue)
        1
        """
        job = plain(job)
        p = real(p, "p", 0, 1)
        require(isinstance(job, str | int), f"a job's id must be text or a whole number, not {job!r}")
        require(job not in self._jobs, f"job {job!r} is in the queue already")
        self._jobs[job] = p
        heapq.heappush(self._waiting, (-p, self._arrivals, job))
        self._arrivals += 1

    def next(self) -> Task | None:
        """The job to work on now, or None if there is none. Unless it is `resumed`, `report` what it proves to be.

        Returns
        -------
        Task or None

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.next()
        Task(job='a', p=0.9, resumed=False)
        """
        if self._aside and not self._is_urgent():
            job = self._aside.popleft()
            return Task(job, self._jobs.pop(job), resumed=True)
        if not self._waiting:
            return None
        job = heapq.heappop(self._waiting)[2]
        self._opened[job] = None
        return Task(job, self._jobs[job], resumed=False)

    def report(self, job: str | int, high: bool) -> str:
        """Say what an opened job turned out to be, and learn whether to `"finish"` it or to `"set aside"`.

        Parameters
        ----------
        job : str or int
            Your own id for the job.
        high : bool
            Whether it proved high.

        Returns
        -------
        {"finish", "set aside"}

        Raises
        ------
        InputError
            If the job is not open.

        Examples
        --------
        >>> queue = TriageQueue(Triage(reveal=0.3, high=5))
        >>> queue.add("a", 0.9)
        >>> queue.report(queue.next().job, high=True)
        'finish'
        """
        if not isinstance(plain(job), str | int) or job not in self._opened:
            raise InputError(f"job {job!r} is not open: report each job once, after next() hands it out")
        choice(plain(high), "high", (True, False))
        del self._opened[job]
        # With nothing urgent waiting, this job is as good to finish as any that was set aside.
        if high or not self._is_urgent():
            del self._jobs[job]
            return "finish"
        self._aside.append(job)
        return "set aside"

    def _is_urgent(self) -> bool:
        return bool(self._waiting) and -self._waiting[0][0] > self.triage.cutoff

    def dump_state(self) -> dict[str, Any]:
        places = {"waiting": [job for *_, job in sorted(self._waiting)], "aside": self._aside, "opened": self._opened}
        return {name: [[job, self._jobs[job]] for job in jobs] for name, jobs in places.items()}

    def restore_state(self, state: dict[str, Any]) -> None:
        for job, p in state["aside"] + state["opened"]:
            self.add(job, p)
        self._waiting.clear()
        self._aside.extend(job for job, _ in state["aside"])
        self._opened = {job: None for job, _ in state["opened"]}
        for job, p in state["waiting"]:
            self.add(job, p)
