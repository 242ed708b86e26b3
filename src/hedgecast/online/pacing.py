"""A recalibrator's capacity: its settings, its part of a state, and what that comes to."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, NamedTuple, Self

import numpy as np

from hedgecast.decide.capacity import Capacity
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, limits
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.spans import DAY, Span, bounds_of, read_span
from hedgecast.inputs.times import as_times
from hedgecast.online.kernels import claims
from hedgecast.online.kernels import pacing as loops
from hedgecast.online.kernels.exploring import SHARE
from hedgecast.online.kernels.pacing_account import FOLLOWS_RAW, is_overdrawn
from hedgecast.online.kernels.states import GuardedState
from hedgecast.online.results import CapacityStatus
from hedgecast.saving import require
from hedgecast.stream.layout import HUGE, LARGEST
from hedgecast.stream.storing import Ranges

DAILY = ("day", timedelta(days=1), 1)
NO_ARRAYS = {
    "pace": np.empty(0),
    "rations": np.empty((0, 0)),
    "gains": np.empty((0, 0, 0, 0)),
    "traffic": np.empty((0, 0)),
}


class Use(NamedTuple):
    """For each limited action, in the period from `start`: its limit, and what the forecasts and the scores took."""

    start: float
    most: Ints
    used: Ints
    raw_used: Ints


@dataclass(frozen=True)
class Pacing:
    """The `capacity` for each `period`, and the numbers of the `actions` that it limits."""

    capacity: dict[Any, int]
    actions: list[int]
    period: Span

    @classmethod
    def of(cls, decision: Decision | None, capacity: Any, period: Any) -> Self | None:
        """What a recalibrator's options describe. It is None if they limit nothing."""
        if capacity is None:
            require(period is None, "period= says how often the capacity comes: give capacity= too")
            return None
        require(decision, "a capacity limits a decision's actions: give decision= (--cost) too")
        assert decision
        if isinstance(capacity, Mapping):  # In a saved file, every key is text.
            spelled = {json.dumps(name): name for name in decision.actions} | {name: name for name in decision.actions}
            capacity = {spelled.get(name, name): most for name, most in capacity.items()}
        found = Capacity.read(capacity, decision.actions, None, None, None)
        assert found
        limits.within(len(found.actions), limits.LIMITED_ACTIONS, "limited actions", "merge similar ones")
        require(
            len(found.actions) < len(decision.actions),
            "every action is limited, so a row might have none left: leave one out of the capacity",
        )
        most = dict(sorted(zip(found.actions.tolist(), found.most.tolist(), strict=True)))
        return cls({decision.actions[action]: count for action, count in most.items()}, list(most), read_span(period))

    def fresh_arrays(self) -> dict[str, Floats]:
        """Its part of a new state."""
        pace = np.zeros(loops.PACE.width)
        pace[[loops.LATEST, loops.COUNTED]] = -LARGEST
        rations = np.zeros((len(self.actions), loops.LIMITED.width))
        rations[:, loops.USUAL] = list(self.capacity.values())
        rations[:, loops.LIMITED_ACTION] = self.actions
        gains = np.zeros((2, len(self.actions), loops.OCTAVES, loops.STEPS + 1))
        traffic = np.zeros((loops.REMEMBERED + 1, loops.BINS + 2))
        return {"pace": pace, "rations": rations, "gains": gains, "traffic": traffic}

    def ranges(self, n_actions: int) -> Ranges:
        """As in `Algorithm`."""
        rations = loops.LIMITED.range(last_choice=n_actions - 1)
        return {"pace": loops.PACE.range(), "rations": rations, "gains": (0, HUGE), "traffic": (0, HUGE)}

    def note_times(self, rations: Floats, times: Any) -> None:
        """Write where a row stands in its period, into that part of its record. It serves a batch too."""
        start, end = bounds_of(times, self.period)
        cells = rations.T
        cells[claims.PERIOD] = start
        cells[claims.PHASE] = (times - start) / (end - start) * (times > start)
        if self.period in DAILY:
            cells[claims.WEEKDAY] = start // (1 if self.period == 1 else DAY) % 7

    def end_of(self, start: float) -> float:
        """That of the period which this time falls in."""
        return float(bounds_of(np.array([start]), self.period)[1][0])

    def refuse_others(self, capacity: Mapping[Any, int]) -> None:
        """A call may change a limit for one period, but cannot bring in another action's."""
        for name in capacity.keys() - self.capacity.keys():
            raise InputError(f"the forecaster's capacity is for {list(self.capacity)}, so a call cannot limit {name!r}")

    def use_in(self, state: GuardedState) -> Use | None:
        """That of the latest period, if there has been one."""
        columns = state.rations[:, [loops.MOST, loops.USED + loops.OWN, loops.USED + loops.RAW]].astype(np.int64)
        return Use(float(state.pace[loops.COUNTED]), *columns.T) if state.pace[loops.PERIODS] else None

    def tell(self, state: GuardedState, use: Use) -> None:
        """Put a ledger's own counts in place of the state's, before it issues a forecast in that period."""
        state.pace[loops.COUNTED] = use.start
        state.rations[:, [loops.MOST, loops.USED + loops.OWN, loops.USED + loops.RAW]] = np.column_stack(use[1:])

    def change(self, state: GuardedState, time: float, capacity: Mapping[Any, int]) -> None:
        """Set other limits for the period in which a time falls."""
        loops.count_from(state, float(bounds_of(np.array([time], np.float64), self.period)[0][0]))
        for name, most in capacity.items():
            state.rations[list(self.capacity).index(name), loops.MOST] = most

    def plan(
        self, state: GuardedState, decision: Decision, use: Use, values: tuple[Floats, Floats]
    ) -> tuple[Ints, Ints]:
        """The best actions for a batch within what is left, by the forecasts' `values` and by the scores'.

        Some room is kept for exploring. The state counts the plan, and gets the chances with which to explore.
        """
        limited = np.array(self.actions)
        left = np.maximum(use.most - use.used, 0)
        share = float(state.choices[0, SHARE])
        kept = np.minimum(np.floor(max(loops.EXPLORING_SHARE, share) * left + 0.5), math.ceil(share * len(values[0])))
        room = left - kept.astype(np.int64) * ~decision.is_hiding[limited]
        raw = Capacity(limited, np.maximum(use.most - use.raw_used, 0), [slice(None)]).choose(values[1])
        is_new = use.start > state.pace[loops.LATEST]
        follows_raw = is_overdrawn(state) if is_new else state.pace[FOLLOWS_RAW]
        own = Capacity(limited, room, [slice(None)]).choose(values[bool(follows_raw)])

        used, raw_used = ((each[:, None] == limited).sum(axis=0) for each in (own, raw))
        self.tell(state, Use(use.start, use.most, use.used + used, use.raw_used + raw_used))
        contested = np.count_nonzero(decision.is_hiding[own] & (own != raw))
        alike = np.count_nonzero(decision.is_hiding[own]) - contested
        spare = (left - used) * (1 - 1e-9)
        for_contested = np.minimum(max(loops.CONTESTED_CHANCE, share), spare / (1 + bool(alike)) / max(contested, 1))
        for_alike = np.minimum((spare - for_contested * contested) / max(alike, 1), 1)
        state.rations[:, loops.CHANCES : loops.CHANCES + 2] = np.column_stack((for_alike, for_contested))
        state.rations[:, loops.SWEEP] = -1
        return own, raw

    def status(self, state: GuardedState, unit: float) -> tuple[CapacityStatus, ...]:
        """Given what a utility of 1 in the kernels is."""
        if (use := self.use_in(state)) is None:
            return ()
        since = as_times(np.array([use.start]), "numbers" if isinstance(self.period, float) else "dates").tolist()[0]
        found = []
        for place, name in enumerate(self.capacity):
            most, used = int(use.most[place]), int(use.used[place])
            all_most, all_used = state.rations[place, [loops.EARLIER_MOST, loops.EARLIER_USED]].tolist()
            share = (all_used + used) / (all_most + most) if all_most + most else math.nan
            worth = unit * next_gain(state, place, most)
            found.append(CapacityStatus(name, most, used, since, int(state.pace[loops.PERIODS]), share, worth))
        return tuple(found)


def next_gain(state: GuardedState, place: int, most: int) -> float:
    """That of the best row that a limit leaves out, on average over the latest whole periods."""
    if not state.pace[loops.PERIODS]:
        return 0.0
    earlier = int(state.pace[loops.PERIODS]) - 1
    rows = state.traffic[: min(earlier, loops.REMEMBERED), 0] if earlier else state.pace[[loops.ROWS]]
    as_good = np.cumsum(state.gains[loops.OWN, place, :, : loops.STEPS].ravel()[::-1]) / state.pace[loops.RECENT_ROWS]
    steps = len(as_good) - np.searchsorted(as_good, (most + 1 - 1e-6) / rows)
    return float(np.mean((steps > 0) * 2 ** (loops.LEAST_OCTAVE + (steps - 0.5) / loops.STEPS)))
