"""The watch on how outcomes come: its sums, its reviews, and what it tells an algorithm and a user."""

import copy
import math
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, get_args

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.inputs.options import choice, real, whole
from hedgecast.inputs.times import Unit
from hedgecast.saving import require, stored_array
from hedgecast.stream.fairness import ages, sums
from hedgecast.stream.fairness.sums import LARGE, NOWHERE, Sums
from hedgecast.stream.settling import UNKNOWN, Settling, as_classes

if TYPE_CHECKING:
    from hedgecast.stream.algorithm import Algorithm

# Of the outcomes other than silence, the share that may come too late. Learning stops past the first, and starts again
# below the second. So what is learned is off by at most a tenth.
MOST_LATE = 0.1
FEW_LATE = 0.05
FEWEST_LATE = 5
LATE_MEMORY = 1000.0  # In such outcomes, so that one late file is forgotten.
KEPT_PAST_EXPIRY = 100_000  # Forecasts. With a deadline, older outcomes that are still held are dropped.
EARLY_MEMORY = 0.33  # As a share of the forecasts that are held up.


class Advice(NamedTuple):
    """What a review tells an algorithm.

    Attributes
    ----------
    held_back : float
        If no age is fair: how many outcomes that holds back, or infinity if a plain fault may have got into what
        was learned. Otherwise 0.
    early : array of float or None
        What the yeses that are held say, in the places that `ages` names.
    """

    held_back: float
    early: Floats | None


@dataclass
class Findings:
    """What the reviews have found.

    Attributes
    ----------
    fair_bin, missing : int
        The bin of the least fair age, and the class that is plainly reported too seldom. Either may be NOWHERE.
    late : int
        The outcomes that came after silence had been taken for another.
    lately_late, lately_in_time : float
        Those, and the ones that came in time, of late. Of the latter, `counted_in_time` have been taken in.
    """

    fair_bin: int = NOWHERE
    missing: int = NOWHERE
    late: int = 0
    lately_late: float = 0.0
    lately_in_time: float = 0.0
    counted_in_time: float = 0.0


