"""What the two recalibrators had learned in earlier formats. Whatever a format lacks starts afresh."""

import math
from typing import Any

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.online.claims import Claims
from hedgecast.online.context_recalibration import ContextRecalibration
from hedgecast.online.kernels import claims, exploring, gates, guard, multiclass_guard, numbers
from hedgecast.online.multiclass_recalibration import MulticlassRecalibration
from hedgecast.online.recalibration import Recalibration
from hedgecast.saving import stored_array
from hedgecast.stream.counts import Counts


def as_binary(algorithm: Recalibration, saved: dict[str, Any]) -> dict[str, Any]:
    """A saved state, with all the arrays that today's has."""
    state = algorithm.state
    cells = stored_array(saved, "cells", (None, *state.cells.shape[1:]))
    missing: dict[str, Any] = {"open_cells": np.zeros(cells.shape[:2]), "runs": state.runs}
    if "gates" not in saved:  # Format 1 has none, and its spare variance follows from its cells.
        missing["gates"] = np.where(np.arange(len(state.gates)) == gates.ISSUED, saved["book"]["issued"], 0.0)
        missing["spare"] = np.maximum((cells[:, :, guard.COUNT] / 4 - cells[:, :, guard.NOISE]).sum(axis=1), 0)
    if isinstance(algorithm, ContextRecalibration):
        # Format 2 learned its other weights without the swing's, so those start as sure to be 0, and come in by drift.
        missing |= {"windows": state.windows, "labelled": state.labelled, "swing": np.zeros(4), "learned_as_labels": []}
    return missing | _with_claims(algorithm.claims, saved)


def finish_binary(algorithm: Recalibration, counts: Counts, saved: dict[str, Any]) -> None:
    """Once that has been loaded: work out what follows from it."""
    state = algorithm.state
    if "claims" not in saved:
        variances = state.cells[:, :, guard.NOISE] + state.spare[:, None] / state.cells.shape[1]
        allowances = guard.SIGMAS * np.sqrt((variances + 1) * algorithm.widening(counts))
        reach = math.sqrt(1 + len(algorithm.groups.attributes))
        state.tallies[claims.HEAD_START] = _head_start(state.cells[:, :, guard.BIAS], allowances, counts.n_open * reach)
    is_of_format_2 = isinstance(algorithm, ContextRecalibration) and "learned_as_labels" not in saved
    if isinstance(algorithm, ContextRecalibration) and is_of_format_2 and (counts.issued or state.keys.any()):
        had_numbers = state.numbers[: len(algorithm.features), numbers.COUNT] > 0
        algorithm.learned_as_labels = [
            name for name, had in zip(algorithm.features, had_numbers, strict=True) if not had
        ]


def as_multiclass(algorithm: MulticlassRecalibration, saved: dict[str, Any]) -> dict[str, Any]:
    """As `as_binary`."""
    missing = {name: getattr(algorithm.state, name) for name in ("residuals", "gates", "tested", "runs", "open_cells")}
    return missing | _with_claims(algorithm.claims, saved)


def finish_multiclass(algorithm: MulticlassRecalibration, counts: Counts, saved: dict[str, Any]) -> None:
    """As `finish_binary`."""
    state = algorithm.state
    if "claims" not in saved:
        state.tested[0] = state.scalars[multiclass_guard.UPDATES]
        biases, noise = np.moveaxis(state.regions, 2, 0)
        allowances = multiclass_guard.SIGMAS * np.sqrt((noise + 1) * algorithm.widening(counts))
        state.tallies[claims.HEAD_START] = _head_start(biases, allowances, counts.n_open * math.sqrt(2))


def _with_claims(own: Claims, saved: dict[str, Any]) -> dict[str, Any]:
    """The claims came in format 3, and `versus` in format 4. The weights of the rows that were lost are not known."""
    fresh = own.fresh_arrays()
    if own.exploring and "versus" not in saved:
        versus = fresh["versus"]
        tallies = saved["tallies"]
        reach = 2  # On the harm, for a vector. That of one probability is less.
        lost = tallies[exploring.LOST] / (own.exploring.share * exploring.LEAST_SHARE or 1)
        versus[claims.HARM_BLUR] = (2 * reach) ** 2 * tallies[exploring.BLUR]
        versus[claims.LOST_WEIGHT] = lost
        versus[[claims.LOST_HARM, claims.LOST_STAKES]] = 2 * reach * lost, 2 * lost * tallies[claims.SCALE]
    return fresh | saved


def _head_start(biases: Floats, allowances: Floats, open_reach: float) -> float:
    """For a state from before the claims: the root of its squared pressures, and all that its open rows could add."""
    return float(np.linalg.norm(np.maximum(np.abs(biases) - allowances, 0)) + open_reach)
