"""Measure how far probabilities can be trusted, repair them, and act on them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hedgecast.decide.decision import Decision
    from hedgecast.inputs import InputError
    from hedgecast.measure.decomposition import decompose
    from hedgecast.measure.errors import calibration_error
    from hedgecast.measure.scores import brier_score, log_loss
    from hedgecast.online.forecaster import Forecaster
    from hedgecast.online.hedging import Calibeater, FosterHart, Rounder
    from hedgecast.online.recalibrator import Recalibrator
    from hedgecast.saving import load, save
    from hedgecast.tables.flights import flights

__version__ = "0.1.0"

__all__ = [
    "Calibeater",
    "Decision",
    "Forecaster",
    "FosterHart",
    "InputError",
    "Recalibrator",
    "Rounder",
    "brier_score",
    "calibration_error",
    "decompose",
    "flights",
    "load",
    "log_loss",
    "save",
]

# Each name is imported from its module on first use, so that `import hedgecast` costs next to nothing.
_MODULES = {
    "decide.decision": ("Decision",),
    "inputs": ("InputError",),
    "measure.decomposition": ("decompose",),
    "measure.errors": ("calibration_error",),
    "measure.scores": ("brier_score", "log_loss"),
    "online.forecaster": ("Forecaster",),
    "online.hedging": ("Calibeater", "FosterHart", "Rounder"),
    "online.recalibrator": ("Recalibrator",),
    "saving": ("load", "save"),
    "tables.flights": ("flights",),
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(importlib.import_module(f"hedgecast.{module}"), name)
            return value
    raise AttributeError(f"module 'hedgecast' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