class Watch:
    """Says which outcomes it is fair to learn. It is off for an algorithm whose outcomes are not classes.

    Attributes
    ----------
    unit : str or None
        That of the times which it has summed. It is None until `begin`, and all outcomes are fair till then.
    is_upgraded : bool
        Whether it comes from before format 4, and has not begun. Then it leaves alone the forecasts that a ledger has
        stored already, which that release may have learned from.
    late : array of float
        The times of the late outcomes that no review has counted yet, in order.
    """

    sums: Sums
    findings: Findings
    unit: Unit | None
    is_upgraded: bool
    late: Floats
    n_classes: int

    def __init__(self, algorithm: "Algorithm", settling: Settling) -> None:
        self.is_on = algorithm.kind.is_probability and not algorithm.learns_on_arrival
        self.settling = settling
        self._start_afresh(algorithm)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"sums": self.sums._replace(reports=self.sums.reports[self._bins])}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A copy shares nothing that changes, and costs only the bins in use."""
        vars(self).update(state, findings=copy.copy(state["findings"]))
        used = self.sums.reports
        self.sums = Sums._make(array.copy() for array in self.sums)._replace(
            reports=np.zeros((sums.BINS, *used.shape[1:]))
        )
        self.sums.reports[self._bins] = used

    @property
    def held(self) -> int:
        """How many outcomes wait for their turn."""
        return int(self.sums.marks[sums.HELD])

    @property
    def is_due(self) -> bool:
        """Whether a cohort ends before the next forecast."""
        marks = self.sums.marks
        return marks.item(sums.ISSUED) >= marks.item(sums.NEXT_REVIEW)

    def follow(self, algorithm: "Algorithm") -> None:
        """Take up the layout of an algorithm's records, and count its actions afresh."""
        place = algorithm.score_at or slice(0, 0)
        actions = algorithm.actions
        self.sums.layout[[sums.SCORE_AT, sums.SCORE_WIDTH]] = place.start, place.stop - place.start
        self.sums.layout[sums.ACTION_AT] = NOWHERE if actions is None else actions.place
        self.sums = self.sums._replace(actions=np.zeros((1 + len(actions.names if actions else ()), 4)))
        if actions:  # Of an action that is known to hide outcomes, silence is no surprise.
            self.sums.actions[:-1, [sums.HEARD, sums.ANSWERED]] = np.array(actions.hide, float)[:, None]

    def begin(self, algorithm: "Algorithm", key: int, unit: Unit, resolved: int) -> None:
        """Watch the forecasts from this id on. If the unit of time or the classes have changed, none is open."""
        self._start_afresh(algorithm)
        self.unit = unit
        self.sums.marks[sums.LEARNED] = resolved
        self.sums.marks[[sums.NEXT_ID, sums.PASSED]] = self.sums.cohorts[0, sums.FIRST_ID] = key
        self._keep_flags(np.zeros(0, bool), key)

    def make_room(self, end: int) -> None:
        """Have a flag for each id before this one."""
        if end > self.room:
            self._keep_flags(self._flags(), end)

    def take_back(self, count: int) -> None:
        """This many held outcomes have been made void."""
        self.sums.marks[sums.HELD] -= count

    def note_late(self, known: Floats, next_one: float = math.inf) -> None:
        """Hear when some outcomes are known that silence was wrongly taken for, and when the `next_one` may be."""
        self.late = np.sort(np.append(self.late, known)) if len(known) else self.late
        self.sums.marks[sums.NEXT_LATE] = self.late[:1].min(initial=next_one)

    def is_calm(self, now: float) -> bool:
        """Whether a review would have nothing to do."""
        return not (self.held or self.sums.marks[sums.IS_UNEASY] or (self.late[:1] < now).any())

    def review(self, now: float) -> Advice:
        """Decide afresh what is fair. Held outcomes may be free to learn afterwards."""
        if self.settling.silence != UNKNOWN:
            return self._review_silence(now)
        marks = self.sums.marks
        found = self.findings
        early = np.zeros(ages.YESES + 1)
        memory = EARLY_MEMORY * (marks[sums.NEXT_ID] - marks[sums.PASSED]) + 1
        found.fair_bin, trusted, found.missing = ages.review(self.sums, float(now), found.fair_bin, memory, early)
        is_fair = found.fair_bin != NOWHERE
        marks[sums.TRUSTED] = trusted
        if not is_fair and self.settling.has_deadline:
            marks[sums.GIVEN_UP] = max(marks[sums.GIVEN_UP], marks[sums.AFTER_LAST_LOST] - KEPT_PAST_EXPIRY)
        sums.skip_to(self.sums, max(trusted, marks[sums.GIVEN_UP]))
        is_tainted = found.missing != NOWHERE and marks[sums.LEARNED] >= sums.SHORTEST_COHORT
        held_back = 0 if is_fair else math.inf if is_tainted else self.held
        marks[sums.IS_UNEASY] = held_back > 0 or trusted == math.inf
        return Advice(held_back, early if early[ages.YESES] and not marks[sums.WAITED] else None)

    def mute_actions(self) -> list[int]:
        """Those after which nothing but silence has come, where there are others. The last stands for no action."""
        actions = self.sums.actions
        if self.settling.silence != UNKNOWN:
            return list(np.flatnonzero((actions[:, sums.HEARD] == 0) & (actions[:, sums.EXPECTED] >= sums.MUTE_AFTER)))
        answered = actions[:, sums.ANSWERED]
        expected = actions[:, sums.DUE] * answered.sum() / max(actions[:, sums.DUE].sum(), 1)
        return list(np.flatnonzero((answered == 0) & (expected >= 4 * sums.MUTE_AFTER)))

    @property
    def hears_nothing(self) -> bool:
        """Whether silence stands for an outcome, and no other comes in time, although many were expected."""
        marks = self.sums.marks
        has_never_come = self.settling.silence != UNKNOWN and bool(self.mute_actions()) and not marks[sums.IN_TIME]
        return has_never_come or bool(marks[sums.QUIET] >= sums.TOO_QUIET)

    def dump(self) -> dict[str, Any]:
        """As plain values and arrays."""
        used = int(self.sums.marks[sums.N_COHORTS])
        flags = np.packbits(self._flags())
        return {
            "unit": self.unit,
            "is_upgraded": self.is_upgraded,
            "marks": self.sums.marks,
            "silent": np.pad(flags, (0, -len(flags) % 8)).view("<i8"),
            "cohorts": self.sums.cohorts[:used],
            "scores": self.sums.scores[:used],
            "reports": self.sums.reports[self._bins, :used],
            "actions": self.sums.actions,
            "late": self.late,
            "findings": asdict(self.findings),
        }

    def restore(self, saved: dict[str, Any], n_open: int) -> None:
        """Take back what `dump` gave, or raise `InputError`."""
        own = self.sums
        self.is_upgraded = bool(saved["is_upgraded"])
        self.unit = saved["unit"] and choice(saved["unit"], "unit", get_args(Unit))
        least = np.where(np.isin(np.arange(sums.MARKS), [sums.NEXT_REVIEW, sums.NEXT_LATE]), -np.inf, 0)
        most = np.where(np.isin(np.arange(sums.MARKS), [sums.TRUSTED, sums.NEXT_LATE]), np.inf, LARGE)
        most[[sums.HELD, sums.N_COHORTS, sums.FIRST_BIN, sums.END_BIN]] = n_open, sums.COHORTS, sums.BINS, sums.BINS
        least[sums.N_COHORTS] = 1
        own.marks[:] = stored_array(saved, "marks", own.marks.shape, least, most)
        used = int(own.marks[sums.N_COHORTS])
        for name in ("cohorts", "scores"):
            getattr(own, name)[:used] = stored_array(saved, name, getattr(own, name)[:used].shape)
        own.reports[self._bins, :used] = stored_array(saved, "reports", own.reports[self._bins, :used].shape, 0)
        own.actions[:] = stored_array(saved, "actions", own.actions.shape)
        self.late = stored_array(saved, "late", (None,))
        count = int(own.marks[sums.NEXT_ID]) - int(own.marks[sums.PASSED])
        require(count >= 0, "its watch is ahead of its forecasts")
        words = stored_array(saved, "silent", (-(-count // 64),), dtype=np.int64)
        flags = np.unpackbits(words.astype("<i8").view(np.uint8), count=count).astype(bool)
        self._keep_flags(flags, int(own.marks[sums.NEXT_ID]))
        found = saved["findings"]
        self.findings = Findings(
            whole(found["fair_bin"], "fair_bin", NOWHERE, sums.BINS),
            whole(found["missing"], "missing", NOWHERE, self.n_classes - 1),
            whole(found["late"], "late"),
            *(real(found[name], name, 0) for name in ("lately_late", "lately_in_time", "counted_in_time")),
        )

    @property
    def _bins(self) -> slice:
        return slice(int(self.sums.marks[sums.FIRST_BIN]), int(self.sums.marks[sums.END_BIN]))

    def _start_afresh(self, algorithm: "Algorithm") -> None:
        self.unit = None
        self.is_upgraded = False
        self.findings = Findings()
        self.late = np.empty(0)
        self.room = 0  # The ids before this have a flag.
        self.n_classes = n_classes = algorithm.n_classes
        marks = np.zeros(sums.MARKS)
        marks[[sums.NEXT_REVIEW, sums.N_COHORTS, sums.FIRST_BIN]] = sums.SHORTEST_COHORT, 1, sums.BINS
        marks[[sums.NEXT_ID, sums.PASSED, sums.NEXT_LATE]] = LARGE, LARGE, math.inf
        self.sums = Sums(
            layout=np.array([0, 0, NOWHERE, *as_classes(np.array([self.settling.silence])), 0]),
            marks=marks,
            silent=np.zeros(0, bool),
            cohorts=np.zeros((sums.COHORTS, 3)),
            scores=np.zeros((sums.COHORTS, n_classes, 2)),
            reports=np.zeros((sums.BINS, sums.COHORTS, n_classes, 4)),  # Only the bins in use take any memory.
            actions=np.zeros((1, 4)),
        )
        self.sums.cohorts[0] = LARGE, -LARGE, 0
        self.follow(algorithm)

    def _flags(self) -> Any:
        """Those that are still needed."""
        first = self.sums.layout[sums.FIRST_FLAG]
        return self.sums.silent[int(self.sums.marks[sums.PASSED]) - first : int(self.sums.marks[sums.NEXT_ID]) - first]

    def _keep_flags(self, flags: Any, end: int) -> None:
        first = int(self.sums.marks[sums.PASSED])
        silent = np.zeros(2 * max(end - first, 0) + 4096, bool)
        silent[: len(flags)] = flags
        self.sums = self.sums._replace(silent=silent)
        self.sums.layout[sums.FIRST_FLAG] = first
        self.room = first + len(silent)

    def _review_silence(self, before: float) -> Advice:
        marks = self.sums.marks
        found = self.findings
        count = int(np.searchsorted(self.late, before))
        found.late += count
        self.late = self.late[count:]
        self.note_late(self.late[:0])

        in_time = max(float(marks[sums.IN_TIME]) - found.counted_in_time, 0.0)
        found.counted_in_time += in_time
        kept = math.exp(-(count + in_time) / LATE_MEMORY)
        found.lately_late = kept * found.lately_late + count
        found.lately_in_time = kept * found.lately_in_time + in_time
        allowed = (FEW_LATE if marks[sums.IS_OVERRUN] else MOST_LATE) * (found.lately_late + found.lately_in_time)
        marks[sums.IS_OVERRUN] = found.lately_late >= max(allowed + math.sqrt(allowed), FEWEST_LATE)
        marks[sums.IS_UNEASY] = is_stopped = bool(marks[sums.IS_OVERRUN]) or self.hears_nothing
        return Advice(math.inf if is_stopped else 0, None)
