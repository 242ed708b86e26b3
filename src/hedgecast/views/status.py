"""The view of a forecaster's status."""

import math
from dataclasses import replace

from hedgecast.kinds import Quantiles
from hedgecast.measure.audit import Audit
from hedgecast.online.results import Status
from hedgecast.views.blocks import (
    MOST_ROWS,
    Block,
    Grid,
    moment,
    percent,
    quoted,
    rounded,
)
from hedgecast.views.view import View, blocks_of


def _input_table(result: Status) -> list[Block]:
    rows = [[each.name, each.gain, "yes" if each.earned else "no"] for each in result.inputs[: 2 * MOST_ROWS]]
    return (
        [Grid("Features and further models", ["", "Log loss saved per row", "Earned its place"], rows)] if rows else []
    )


def _status(result: Status) -> list[Block]:
    counts = {"Issued": result.issued, "Resolved": result.resolved, "Open": result.open, "Expired": result.expired}
    counts |= {"Hidden": result.hidden} if result.hidden else {}
    counts |= {"Held": result.held} if result.held else {}
    figures_and_bounds = {
        "Extra cost: the actions', less the raw score's": (result.extra_cost, result.extra_cost_bound),
        f"Harm: {result.measure}, less the raw score's": (result.harm, result.harm_bound),
        "Swap regret, in the decision's units": (result.regret, result.regret_bound),
        "Coverage error at the worst level" if result.measure == Quantiles.measure else "Calibration error": (
            None if math.isnan(result.error) else result.error,
            result.bound,
        ),
    }
    promises = [[name, *pair] for name, pair in figures_and_bounds.items() if pair != (None, None)]
    return [
        Grid("The forecaster", ["", *counts], [["All rows", *counts.values()]]),
        *[Grid("", ["Per row", "So far", "Promised bound"], promises)] * bool(promises),
        *[f"So far it has saved {result.saving} a row, by an interval that may be read at any time."]
        * bool(result.saving),
        f"{result.promise[0].upper()}{result.promise[1:]}.",
        *capacity_in_words(result),
        *_group_table(result),
        *_input_table(result),
    ]


def capacity_in_words(result: Status) -> list[str]:
    """A sentence for each action that is limited."""
    return [
        f"Capacity for {quoted([each.action])[0]}: {each.used:,} of {each.limit:,} used in the period from "
        f"{moment(each.since)}"
        + f", and {percent(each.share_used)} over all {each.periods:,} periods"
        * (each.periods > 1 and each.share_used >= 0)
        + (
            f". One more would save about {rounded(each.worth, 2)} a period."
            if each.worth
            else ". One more would save nothing."
        )
        for each in result.capacity
    ]


def _group_table(result: Status) -> list[Block]:
    rows = [[f"{each.attribute}: {each.label}", each.resolved, each.error, each.bound] for each in result.groups]
    title = f"The {MOST_ROWS} worst of {len(rows):,} groups" if len(rows) > MOST_ROWS else "By group"
    return [Grid(title, ["", "Resolved", "Error", "Promised bound"], rows[:MOST_ROWS])] if rows else []


def promise_of(status: Status, audited: Audit | None) -> list[Block]:
    """A forecaster's own account. Groups that an audit shows already are left out, so that there is one ranking."""
    if audited is None or not audited.groups:
        return blocks_of(status)
    bounded = [group for group in status.groups if group.bound is not None]
    kept = sum(group.error <= (group.bound or 0) for group in bounded)
    note = f"{len(bounded):,} of {len(status.groups):,} groups have enough rows for a bound on their own error."
    note += f" {kept:,} of those are within it." * bool(bounded)
    return [*blocks_of(replace(status, groups=())), note]


View(Status, _status)
