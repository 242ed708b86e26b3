"""Building a forecaster from options, and describing where it stands."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np

from hedgecast.cli.options import Acting, option, parse_age
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, scores
from hedgecast.online.forecaster import Forecaster
from hedgecast.online.multiclass import MulticlassRecalibrator
from hedgecast.online.recalibrator import Recalibrator
from hedgecast.online.results import Forecasts
from hedgecast.stream.streaming import Streaming
from hedgecast.tables.fields import Compact
from hedgecast.theory.hedging import Calibeater, FosterHart
from hedgecast.theory.simplex import SimplexHedger
from hedgecast.theory.tree import TreeCal

_PANEL = "The forecaster"


@dataclass(frozen=True)
class Forecasting:
    """The options that choose a forecaster."""

    method: Annotated[
        Literal["recalibrator", "calibeater", "foster-hart", "simplex-hedger", "tree-cal"],
        option("Which forecaster to run.", None, _PANEL),
    ] = "recalibrator"
    groups: Annotated[
        list[str] | None,
        option("Keep each group of this column calibrated too. Repeatable.", "COL", _PANEL, "--groups"),
    ] = None
    feature: Annotated[
        list[str] | None, option("Sharpen the forecasts with this column. Repeatable.", "COL", _PANEL)
    ] = None
    settle_after: Annotated[
        str | None,
        option("Learn from every row at this age (rows, or such as 7d), however soon its outcome came.", "AGE", _PANEL),
    ] = None
    expire_after: Annotated[str | None, option("Stop waiting for an outcome at this age.", "AGE", _PANEL)] = None
    on_expiry: Annotated[str, option("What silence at that age means: drop, or a class number.", "WHAT", _PANEL)] = (
        "drop"
    )

    def build(
        self, n_classes: int, decision: Decision | None, scale: Any, seed: int | None, models: int, acting: Acting
    ) -> Forecaster:
        """The forecaster that these options describe."""
        shared: dict[str, Any] = {
            "seed": seed,
            "settle_after": parse_age(self.settle_after, "--settle-after"),
            "expire_after": parse_age(self.expire_after, "--expire-after"),
            "on_expiry": int(self.on_expiry) if self.on_expiry.isdecimal() else self.on_expiry,
        }
        if decision and decision.n_classes != n_classes:
            raise InputError(f"each action needs {n_classes} numbers, one per outcome, and has {decision.n_classes}")
        if (self.feature or models > 1) and self.method != "recalibrator":
            raise InputError("features and further models are for the recalibrator")
        if n_classes > 2 and (models > 1 or self.method in ("calibeater", "foster-hart")):
            raise InputError(f"{'--model' if models > 1 else f'--method {self.method}'} is for yes-or-no outcomes")
        if acting != Acting() and self.method != "recalibrator":
            raise InputError("--hides, --explore and --capacity are for the recalibrator")
        shared |= acting.settings(decision)
        if self.method == "recalibrator" and n_classes > 2:
            return MulticlassRecalibrator(
                decision=decision, n_classes=n_classes, groups=self.groups, features=self.feature, scale=scale, **shared
            )
        if self.method == "recalibrator":
            return Recalibrator(
                decision=decision, groups=self.groups, features=self.feature, models=models, scale=scale, **shared
            )
        if self.groups or scale != "probability":
            raise InputError(f"--method {self.method} takes neither --groups nor --scale")
        if self.method in ("calibeater", "foster-hart"):
            return (Calibeater if self.method == "calibeater" else FosterHart)(**shared)
        return (TreeCal if self.method == "tree-cal" else SimplexHedger)(n_classes=n_classes, **shared)


def forecast_columns(forecasts: Floats, n_scores: int, decision: Decision | None, data: Any) -> list[Any]:
    """A column of forecasts for each column of scores, and then those of `action_names`."""
    p = scores(forecasts)
    columns = [1 - p, p] if n_scores == 2 else list(np.atleast_2d(p.T))
    if isinstance(forecasts, Forecasts) and decision:
        return [*columns, forecasts.action, *[forecasts.propensity, forecasts.explored] * bool(decision.hides)]
    return columns + ([decision.act(p, data=data)] if decision else [])


def action_names(decision: Decision | None, prefix: str) -> list[str]:
    """The columns that a decision adds to a file of forecasts."""
    names = [] if decision is None else ["action", "propensity", "explored"] if decision.hides else ["action"]
    return [prefix + name for name in names]


def compact_times(forecaster: Streaming) -> Compact:
    """How this forecaster needs times such as 20240131 to be read."""
    clock = forecaster.stream.clock
    if clock.unit == "numbers" and clock.now > 1e7:  # It has taken them as plain numbers so far.
        return "numbers"
    has_plain_age = forecaster.stream.settling.has_deadline and clock.unit != "dates"
    return "days" if has_plain_age else "dates"
