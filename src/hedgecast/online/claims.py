"""What both recalibrators' guards share outside their kernels: a decision as stakes, and the bounds on the claims.

`kernels/claims.py` says what a claim is, and docs/guarantees.md proves the bounds.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from hedgecast.decide.decision import Decision
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.measure.intervals import Estimate
from hedgecast.online.exploring import Exploring, table_of_choices
from hedgecast.online.kernels import claims as loops
from hedgecast.online.kernels import exploring as explorer
from hedgecast.online.kernels import pacing_account as account
from hedgecast.online.kernels.states import GuardedState
from hedgecast.online.pacing import NO_ARRAYS, Pacing
from hedgecast.stream.algorithm import FAIR_DRAW, Assessment
from hedgecast.stream.counts import Counts
from hedgecast.stream.fairness.watch import Advice
from hedgecast.stream.hiding import CHOICE, LIMITED_CHOICE, TAKEN
from hedgecast.stream.layout import LARGEST, Layout
from hedgecast.stream.records import Actions
from hedgecast.stream.storing import Ranges

MUCH_OF_A_BOUND = 0.1
MOST_UNANSWERED = 0.1  # As a share of the explored rows.
ACTIONS = [loops.ACTION, loops.RAW_ACTION, loops.PROPOSED_ACTION]  # In a ticket.
ROUNDING = 1e-9
RISK = 0.05  # That the interval for the saving ever misses.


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
    pacing : Pacing, optional
        For one that has a capacity.

    Attributes
    ----------
    unit : float
        What a utility of 1 in the kernels is, in the decision's units.
    ticket : Layout
        The claims' part of a record, which starts as zeros.
    """

    def __init__(
        self,
        decision: Decision | None,
        n_classes: int,
        top_label: bool,
        swap_weight: float,
        exploring: Exploring | None = None,
        pacing: Pacing | None = None,
    ) -> None:
        self.swap_weight = swap_weight
        self.exploring = exploring
        self.pacing = pacing
        self._terms = () if decision is None else decision.table.terms
        self._stakes = np.empty((n_classes if top_label else 0, 0))
        self._fixed_stake = 1.0
        self._thresholds = np.empty(0)
        self.unit = 1.0
        self._ideal = np.zeros(n_classes)
        self._decision = decision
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
            self._ideal = np.maximum(-decision.utility.max(axis=0), 0) / self.unit
        self.n_actions = len(self._stakes)
        terms = enumerate(self._terms, loops.VALUES)
        self._varying = [(place, term.place, term.factor / self.unit) for place, term in terms]
        chooses = exploring or pacing
        self._choices = table_of_choices(decision, self.unit, exploring) if chooses and decision else np.empty((0, 0))
        self.ticket = Layout(loops.TICKET)
        self.ticket.field(width=len(self._terms))
        self._choice_at = self.ticket.part(loops.RATION if pacing else CHOICE) if chooses else None
        self._tallies = explorer.ALL_TALLIES if exploring else loops.TALLIES

    def fresh_arrays(self) -> dict[str, Any]:
        """The claims' part of a new state."""
        tallies = np.zeros(self._tallies.width)
        tallies[loops.SCALE] = self._fixed_stake
        varying: Ints = np.array([(term.action, term.outcome) for term in self._terms], np.int64).reshape(-1, 2)
        return {
            "claims": np.zeros((loops.SWAPS + self.n_actions**2, loops.CLAIM.width)),
            "open_claims": np.zeros(loops.SWAPS + self.n_actions),
            "tallies": tallies,
            "stakes": self._stakes.copy(),
            "varying": varying,
            "thresholds": self._thresholds,
            "choices": self._choices.copy(),
            "versus": np.append(np.zeros(loops.IDEAL), self._ideal),
        } | (self.pacing.fresh_arrays() if self.pacing else NO_ARRAYS)

    def actions_in(self, ticket_start: int) -> Actions | None:
        """The `actions` of an algorithm whose records have their ticket here."""
        if self._decision is None:
            return None
        if self.pacing and self._choice_at is not None:
            place = ticket_start + self._choice_at + TAKEN
            return Actions(place, tuple(self._decision.actions), tuple(self._decision.is_hiding.tolist()))
        names = tuple(self._decision.actions[action] for action in self._decision.order_of_ties())
        return Actions(ticket_start + loops.ACTION, names, tuple(name in self._decision.hides for name in names))

    def heed(self, state: GuardedState, advice: Advice, learned: float) -> None:
        """Let the raw score pass while more outcomes are held back than the tracker has `learned` from."""
        state.versus[loops.PASSES] = advice.held_back > learned

    def choice_in(self, ticket_start: int) -> slice | None:
        """The `choice_at` of an algorithm whose records have their ticket here."""
        if self._choice_at is None:
            return None
        start = ticket_start + self._choice_at
        return slice(start, start + (LIMITED_CHOICE if self.pacing else CHOICE).width)

    def ration_in(self, ticket_start: int) -> slice:
        """Under a capacity: the choice, and all else that the pacing needs."""
        return slice(ticket_start + self.ticket.width - loops.RATION.width, ticket_start + self.ticket.width)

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
        tallies[loops.OVERLAP] += self._open_on_costs(state)
        kept = [loops.SCORED, loops.RAW_BRIER, loops.PASSES]
        arrays["versus"][kept] = state.versus[kept]
        of_swaps = [loops.PRICED, loops.PRICED_STAKES, loops.STAKED, loops.STAKES_ROOT, loops.FIRST_STAKE, loops.SCALE]
        tallies[of_swaps] = arrays["tallies"][of_swaps]
        arrays["tallies"] = tallies
        return state._replace(**arrays)

    def unpriced_tickets(self, cells: Floats) -> Floats:
        """Tickets for rows in these cells that were not issued for this decision."""
        tickets = np.zeros((len(cells), self.ticket.width))
        tickets[:, loops.CELL] = cells
        tickets[:, ACTIONS] = loops.UNPRICED
        return tickets

    def note_amounts(self, cells: Floats, ticket_start: int, amounts: Any) -> None:
        """Write the value of the table's cells that vary: into one record, or into the columns of many."""
        cells[ticket_start + loops.ACTION] = 1
        for place, column, factor in self._varying:
            cells[ticket_start + place] = factor * amounts[column]

    def ranges(self) -> Ranges:
        """As in `Algorithm`."""
        versus = Layout(loops.VERSUS)
        versus.field(0, width=len(self._ideal))
        return {
            "claims": loops.CLAIM.range(),
            "open_claims": (0, LARGEST),
            "tallies": self._tallies.range(),
            "versus": versus.range(),
        } | (self.pacing.ranges(len(self._choices)) if self.pacing else {})

    def limits_of_ticket(self, n_cells: int) -> dict[str, int]:
        """Those that its fields name."""
        return {"last_cell": n_cells - 1, "last_action": self.n_actions - 1, "last_choice": len(self._choices) - 1}

    def growth(self, state: GuardedState, counts: Counts, resolved: int) -> Growth:
        """That of the rows so far or, for more `resolved` rows than there are, of as many like them."""
        tallies = state.tallies
        still_open = (
            (state.open_cells**2).sum()
            + loops.BRIER_WEIGHT * (state.open_claims[: loops.SWAPS] ** 2).sum()
            + self._open_on_costs(state)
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
        growing = 1 + to_come / max(judged, 1)
        unseen = math.sqrt(state.versus[loops.HARM_BLUR] * growing) + state.versus[loops.LOST_HARM] * growing
        scored, raw_brier = state.versus[[loops.SCORED, loops.RAW_BRIER]].tolist()
        found = replace(
            found,
            harm=total / judged if judged else None,
            harm_bound=float(allowance + pressure + state.open_claims[loops.AGAINST_SCORE] + unseen)
            / max(judged + to_come, 1),
            whole_brier=max(raw_brier, 0) / scored if scored else math.inf,
        )

        priced = int(state.tallies[loops.PRICED])
        lacks_data = self._terms and judged and not state.tallies[loops.STAKED]
        unexplorable = int(state.tallies[explorer.UNEXPLORABLE]) if self.exploring else 0
        if self.pacing:
            return self._under_capacity(replace(found, caveats=(*found.caveats, *caveats)), state, self.pacing, to_come)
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
                f"{self.exploring.limit_in_words}. The harm and the error leave them out, and no cost can be stated"
            )
        elif lacks_data:
            caveats.append("there is no promise on costs: they vary by row, and no row came with data=")
        elif self.n_actions:
            found = self._with_regret(found, state, growth, to_come)
            if self._decision is not None:
                found = self._with_extra_cost(found, state, growth, to_come)
            if priced < counts.resolved:
                caveats.append(
                    f"the regret is that of the {priced:,} resolved forecasts that were issued with this decision's "
                    "costs in view"
                )
        return replace(found, caveats=(*found.caveats, *caveats))

    def lost_weight(self, state: GuardedState, counts: Counts, resolved: int) -> float:
        """Over this many rows: those for which the explored rows that got no outcome would have stood."""
        return float(state.versus[loops.LOST_WEIGHT] * max(resolved / max(counts.resolved, 1), 1))

    def _under_capacity(self, found: Assessment, state: GuardedState, pacing: Pacing, to_come: int) -> Assessment:
        """The costs are then those of the actions that were issued, and of the raw score's under the same limit."""
        own = state.pace.tolist()
        compared = own[account.COMPARED]
        caveat = "the extra cost is against the raw score under the same capacity, and no regret is stated"
        found = replace(found, capacity=pacing.status(state, self.unit), caveats=(*found.caveats, caveat))
        if self.exploring:
            lapse = (
                "no bound is promised where a capacity limits which outcomes are seen. The figures are estimates, in "
                "which each explored row stands for those like it"
            )
            found = replace(found, lapse=_with_unanswered(found, state).lapse or lapse)
        if not compared:
            return found
        per_row = self.unit / compared
        extra = per_row * own[account.EXTRA]
        credit = own[account.CREDIT] * math.sqrt(1 + to_come / compared)
        unseen = _margin_of_draws(own[account.BLUR], own[account.JUMP]) + own[account.UNKNOWN] + own[account.OPEN]
        margin = per_row * unseen + ROUNDING * abs(extra)
        return replace(
            found,
            extra_cost=extra,
            extra_cost_bound=self.unit
            * (credit + own[account.MOST_AT_RISK] + own[account.FORCED])
            / (compared + to_come),
            saving=Estimate(-extra, -extra - margin, -extra + margin) if self.exploring else None,
            whole_cost=per_row * max(own[account.RAW_COST], 0),
        )

    def _open_on_costs(self, state: GuardedState) -> float:
        """The open rows' part in the growth of the swaps and of the extra cost."""
        return float(self.swap_weight * ((state.open_claims[loops.SWAPS :] ** 2).sum() + state.versus[loops.OPEN] ** 2))

    def _scale(self, state: GuardedState) -> float:
        priced, stakes, scale = state.tallies[[loops.PRICED, loops.PRICED_STAKES, loops.SCALE]].tolist()
        if not priced:  # Until a row tells better, its stake is taken to be the scale.
            return float(scale or 1.0)
        is_on_its_way_up = self._terms and priced < loops.FEWEST_STAKES
        return float(max(scale, stakes / priced) if is_on_its_way_up else scale)

    def _with_extra_cost(self, found: Assessment, state: GuardedState, growth: Growth, to_come: int) -> Assessment:
        own = state.versus.tolist()
        compared = own[loops.COMPARED]
        growing = 1 + to_come / max(compared, 1)
        scale = self._scale(state)
        unknown = scale * own[loops.OPEN] + own[loops.UNPAID] + growing * own[loops.LOST_STAKES]
        bound = (loops.SWAP_SIGMAS * math.sqrt(own[loops.SQUARES]) + own[loops.COST_BLUR]) * math.sqrt(growing)
        bound += scale * growth.root / math.sqrt(self.swap_weight) + unknown
        bound += max(own[loops.OUTSIZED], 0) + growing * max(own[loops.COMPARED_PAID], 0)
        if not compared:
            return replace(found, extra_cost_bound=self.unit * bound / to_come if to_come else math.inf)
        extra = self.unit * (own[loops.TOTAL] + own[loops.OUTSIZED] + own[loops.COMPARED_PAID]) / compared
        margin = self.unit * (_margin_of_draws(own[loops.COST_BLUR], own[loops.COST_JUMP]) + unknown) / compared
        margin += ROUNDING * abs(extra)
        is_partial = compared < state.tallies[loops.PRICED]
        caveat = f"the extra cost leaves out the forecasts of an earlier release, and covers {compared:,.0f} so far"
        return replace(
            found,
            caveats=(*found.caveats, *[caveat] * bool(is_partial)),
            extra_cost=extra,
            extra_cost_bound=self.unit * bound / (compared + to_come),
            saving=Estimate(-extra, -extra - margin, -extra + margin) if self.exploring else None,
            whole_cost=self.unit * max(own[loops.RAW_COST], 0) / compared,
        )

    def _with_regret(self, found: Assessment, state: GuardedState, growth: Growth, to_come: int) -> Assessment:
        n_actions = self.n_actions
        priced, stakes = state.tallies[[loops.PRICED, loops.PRICED_STAKES]].tolist()
        scale = self._scale(state)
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
            bound += growing * (state.tallies[explorer.MOST_PAID] + state.versus[loops.LOST_STAKES])
            bound += 2 * state.versus[loops.UNPAID]
            if priced and state.tallies[explorer.PAID]:
                paid = self.unit * state.tallies[explorer.PAID] / priced
                caveats.append(
                    f"both costs include exploring, which {'cost' if paid > 0 else 'saved'} {abs(paid):.3g} a row"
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


def _margin_of_draws(spread: float, jump: float) -> float:
    """How far the draws may ever take an estimated total, given its standard deviation and its largest step.

    It is the stitched boundary of Howard, Ramdas, McAuliffe and Sekhon 2021, for Bernstein's condition.
    """
    if not spread:
        return 0.0
    looks = math.log(math.log(2 * max((spread / jump) ** 2, 1.0))) + 0.72 * math.log(2 * 5.2 / RISK)
    return 1.7 * max(spread, jump) * math.sqrt(looks) + 3.4 * jump / 3 * looks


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
