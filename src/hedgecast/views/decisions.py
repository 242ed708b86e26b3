"""The wording of a decision's review, and of a triage plan."""

from typing import Any

from hedgecast.decide.reviews import Review
from hedgecast.decide.triage.strategy import Plan
from hedgecast.views.blocks import MOST_ROWS, Block, Grid, formatted
from hedgecast.views.view import View


def side_by_side(reviews: dict[str, Review]) -> list[Block]:
    """One table for the same decision made on several sets of forecasts."""
    each = list(reviews.values())
    as_cost = all(review.utility <= 0 for review in each)
    common = [*each[0].shares]
    if len(common) > MOST_ROWS:
        common = sorted(common, key=lambda action: -each[0].shares[action])[:MOST_ROWS]
    rows: list[list[Any]] = [
        ["Cost" if as_cost else "Utility", *(r.cost if as_cost else r.utility for r in each)],
        ["Swap regret", *(r.swap_regret for r in each)],
        ["Its bound, from calibration error", *(r.regret_bound for r in each)],
        ["Regret against the best fixed action", *(r.external_regret for r in each)],
        *([f"Share of rows: {action}", *(f"{r.shares[action]:.1%}" for r in each)] for action in common),
    ]
    if each[0].capacity_worth:
        return [Grid("The decision, per row", ["", *reviews], [rows[0], *rows[4:]])]
    swaps = [
        f"The swap that would have gained most{name and f' ({name.lower()})'}: {swap.better!r} in place of "
        f"{swap.played!r}, by {review.swap_gain} per row."
        for name, review in reviews.items()
        if (swap := review.best_swap)
    ]
    verdict = " ".join(swaps) or "No swap of one action for another would have gained."
    if not swaps and (gain := each[-1].swap_gain) and gain.value > 0:
        verdict = f"No swap of one action for another gained by more than noise. The best gained {gain} per row."
    return [Grid("The decision, per row", ["", *reviews], rows), verdict]


def _review(result: Review) -> list[Block]:
    blocks = side_by_side({"": result})
    if result.threshold_cost is not None:
        saved = result.threshold_cost - result.cost
        share = f", or {abs(saved) / result.threshold_cost:.1%}" if result.threshold_cost > 0 else ""
        blocks.append(
            f"The single threshold that is best in hindsight costs {formatted(result.threshold_cost)} per row. This "
            f"costs {formatted(abs(saved))} {'less' if saved >= 0 else 'more'}{share}."
        )
    return [*blocks, *capacity_notes(result.capacity_worth)]


def capacity_notes(worth: dict[Any, float]) -> list[str]:
    """What more capacity would save."""
    return [
        f"Room for one more {action!r} is expected to save {formatted(saved)}, each time that the capacity comes."
        for action, saved in worth.items()
    ]


def _plan(result: Plan) -> list[Block]:
    first = result.order[:MOST_ROWS]
    rows = [[i, row, "set aside" if result.set_aside[row] else "finish"] for i, row in enumerate(first, 1)]
    title = f"{len(result.order):,} jobs, at an expected cost of {formatted(result.expected_cost)}"
    return [Grid(title, ["Turn", "Row", "If it proves low"], rows)]


View(Review, _review)
View(Plan, _plan)
