"""The algorithm of `QuantileRecalibrator`: its records, its state and its bounds."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.decide.quantity import QuantityDecision
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.kinds import Quantiles
from hedgecast.measure.quantile_curves import score_of
from hedgecast.online.kernels.quantiles import rounds
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.guard import CREDIT
from hedgecast.online.kernels.quantiles.tracker import MEAN_SIZE
from hedgecast.stream.algorithm import Algorithm, Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.groups import Series
from hedgecast.stream.layout import LARGEST, Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges

PROMISE = "each figure is within its bound, whatever the outcomes"
WELL_KNOWN = 100  # Rows of one series.


class QuantileRecalibration(Algorithm):
    """A tracker that the series share, a gate and a guard, for quantiles of one `kind`."""

    kernels = Kernels(None, rounds.issue, rounds.update, overrule=rounds.overrule)
    state: s.QuantileState
    groups: Series

    def __init__(self, kind: Quantiles, decision: QuantityDecision | None) -> None:
        self._kind = kind
        self.decision = decision
        self.groups = Series()
        levels = np.array(kind.levels)
        count = len(levels)
        self._raw = slice(s.RAW * count, (s.RAW + 1) * count)
        self.record = Layout(s.VECTORS.of_vectors(count))
        self._row_at = self.record.part(s.ROW)
        self.record_width = self.record.width
        scores = np.array([score_of(level) for level in kind.levels])
        weights = np.zeros((2, s.N_INPUTS, s.EXPERTS * count))
        weights[1, s.CONSTANT] = np.tile(scores, s.EXPERTS) * (count > 1)  # A point's first spread.
        self.state = s.QuantileState(
            levels=levels,
            scores=scores,
            slopes=1 / np.sqrt(levels * (1 - levels)),
            limits=np.array([kind.lowest, kind.highest], np.float64),
            means=_fresh_means(4),
            tracks=np.zeros((2, s.TRACK.width)),
            gates=np.zeros((2, 2, s.GATE.width)),
            weights=weights,
            accounts=np.zeros((2, s.ACCOUNT.width)),
            claims=np.zeros((count, s.CLAIM.width)),
            totals=np.zeros(s.TOTALS.width),
            scratch=np.zeros((2, s.EXPERTS * count)),
        )

    @property
    def kind(self) -> Quantiles:
        return self._kind

    @property
    def cut_at(self) -> int:
        """The place in a record that says whether its outcome was cut short."""
        return self._row_at + s.IS_CUT

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        record = self._blank(1)[0]
        record[self._raw] = self.given_scores(None if score is None else [score])
        (record[self._row_at + s.SERIES],) = self.groups.of_row(groups, remember)
        self._make_room()
        return np.asarray(record)

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        raw = self.given_scores(p)
        numbers = self.groups.of_batch(groups, y)[:, 0]
        self._make_room()

        def start(rows: slice) -> Floats:
            records = self._blank(rows.stop - rows.start)
            records[:, self._raw] = raw[rows]
            records[:, self._row_at + s.SERIES] = numbers[rows]
            return records

        return start

    def note_amounts(self, records: Floats, amounts: Floats | None) -> None:
        if self.decision is not None:
            costs = self.decision.unit_costs(len(records), amounts)
            records[:, self._row_at + s.UNDER], records[:, self._row_at + s.OVER] = costs.T

    def record_range(self) -> tuple[Floats, Floats]:
        return self.record.range(last_series=len(self.groups.numbers))

    def forecasts_in(self, records: Floats) -> Floats:
        return records[:, : len(self.state.levels)]

    def group_numbers_in(self, records: Floats) -> Ints:
        return records[:, [self._row_at + s.SERIES]].astype(np.int64)

    def knows_well(self, group: int) -> bool:
        return bool(self.state.means[group, s.SEEN] >= WELL_KNOWN)

    def assess(self, counts: Counts) -> Assessment:
        state = self.state
        rows = state.accounts[s.LOSS, s.ROWS]
        if not rows:
            return Assessment(math.nan, promise="there is no outcome yet")
        harm, harm_bound, whole_loss = _account(state.accounts[s.LOSS], counts)
        found = Assessment(
            error=float(np.abs(state.claims[:, s.BIAS]).max() / rows),
            bound=float((state.claims[:, s.ALLOWANCE].max() + math.sqrt(2 * state.totals[s.SLACK])) / rows),
            promise=PROMISE,
            harm=harm,
            harm_bound=harm_bound,
            whole_brier=whole_loss,
        )
        if state.accounts[s.COST, s.ROWS]:
            extra, extra_bound, whole_cost = _account(state.accounts[s.COST], counts)
            found = replace(found, extra_cost=extra, extra_cost_bound=extra_bound, whole_cost=whole_cost)
        if cut := int(state.totals[s.N_CUT]):
            caveat = (
                f"{cut:,} outcomes were cut short, so the figures and bounds are of outcomes drawn above those cuts"
            )
            found = replace(found, caveats=(caveat,))
        return found

    def outlook(self, counts: Counts, resolved: int) -> Assessment:
        found = self.assess(counts)
        share = counts.resolved / resolved
        powers = {"bound": 1 / 4, "harm_bound": 1 / 2, "extra_cost_bound": 1 / 2}
        later = {
            name: now * share**power for name, power in powers.items() if (now := getattr(found, name)) is not None
        }
        return replace(found, **later)

    def ranges(self, counts: Counts) -> Ranges:
        layouts = {
            "means": s.MEANS,
            "tracks": s.TRACK,
            "gates": s.GATE,
            "accounts": s.ACCOUNT,
            "claims": s.CLAIM,
            "totals": s.TOTALS,
        }
        return {name: layout.range() for name, layout in layouts.items()} | {"weights": (-LARGEST, LARGEST)}

    def dump(self, counts: Counts) -> dict[str, Any]:
        labels = [label for _, label in self.groups.numbers]
        return super().dump(counts) | {"means": self.state.means[: len(labels) + 1], "labels": labels}

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        self.groups.restore([[0, label] for label in saved["labels"]])
        self.state = self.state._replace(means=_fresh_means(len(self.groups.numbers) + 1))
        super().restore(saved, counts)

    def _blank(self, count: int) -> Floats:
        records = np.zeros((count, self.record_width))
        records[:, self._row_at + s.ROW_INPUTS + s.CONSTANT] = 1
        if self.decision is not None and not self.decision.columns:
            self.note_amounts(records, None)
        return records

    def _make_room(self) -> None:
        means = self.state.means
        if (missing := len(self.groups.numbers) + 1 - len(means)) > 0:
            self.state = self.state._replace(means=np.vstack([means, _fresh_means(max(missing, len(means) // 2))]))


def _fresh_means(count: int) -> Floats:
    means = np.zeros((count, s.MEANS.width))
    means[:, s.SIZES : s.SIZES + s.SPEEDS] = MEAN_SIZE
    return means


def _account(account: Floats, counts: Counts) -> tuple[float, float, float]:
    """Per row: what was lost beyond the model's own forecasts, its bound, and what those lost."""
    bound = (CREDIT + 1) * math.sqrt((1 + counts.most_open) * account[s.SQUARED_STAKES]) + account[s.FORCED_STAKES]
    extra, most, whole = (float(each / account[s.ROWS]) for each in (account[s.EXTRA], bound, account[s.WHOLE]))
    return extra, most, whole
