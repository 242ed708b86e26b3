"""Measure how far probabilities can be trusted, repair them, and act on them."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hedgecast.calibrate.auto import AutoCalibrator
    from hedgecast.calibrate.base_rate import BaseRate
    from hedgecast.calibrate.calibrator import Calibrator
    from hedgecast.calibrate.histogram import Histogram
    from hedgecast.calibrate.isotonic import Isotonic
    from hedgecast.calibrate.logistic import Beta, Platt
    from hedgecast.calibrate.temperature import Temperature
    from hedgecast.calibrate.venn_abers import VennAbers
    from hedgecast.decide.compare import compare
    from hedgecast.decide.decision import Decision
    from hedgecast.decide.rent_or_buy.learned import RentOrBuy
    from hedgecast.decide.triage.queue import TriageQueue
    from hedgecast.decide.triage.strategy import Triage
    from hedgecast.inputs import InputError
    from hedgecast.ledger.ledger import Ledger
    from hedgecast.measure.audit import Audit, audit
    from hedgecast.measure.costs import cost_curve
    from hedgecast.measure.decomposition import decompose
    from hedgecast.measure.errors import calibration_error
    from hedgecast.measure.monitor import Monitor
    from hedgecast.measure.ranking import auc, roc_curve
    from hedgecast.measure.reliability import calibration_error_bound, reliability_curve
    from hedgecast.measure.scores import brier_score, log_loss, ranked_probability_score, skill_score
    from hedgecast.measure.significance import calibration_test
    from hedgecast.measure.slope import calibration_slope
    from hedgecast.measure.smooth import smooth_calibration_error
    from hedgecast.measure.summary import Summary
    from hedgecast.online.backtesting import backtest
    from hedgecast.online.forecaster import Forecaster
    from hedgecast.online.hedging import Calibeater, FosterHart, Rounder
    from hedgecast.online.multiclass import MulticlassRecalibrator
    from hedgecast.online.planning import rounds_needed
    from hedgecast.online.recalibrator import Recalibrator
    from hedgecast.online.simplex import SimplexHedger
    from hedgecast.online.tree import TreeCal
    from hedgecast.saving import load, register, save
    from hedgecast.tables.flights import flights

__version__ = "0.1.0"

__all__ = [
    "Audit",
    "AutoCalibrator",
    "BaseRate",
    "Beta",
    "Calibeater",
    "Calibrator",
    "Decision",
    "Forecaster",
    "FosterHart",
    "Histogram",
    "InputError",
    "Isotonic",
    "Ledger",
    "Monitor",
    "MulticlassRecalibrator",
    "Platt",
    "Recalibrator",
    "RentOrBuy",
    "Rounder",
    "SimplexHedger",
    "Summary",
    "Temperature",
    "TreeCal",
    "Triage",
    "TriageQueue",
    "VennAbers",
    "auc",
    "audit",
    "backtest",
    "brier_score",
    "calibration_error",
    "calibration_error_bound",
    "calibration_slope",
    "calibration_test",
    "compare",
    "cost_curve",
    "decompose",
    "flights",
    "load",
    "log_loss",
    "ranked_probability_score",
    "register",
    "reliability_curve",
    "roc_curve",
    "rounds_needed",
    "save",
    "skill_score",
    "smooth_calibration_error",
]

# Each name is imported from its module on first use, so that `import hedgecast` costs next to nothing.
_MODULES = {
    "calibrate.auto": ("AutoCalibrator",),
    "calibrate.base_rate": ("BaseRate",),
    "calibrate.calibrator": ("Calibrator",),
    "calibrate.histogram": ("Histogram",),
    "calibrate.isotonic": ("Isotonic",),
    "calibrate.logistic": ("Beta", "Platt"),
    "calibrate.temperature": ("Temperature",),
    "calibrate.venn_abers": ("VennAbers",),
    "decide.compare": ("compare",),
    "decide.decision": ("Decision",),
    "decide.rent_or_buy.learned": ("RentOrBuy",),
    "decide.triage.queue": ("TriageQueue",),
    "decide.triage.strategy": ("Triage",),
    "inputs": ("InputError",),
    "ledger.ledger": ("Ledger",),
    "measure.audit": ("Audit", "audit"),
    "measure.costs": ("cost_curve",),
    "measure.decomposition": ("decompose",),
    "measure.errors": ("calibration_error",),
    "measure.monitor": ("Monitor",),
    "measure.ranking": ("auc", "roc_curve"),
    "measure.reliability": ("calibration_error_bound", "reliability_curve"),
    "measure.scores": ("brier_score", "log_loss", "ranked_probability_score", "skill_score"),
    "measure.significance": ("calibration_test",),
    "measure.slope": ("calibration_slope",),
    "measure.smooth": ("smooth_calibration_error",),
    "measure.summary": ("Summary",),
    "online.backtesting": ("backtest",),
    "online.forecaster": ("Forecaster",),
    "online.hedging": ("Calibeater", "FosterHart", "Rounder"),
    "online.multiclass": ("MulticlassRecalibrator",),
    "online.planning": ("rounds_needed",),
    "online.recalibrator": ("Recalibrator",),
    "online.simplex": ("SimplexHedger",),
    "online.tree": ("TreeCal",),
    "saving": ("load", "register", "save"),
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
