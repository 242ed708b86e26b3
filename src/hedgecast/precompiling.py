"""Compiling ahead of need, for an image or at a server's start."""

import functools
import itertools
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from hedgecast import jit, progress
from hedgecast.calibrate.logistic import Beta, Platt
from hedgecast.calibrate.venn_abers import VennAbers
from hedgecast.decide.decision import Decision
from hedgecast.decide.rent_or_buy.learned import RentOrBuy
from hedgecast.decide.rent_or_buy.live import LiveRentOrBuy
from hedgecast.inputs import InputError
from hedgecast.ledger import compiling
from hedgecast.measure.audit import audit
from hedgecast.measure.errors import calibration_error
from hedgecast.measure.monitor import Monitor
from hedgecast.measure.summary import Summary
from hedgecast.online.multiclass import MulticlassRecalibrator
from hedgecast.online.quantiles import QuantileRecalibrator
from hedgecast.online.recalibrator import Recalibrator
from hedgecast.stream.fairness import sums
from hedgecast.stream.streaming import Streaming


def precompile(*forecasters: Any) -> None:
    """Compile now what would otherwise be compiled when it is first needed, and keep it in the cache on disk.

    Parameters
    ----------
    *forecasters : Forecaster or LiveRentOrBuy
        Compile only what these need, for single steps, batches and a ledger. They are not changed. With none, it is
        the measures, the calibrators, the recalibrators and rent or buy, which takes a few minutes the first time.

    Examples
    --------
    >>> import hedgecast as hc
    >>> hc.precompile(hc.Recalibrator())
    """
    for each in forecasters:
        if not isinstance(each, Streaming):
            raise InputError(f"precompile takes forecasters, and not a {type(each).__name__}")
    jobs: list[Callable[[], None]] = [] if forecasters else [_for_batches]
    jobs += [functools.partial(_for_stream, each) for each in forecasters or _usual_forecasters()]
    with jit.as_machine_code(), warnings.catch_warnings(action="ignore"):
        for job in progress.stepping(jobs, "Compiling"):
            job()


def _usual_forecasters() -> list[Streaming]:
    """One for each set of kernels."""
    found: list[Streaming] = [LiveRentOrBuy(price=1), QuantileRecalibrator()]
    for decision in (None, Decision.from_costs({"allow": [0, 2], "block": [1, 1]}, hides="block")):
        found += [Recalibrator(decision=decision), Recalibrator(decision=decision, features="x")]
        found.append(MulticlassRecalibrator(decision=decision, n_classes=2))
    return found


def _for_stream(forecaster: Streaming) -> None:
    compiling.for_stream(forecaster.stream)
    compiling.for_retraining(forecaster.stream)
    forecaster.stream.settling.closing_of(0.0, 0.0, 0.0)

    algorithm = forecaster.algorithm
    kernels = algorithm.kernels
    outcome = algorithm.kind.outcome_type(0)
    single_steps = [
        (kernels.distribution, (0,)),
        (kernels.issue, (0.0, 0)),
        (kernels.update, (outcome, 0)),
        (kernels.glimpse, (0, outcome, 0)),
        (kernels.drop, ()),
        (kernels.act if algorithm.choice_at else None, (0.0, 0)),
    ]
    for kernel, rest in single_steps:
        if kernel is not None:
            jit.direct(kernel, (algorithm.state, np.zeros(algorithm.record_width), *rest))
    if forecaster.stream.watch.is_on:
        record = np.zeros(algorithm.record_width)
        of_the_watch: list[tuple[Any, tuple[Any, ...]]] = [
            (sums.note_issued, (record, 0, 0.0, False, False)),
            (sums.note_closed, (record, 0, 0.0, False, False, 0)),
            (sums.note_overdue, (record, 0)),
            (sums.is_mute, (record,)),
            (sums.note_answered, (0,)),
            (sums.let_go, (0,)),
            (sums.calls_for_review, (0.0,)),
        ]
        for kernel, rest in of_the_watch:
            jit.direct(kernel, (forecaster.stream.watch.sums, *rest))


def _for_batches() -> None:
    """These kernels are compiled by using them, on a small log."""
    rng = np.random.default_rng(0)
    p = rng.random(200)
    y = rng.random(200) < p
    shops = [f"shop {row % 20}" for row in range(200)]
    for weights, clusters in itertools.product((None, 1 + p), (None, shops)):
        audit(y, p, sample_weight=weights, clusters=clusters)
        calibration_error(y, p, sample_weight=weights)
        Summary().update(y, p, weights, clusters=clusters).audit()
    for calibrator in (Platt(), Beta(), VennAbers()):
        calibrator.fit(p, y).predict(p)
    Monitor().update(y, p)
    RentOrBuy(price=1).fit(p, 3 * p)
    Decision.for_quantity(under=1, over=1).act(p, levels=0.5)
