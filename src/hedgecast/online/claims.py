"""What both recalibrators' guards share outside their kernels: a decision as stakes, and the bounds on the claims.

`kernels/claims.py` says what a claim is, and docs/guarantees.md proves the bounds.
"""

import math
import sys
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.online.exploring import Exploring
from hedgecast.online.kernels import claims as loops
from hedgecast.online.kernels import exploring as explorer
from hedgecast.online.kernels.states import GuardedState
from hedgecast.stream.algorithm import FAIR_DRAW, Assessment, Counts, Ranges
from hedgecast.stream.hiding import CHOICE_WIDTH, HIDDEN

LARGEST = sys.float_info.max
MUCH_OF_A_BOUND = 0.1
MOST_UNANSWERED = 0.1  # As a share of the explored rows.


class Growth(NamedTuple):
    """A bound on the root of the expected sum of squared pressures: `head_start + sqrt(squared)`."""

    squared: float
    head_start: float

    @property
    def root(self) -> float:
        """The bound."""
        return self.head_start + math.sqrt(self.squared)


class Claims:
    """The layout of the Brier claims and of a decision's swaps, and what a state's sums come to.

    Parameters
    ----------
    decision : Decision or None
    n_classes : int
    top_label : bool
        Whether no decision stands for picking the top label. Otherwise there are then no swaps.
    swap_weight : float
        That of the guard's kernels.
    exploring : Exploring, optional
        For a decision that hides outcomes.

    Attributes
    ----------
    unit : float
        What a utility of 1 in the kernels is, in the decision's units.
    ticket_width : int
        That of the claims' part of a record, which starts as zeros.
    """

    def __init__(
        self,
        decision: Decision | None,
        n_classes: int,
        top_label: bool,
        swap_weight: float,
        exploring: Exploring | None = None,
    ) -> None:
        self.swap_weight = swap_weight
        self.exploring = exploring
        self._terms = () if decision is None else decision.table.terms
        self._stakes = np.empty((n_classes if top_label else 0, 0))
        self._fixed_stake = 1.0
        self._thresholds = np.empty(0)
        self.unit = 1.0
        if decision is not None and self._terms:
            # A power of two keeps the products in range, and changes no comparison.
            largest = max(np.abs(decision.table.constants).max(), *(abs(term.factor) for term in self._terms))
            self.unit = 2.0 ** math.frexp(largest)[1]
            self._stakes = decision.table.constants / self.unit
            self._fixed_stake = 0.0
        elif decision is not None:
            self.unit = float(np.ptp(decision.utility, axis=0).max()) or 1.0
            self._stakes = decision.in_order_of_ties()
            self._thresholds = decision.thresholds if n_classes == 2 else self._thresholds
            self._fixed_stake = float(np.ptp(self._stakes, axis=0).max())
        self.n_actions = len(self._stakes)
        self._choices = exploring.table(decision, self.unit) if exploring and decision else np.empty((0, 0))
        self.ticket_width = loops.VALUES + len(self._terms) + (CHOICE_WIDTH if exploring else 0)

    def fresh_arrays(self) -> dict[str, Any]:
        """The claims' part of a new state."""
        tallies = np.zeros(explorer.ALL_TALLIES if self.exploring else loops.TALLIES)
        tallies[loops.SCALE] = self._fixed_stake
        varying: Ints = np.array([(term.action, term.outcome) for term in self._terms], np.int64).reshape(-1, 2)
        return {
            "claims": np.zeros((loops.SWAPS + self.n_actions**2, 3)),
            "open_claims": np.zeros(loops.SWAPS + self.n_actions),
            "tallies": tallies,
            "stakes": self._stakes.copy(),
            "varying": varying,
            "thresholds": self._thresholds,
            "choices": self._choices.copy(),
        }

    def choice_in(self, ticket_start: int) -> slice | None:
        """The `choice_at` of an algorithm whose records have their ticket here."""
        end = ticket_start + self.ticket_width
        return slice(end - CHOICE_WIDTH, end) if self.exploring else None

    def with_hidden(self, state: GuardedState, counts: Counts, resolved: int) -> tuple[Counts, int]:
        """The counts and a number of resolved rows as the claims have them, which take in hidden rows too."""
        estimated = int(state.tallies[explorer.ESTIMATED]) if self.exploring else 0
        to_come = (resolved - counts.resolved) * estimated // max(counts.resolved, 1)
        return replace(counts, dropped=counts.dropped - estimated), resolved + estimated + to_come

    def blur(self, state: GuardedState, counts: Counts, resolved: int) -> float:
        """Over this many rows: the root of Σ(1/π − 1), or how far a weighted sum may stray from the true one."""
        if not self.exploring:
            return 0.0
        return math.sqrt(state.tallies[explorer.BLUR] * max(resolved / max(counts.resolved, 1), 1))

    def carried_over(self, state: GuardedState) -> Any:
        """A state that was laid out for another decision, with its swaps started afresh for this one."""
        arrays = self.fresh_arrays()
        arrays["claims"][: loops.SWAPS] = state.claims[: loops.SWAPS]
        arrays["open_claims"][: loops.SWAPS] = state.open_claims[: loops.SWAPS]
        tallies = state.tallies.copy()
        tallies[loops.OVERLAP] += self.swap_weight * (state.open_claims[loops.SWAPS :] ** 2).sum()
        of_swaps = [loops.PRICED, loops.PRICED_STAKES, loops.STAKED, loops.STAKES_ROOT, loops.FIRST_STAKE, loops.SCALE]
        tallies[of_swaps] = arrays["tallies"][of_swaps]
        arrays["tallies"] = tallies
        return state._replace(**arrays)

    def unpriced_tickets(self, cells: Floats) -> Floats:
        """Tickets for rows in these cells that were not issued for this decision."""
        tickets = np.zeros((len(cells), self.ticket_width))
        tickets[:, loops.CELL] = cells
        tickets[:, loops.ACTION] = loops.UNPRICED
        return tickets

    def note_amounts(self, tickets: Floats, amounts: Floats) -> None:
        """Write each row's value of the cells that vary."""
        tickets[:, loops.ACTION] = 1
        for place, term in enumerate(self._terms):
            tickets[:, loops.VALUES + place] = term.factor / self.unit * amounts[:, term.place]

    def ranges(self) -> Ranges:
        """As in `Algorithm`."""
        least = np.where(np.arange(explorer.ALL_TALLIES) == explorer.PAID, -LARGEST, 0) if self.exploring else 0
        return {"claims": ([-LARGEST, 0, -LARGEST], LARGEST), "open_claims": (0, LARGEST), "tallies": (least, LARGEST)}

    def ticket_range(self, n_cells: int) -> Floats:
        """The least and the most of each place in a ticket."""
        ends = np.tile([-LARGEST, LARGEST], (self.ticket_width, 1))
        ends[loops.CELL] = loops.UNGUARDED, n_cells - 1
        ends[loops.ACTION] = loops.UNPRICED, self.n_actions - 1
        ends[[loops.STAKE, loops.SCALE_AT_ISSUE], 0] = 0
        if self.exploring:
            ends[-CHOICE_WIDTH:] = (0, HIDDEN - 1), (0, 1), (-1, len(self._choices) - 1)
        return ends

    def growth(self, state: GuardedState, counts: Counts, resolved: int) -> Growth:
        """That of the rows so far or, for more `resolved` rows than there are, of as many like them."""
        tallies = state.tallies
        still_open = (
            (state.open_cells**2).sum()
            + loops.BRIER_WEIGHT * (state.open_claims[: loops.SWAPS] ** 2).sum()
            + self.swap_weight * (state.open_claims[loops.SWAPS :] ** 2).sum()
        )
        so_far = tallies[loops.OVERLAP] + still_open + 2 * tallies[loops.SHORTFALL]
        rows = tallies[loops.JUDGED] + counts.n_open
        per_row = so_far / rows if tallies[loops.JUDGED] else 1.0
        return Growth(float(so_far + per_row * (resolved - counts.resolved)), float(tallies[loops.HEAD_START]))

    def assess(self, found: Assessment, state: GuardedState, counts: Counts, resolved: int) -> Assessment:
        """Add the harm and the regret to an assessment. The bounds are those after this many `resolved` rows."""
        growth = self.growth(state, counts, resolved)
        to_come = resolved - counts.resolved
        judged = int(state.tallies[loops.JUDGED])
        total, squares = state.claims[loops.AGAINST_SCORE, [loops.TOTAL, loops.SQUARES]].tolist()
        allowance = loops.BRIER_SIGMAS * math.sqrt(squares * (1 + to_come / max(judged, 1)) + 1)
        pressure = growth.root / math.sqrt(loops.BRIER_WEIGHT)
        caveats = []
        if judged < counts.resolved:
            caveats.append(f"the harm leaves out the forecasts of an earlier release, and covers {judged:,} so far")
        found = replace(
            found,
            harm=total / judged if judged else None,
            harm_bound=float(allowance + pressure + state.open_claims[loops.AGAINST_SCORE]) / max(judged + to_come, 1),
        )

        priced = int(state.tallies[loops.PRICED])
        lacks_data = self._terms and judged and not state.tallies[loops.STAKED]
        unexplorable = int(state.tallies[explorer.UNEXPLORABLE]) if self.exploring else 0
        if self.exploring and counts.hidden > unexplorable:
            caveats.append(
                f"actions hid {counts.hidden:,} outcomes, so the figures are estimates in which each explored row "
                "stands for those like it. The bounds allow for that, if every explored row's outcome is reported"
            )
        if self.exploring:
            found = _with_unanswered(found, state)
        if self.exploring and unexplorable:
            caveats.append(
                f"nothing is known of the {unexplorable:,} rows that could not be explored, "
                f"{self.exploring.limit_in_words}. The harm and the error leave them out, and no regret can be stated"
            )
        elif lacks_data:
            caveats.append("there is no promise for the regret: the costs vary by row, and no row came with data=")
        elif self.n_actions:
            found = self._with_regret(found, state, growth, to_come)
            if priced < counts.resolved:
                caveats.append(
                    f"the regret is that of the {priced:,} resolved forecasts that were issued with this decision's "
                    "costs in view"
                )
        return replace(found, caveats=(*found.caveats, *caveats))

    def _with_regret(self, found: Assessment, state: GuardedState, growth: Growth, to_come: int) -> Assessment:
        n_actions = self.n_actions
        priced, stakes, scale = state.tallies[[loops.PRICED, loops.PRICED_STAKES, loops.SCALE]].tolist()
        if not priced:  # Until a row tells better, its stake is taken to be the scale.
            scale = scale or 1.0
        elif self._terms and priced < loops.FEWEST_STAKES:  # The scale is still on its way up.
            scale = max(scale, stakes / priced)
        swaps = state.claims[loops.SWAPS :].reshape(n_actions, n_actions, 3)
        regret = float((swaps[:, :, loops.TOTAL] + swaps[:, :, loops.OUTSIZED]).max(axis=1).sum())
        outsized = swaps[:, :, loops.OUTSIZED].max(axis=1).sum()
        noise = np.sqrt(swaps[:, :, loops.SQUARES].max(axis=1)).sum() * math.sqrt(1 + to_come / max(priced, 1))
        pressure = growth.root * math.sqrt(n_actions * (n_actions - 1) / self.swap_weight)
        bound = loops.SWAP_SIGMAS * noise + scale * (pressure + state.open_claims[loops.SWAPS :].sum())
        caveats = []
        if outsized > MUCH_OF_A_BOUND * bound and priced >= loops.FEWEST_STAKES:
            caveats.append(
                f"some rows had over {loops.MOST_SCALES:.0f} times the usual at stake. The guard does not cover what "
                f"lies beyond that, which added {self.unit * outsized / priced:.3g} a row to the regret's bound"
            )
        bound += outsized
        if self.exploring:
            regret = max(regret + float(state.tallies[explorer.PAID]), 0.0)
            growing = 1 + to_come / max(priced, 1)
            bound += math.sqrt(n_actions * growing) * state.tallies[explorer.SWAP_BLUR]
            bound += growing * state.tallies[explorer.MOST_PAID]
            if priced and state.tallies[explorer.PAID]:
                paid = self.unit * state.tallies[explorer.PAID] / priced
                caveats.append(
                    f"the regret includes exploring, which {'cost' if paid > 0 else 'saved'} {abs(paid):.3g} a row"
                )
        if not (priced or to_come) and n_actions > 1:
            bound = math.inf
        return replace(
            found,
            regret=self.unit * regret / priced if priced else None,
            regret_bound=self.unit * float(bound) / max(priced + to_come, 1),
            mean_stake=self.unit * (stakes / priced if priced else scale),
            caveats=(*found.caveats, *caveats),
        )


