"""The view of how many rounds each forecaster needs."""

from hedgecast.theory.planning import Needs
from hedgecast.views.blocks import (
    Block,
    Grid,
)
from hedgecast.views.view import View


def _needs(result: Needs) -> list[Block]:
    rows = [
        [
            need.forecaster,
            need.covers,
            ", ".join(f"{name}={value}" for name, value in need.settings.items()),
            need.rounds if need.log10_rounds < 12 else f"1e{need.log10_rounds:.0f}",
        ]
        for need in result.needs
    ]
    title = f"Rounds until the bound is {result.error:g}, with no delay"
    return [Grid(title, ["Forecaster", "Error covered", "Settings", "Rounds"], rows)]


View(Needs, _needs)
