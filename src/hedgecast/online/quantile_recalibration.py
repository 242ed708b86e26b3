"""The algorithm of `QuantileRecalibrator`: its records, its state and its bounds."""

import itertools
import math
from dataclasses import replace
from typing import Any

import numpy as np

from hedgecast.decide.quantity import QuantityDecision
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.kinds import Quantiles
from hedgecast.measure.quantile_curves import score_of
from hedgecast.online.context import Contextual
from hedgecast.online.kernels.quantiles import rounds
from hedgecast.online.kernels.quantiles import state as s
from hedgecast.online.kernels.quantiles.guard import CREDIT
from hedgecast.online.kernels.quantiles.tracker import MEAN_SIZE
from hedgecast.online.results import statuses_of
from hedgecast.stream.algorithm import Assessment, Kernels
from hedgecast.stream.counts import Counts
from hedgecast.stream.groups import Series
from hedgecast.stream.layout import LARGEST, Layout
from hedgecast.stream.records import RecordMaker
from hedgecast.stream.storing import Ranges

PROMISE = "each figure is within its bound, whatever the outcomes"
WELL_KNOWN = 100  # Rows of one series.


class QuantileRecalibration(Contextual):
    """A tracker that the series share, a gate and a guard, for quantiles of one `kind`."""

    kernels = Kernels(None, rounds.issue, rounds.update, overrule=rounds.overrule)
    state: s.QuantileState
    groups: Series

    def __init__(
        self, kind: Quantiles, decision: QuantityDecision | None, attributes: list[str], features: list[str]
    ) -> None:
        self._kind = kind
        self.decision = decision
        self.groups = Series(attributes)
        self._take_inputs(features, [], attributes)
        self._places = np.zeros(1, np.int64)  # For each number, its place among the claims. A series has 0.
        levels = np.array(kind.levels)
        count = len(levels)
        self._raw = slice(s.RAW * count, (s.RAW + 1) * count)
        self.record = Layout(s.VECTORS.of_vectors(count))
        self._row_at = self.record.part(s.ROW)
        self.record.field(width=s.MORE_VECTORS * count * bool(attributes or features))
        starts = self.record.part(Layout(*[s.GROUP] * len(attributes))) + s.PER_GROUP * np.arange(len(attributes))
        self._numbers_at = np.append(self._row_at + s.SERIES, starts + s.GROUP_NUMBER)
        self._places_at = starts + s.CLAIMS_PLACE
        self._add_heads(self.record, count, ())
        self.blank_record[self._row_at + s.ROW_INPUTS + s.CONSTANT] = 1
        if decision is not None and not decision.columns:
            self.note_amounts(self.blank_record[None], None)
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
            group_rows=np.zeros(1),
            features_gate=np.zeros(s.GATE.width),
            **self._fresh_context(),
        )
        self._forget_context()

    @property
    def kind(self) -> Quantiles:
        return self._kind

    @property
    def cut_at(self) -> int:
        """The place in a record that says whether its outcome was cut short."""
        return self._row_at + s.IS_CUT

    def start_record(self, score: Any, groups: Any, remember: bool) -> Floats:
        record = self.blank_record.copy()
        record[self._raw] = self.given_scores(None if score is None else [score])
        numbers = self.groups.of_row(groups, remember)
        record[self._row_at + s.SERIES] = numbers[0]
        self._make_room()
        if remember and len(numbers) > 1:
            self._note_groups(record[None], np.array([numbers]))
        return record

    def start_records(self, p: Any, groups: Any, y: Any) -> RecordMaker:
        raw = self.given_scores(p)
        numbers = self.groups.of_batch(groups, y)
        self._make_room()

        def start(rows: slice) -> Floats:
            records = self._blank_records(rows.stop - rows.start)
            records[:, self._raw] = raw[rows]
            self._note_groups(records, numbers[rows])
            return records

        return start

    def note_amounts(self, records: Floats, amounts: Floats | None) -> None:
        if self.decision is not None:
            costs = self.decision.unit_costs(len(records), amounts)
            records[:, self._row_at + s.UNDER], records[:, self._row_at + s.OVER] = costs.T

    def record_range(self) -> tuple[Floats, Floats]:
        return self.record.range(last_series=len(self.groups.numbers), last_group=len(self.state.group_rows) - 1)

    def forecasts_in(self, records: Floats) -> Floats:
        return records[:, : len(self.state.levels)]

    def group_numbers_in(self, records: Floats) -> Ints:
        return records[:, self._numbers_at].astype(np.int64)

    def knows_well(self, group: int) -> bool:
        place = self._places[group] if self._attributes else 0
        return bool((self.state.group_rows[place] if place else self.state.means[group, s.SEEN]) >= WELL_KNOWN)

    def assess(self, counts: Counts) -> Assessment:
        state = self.state
        rows = state.accounts[s.LOSS, s.ROWS]
        if not rows:
            return Assessment(math.nan, promise="there is no outcome yet")
        harm, harm_bound, whole_loss = _account(state.accounts[s.LOSS], counts)
        claims = state.claims.reshape(-1, len(state.levels), s.CLAIM.width)
        rounds = np.append(rows, state.group_rows[1:])
        errors = np.abs(claims[:, :, s.BIAS]).max(axis=1) / np.maximum(rounds, 1)
        bounds = (claims[:, :, s.ALLOWANCE].max(axis=1) + math.sqrt(2 * state.totals[s.SLACK])) / np.maximum(rounds, 1)
        by_number = (np.where(self._places, each[self._places], np.nan) for each in (rounds, errors, bounds))
        found = Assessment(
            error=float(errors[0]),
            bound=float(bounds[0]),
            groups=statuses_of(self.groups, *by_number) if self._attributes else (),
            inputs=self._worth_of_inputs(),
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
        found = {name: layout.range() for name, layout in layouts.items()} | {"weights": (-LARGEST, LARGEST)}
        of_context: Ranges = {"group_rows": (0, LARGEST), "features_gate": s.GATE.range()} if self.n_heads else {}
        return super().ranges(counts) | found | of_context

    def dump(self, counts: Counts) -> dict[str, Any]:
        labels = [label for _, label in self.groups.numbers]
        found = super().dump(counts) | {"means": self.state.means[: len(labels) + 1], "labels": labels}
        return found | {"attributes": [place for place, _ in self.groups.numbers]} if self._attributes else found

    def restore(self, saved: dict[str, Any], counts: Counts) -> None:
        attributes = saved["attributes"] if self._attributes else [0] * len(saved["labels"])
        self.groups.restore([list(key) for key in zip(attributes, saved["labels"], strict=True)])
        self.state = self.state._replace(means=_fresh_means(len(self.groups.numbers) + 1))
        self._make_room()
        super().restore(saved, counts)

    def _note_groups(self, records: Floats, numbers: Ints) -> None:
        records[:, self._numbers_at] = numbers
        records[:, self._labels_of_groups] = numbers[:, 1:]
        records[:, self._places_at] = self._places[numbers[:, 1:]]

    def _make_room(self) -> None:
        state = self.state
        count = len(self.groups.numbers) + 1
        if (missing := count - len(state.means)) > 0:
            self.state = state._replace(means=np.vstack([state.means, _fresh_means(max(missing, count // 2))]))
        if self._attributes and count > len(self._places):
            self._place_groups(count - len(self._places))

    def _place_groups(self, count: int) -> None:
        """Give claims to those of the latest numbers that are no series."""
        latest = itertools.islice(reversed(self.groups.numbers), count)
        is_group = np.array([attribute > 0 for attribute, _ in latest])[::-1]
        state = self.state
        self._places = np.append(self._places, is_group * (len(state.group_rows) - 1 + np.cumsum(is_group)))
        if added := int(is_group.sum()):
            claims = np.pad(state.claims, ((0, added * len(state.levels)), (0, 0)))
            self.state = state._replace(claims=claims, group_rows=np.pad(state.group_rows, (0, added)))


def _fresh_means(count: int) -> Floats:
    means = np.zeros((count, s.MEANS.width))
    means[:, s.SIZES : s.SIZES + s.SPEEDS] = MEAN_SIZE
    return means


def _account(account: Floats, counts: Counts) -> tuple[float, float, float]:
    """Per row: what was lost beyond the model's own forecasts, its bound, and what those lost."""
    bound = (CREDIT + 1) * math.sqrt((1 + counts.most_open) * account[s.SQUARED_STAKES]) + account[s.FORCED_STAKES]
    extra, most, whole = (float(each / account[s.ROWS]) for each in (account[s.EXTRA], bound, account[s.WHOLE]))
    return extra, most, whole