def _with_unanswered(found: Assessment, state: GuardedState) -> Assessment:
    """An explored row with no outcome leaves out all the hidden ones for which it stands."""
    let_through, answered, lost = map(int, state.tallies[[explorer.LET_THROUGH, explorer.ANSWERED, explorer.LOST]])
    if lost > MOST_UNANSWERED * (answered + lost):
        lapse = f"nothing is promised, since {lost:,} of the {let_through:,} explored rows closed with no outcome"
        return replace(found, lapse=lapse)
    if (n_open := let_through - answered - lost) > MOST_UNANSWERED * let_through:
        caveat = (
            f"{n_open:,} of the {let_through:,} explored rows are still open. Until their outcomes come, the figures "
            "take the hidden rows that they stand for to have been forecast rightly"
        )
        return replace(found, caveats=(*found.caveats, caveat))
    return found


def promise_on(cells: str) -> str:
    """What a guard promises, whose error is measured on these `cells`."""
    return (
        f"whatever the outcomes, each figure is expected to stay within its bound, {FAIR_DRAW}. The error is on {cells}"
    )


def head_start(biases: Floats, allowances: Floats, n_open: int, reach: float) -> float:
    """For a state from before the claims: the root of its squared pressures, and all that its open rows could add."""
    return float(np.linalg.norm(np.maximum(np.abs(biases) - allowances, 0)) + n_open * reach)
