"""The jobs of a live queue, and heaps from which any of them can be taken out."""

import heapq
from dataclasses import dataclass
from typing import Any, Literal

Stage = Literal["waiting", "aside", "opened", "finishing"]


@dataclass(slots=True)
class Job:
    """One job. `high` is None until it has been opened, and `since` is when a worker last had word of it, if ever."""

    p: float
    length: float
    arrived: float = 0.0
    stage: Stage = "waiting"
    high: bool | None = None
    since: float | None = None


@dataclass(slots=True)
class Load:
    """How busy a queue is. `weight` is what its jobs' waiting costs per unit of time.

    `idle_share` is that of recent arrivals which found nothing queued. They count once work `has_begun`.
    """

    weight: float = 0.0
    idle_share: float = 1.0
    has_begun: bool = False


class Ranking:
    """Ids by rising key, and first come first among equal ones. Each call takes logarithmic time, on average."""

    def __init__(self) -> None:
        self._heap: list[tuple[Any, ...]] = []
        self._entries: dict[Any, tuple[Any, ...]] = {}
        self._turn = 0

    def __len__(self) -> int:
        return len(self._entries)

    def put(self, name: Any, *key: float) -> None:
        """Add an id, or move it."""
        self._turn += 1
        self._entries[name] = entry = (*key, self._turn, name)
        heapq.heappush(self._heap, entry)
        if len(self._heap) > 2 * len(self._entries) + 64:  # Most entries are of ids that have gone or moved.
            self._heap = list(self._entries.values())
            heapq.heapify(self._heap)

    def discard(self, name: Any) -> None:
        """Take an id out, if it is there."""
        self._entries.pop(name, None)

    def first(self) -> tuple[float, Any]:
        """The least key's first part, and its id. There must be one."""
        while self._entries.get(self._heap[0][-1]) is not self._heap[0]:
            heapq.heappop(self._heap)
        return self._heap[0][0], self._heap[0][-1]
