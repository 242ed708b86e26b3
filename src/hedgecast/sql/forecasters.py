"""A `Recalibrator`'s hint as SQL, frozen as it stands. It mirrors the kernels, step by step."""

import numpy as np

from hedgecast.inputs.labels import identity
from hedgecast.online.kernels import gates, guard
from hedgecast.online.kernels import recalibrator as loops
from hedgecast.online.recalibrator import Recalibrator
from hedgecast.sql.expressions import clipped, expit, in_steps, linear, logit, number, pieces
from hedgecast.sql.labels import by_label


def of_recalibrator(forecaster: Recalibrator, x: str) -> str:
    """What it would forecast next for a score on its working scale, if its guard had nothing to correct."""
    stream = forecaster.stream.twin(forecaster.stream.present)
    stream.catch_up(stream.present, stream.memory)
    state = stream.algorithm.state
    most = loops.MOST_LOGIT

    # A score of exactly 0 or 1 has a learned logit of its own, and each group has a shift.
    groups = forecaster.algorithm.groups
    shifts = ["0"]
    for place, name in enumerate(groups.attributes):
        own = {label: group for (attribute, label), group in groups.numbers.items() if attribute == place}
        values = {identity(label): number(state.shifts[group, loops.SHIFT]) for label, group in own.items()}
        shifts.append(by_label(name, values, "0"))
    steps = [{"score": x, "by_group": f"({' + '.join(shifts)})"}]
    if forecaster.scale == "logit":
        steps += [{"z": clipped("score", -most, most), "shift": "by_group"}, {"raw": expit("z")}]
    else:
        zero, one = (number(state.scalars[end]) for end in (loops.LOGIT_OF_ZERO, loops.LOGIT_OF_ONE))
        steps.append({"odds": _by_end("0", "0", logit("score")), "shift": f"by_group + {_by_end(zero, one, '0')}"})
        steps.append({"z": clipped("odds", -most, most)})
        inside = f"CASE WHEN z = odds THEN score ELSE {expit('z')} END"
        steps.append({"raw": _by_end(number(loops.CERTAINTY), number(1 - loops.CERTAINTY), inside)})

    # The mixture of the maps, less the bias that it has shown in each cell.
    terms = [(state.experts[loops.RAW, loops.WEIGHT], "raw")]
    for expert in state.experts[1:]:
        terms.append(
            (expert[loops.WEIGHT], expit(f"{linear(expert[loops.OFFSET], (expert[loops.SLOPE], 'z'))} + shift", most))
        )
    steps.append({"mixture": linear(0, *terms)})
    bias, noise = state.residuals.T
    is_real = bias**2 > guard.SIGMAS**2 * (noise + 1)
    residual = np.where(is_real, bias / (noise + 1) - guard.SIGMAS**2 / np.where(is_real, bias, 1), 0).clip(-0.9, 0.9)
    by_cell = pieces("mixture", [("<", edge) for edge in state.edges[1:-1]], list(map(number, residual)))
    steps.append({"tracked": f"mixture + mixture * (1 - mixture) * {by_cell}"})

    # The gates, and the early yeses.
    steps.append({"gated": _blend("raw", "tracked", gates.tracker_weight(state.gates))})
    early = gates.early_shift(state.gates) if state.gates[gates.EXPECTED] else 0.0
    weight = gates.weight_of(state.gates, gates.EARLY_GATE, gates.PULL)
    steps.append(
        {"proposed": _blend("gated", expit(f"{logit('gated')} + {number(early)}", most), weight) if early else "gated"}
    )
    most_open = max(stream.counts.most_open, stream.counts.n_open)
    return in_steps(steps, _blend("raw", "proposed", gates.proven_weight(state.gates, most_open)))


def _by_end(at_zero: str, at_one: str, otherwise: str) -> str:
    return f"CASE WHEN score <= 0 THEN {at_zero} WHEN score >= 1 THEN {at_one} ELSE {otherwise} END"


def _blend(base: str, corrected: str, weight: float) -> str:
    return f"{base} + {number(weight)} * ({corrected} - {base})"
