"""Each calibrator's map as SQL. A function here mirrors that calibrator's `predict`."""

import math
from typing import Any

import numpy as np

from hedgecast.calibrate.auto import AutoCalibrator
from hedgecast.calibrate.base_rate import BaseRate
from hedgecast.calibrate.calibrator import FLOOR, Calibrator, Columnwise
from hedgecast.calibrate.histogram import Histogram
from hedgecast.calibrate.isotonic import TIE_BREAK, Isotonic
from hedgecast.calibrate.logistic import Beta, Platt
from hedgecast.calibrate.multicalibrator import SUREST, Multicalibrator
from hedgecast.calibrate.temperature import Temperature
from hedgecast.calibrate.venn_abers import VennAbers
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.sql import expressions as sql
from hedgecast.sql.expressions import clipped, expit, linear, logit, number, pieces
from hedgecast.sql.labels import by_label

LOW_LOG = -1e6  # In place of the logarithm of 0.


def of_binary(calibrator: Calibrator | None, x: str, scale: Scale) -> str:
    """The probability of a yes, from a score on its working scale."""
    if isinstance(calibrator, AutoCalibrator):
        curve = of_binary(calibrator.chosen_, x, scale)
        ends = "".join(f" WHEN {x} = {number(end)} THEN {number(rate)}" for end, rate in calibrator.ends_.items())
        return f"CASE{ends} ELSE {curve} END" if ends else curve
    if calibrator is None:
        return expit(x) if scale == "logit" else x
    if isinstance(calibrator, Columnwise):
        return _of_table(calibrator, calibrator.tables_[0], x, scale)
    slope, biases, floor = _softmax_of(calibrator)
    odds = f"({_log(x, floor)} - {_log(f'(1 - {x})', floor)})" if scale == "probability" else x
    return expit(linear(biases[1] - biases[0], (slope, odds)))


def of_class(calibrator: Calibrator | None, steps: list[dict[str, str]], scale: Scale, wanted: int) -> str:
    """One class's probability. The last of the `steps` names the scores, and this adds to them."""
    if isinstance(calibrator, AutoCalibrator):
        return of_class(calibrator.chosen_, steps, scale, wanted)
    scores = list(steps[-1])
    if calibrator is not None and not isinstance(calibrator, Columnwise):
        slope, biases, floor = _softmax_of(calibrator)
        logs = [_log(x, floor) if scale == "probability" else x for x in scores]
        steps.append({f"z{k}": linear(bias, (slope, logs[k])) for k, bias in enumerate(biases)})
        return _softmax(list(steps[-1]), wanted)
    if scale == "logit":
        steps.append({f"p{k}": _softmax(scores, k) for k in range(len(scores))})
        scores = list(steps[-1])
        scale = "probability"
    if calibrator is None:
        return scores[wanted]
    steps.append(
        {f"q{k}": _of_table(calibrator, table, scores[k], scale) for k, table in enumerate(calibrator.tables_)}
    )
    total = f"({' + '.join(steps[-1])})"
    return f"CASE WHEN {total} = 0 THEN {number(1 / len(scores))} ELSE q{wanted} / {total} END"


def with_features(calibrator: Multicalibrator, x: str, scale: Scale) -> str:
    """The probability of a yes, from a score and from the columns that are named after the features."""
    platt, labels, trees = calibrator.parts()
    plain = of_binary(platt, x, scale)
    if not trees:
        return plain
    inputs = {"q": plain}
    for place, (name, own) in enumerate(zip(calibrator.features_, labels, strict=True)):
        codes = {label: str(code) for code, label in enumerate(own or (), 1)}
        number_or_null = f"CASE WHEN {sql.exist([name])} AND {sql.has_number(name)} THEN {sql.as_float(name)} END"
        inputs[f"f{place}"] = number_or_null if own is None else by_label(name, codes, "0")
    start = f"f{len(labels)}"
    steps = [inputs, {"kept": clipped("q", SUREST, 1 - SUREST)}, {start: logit("kept")}]
    steps.append({"z": _sum([start, *(_of_tree(tree["tree_structure"]) for tree in trees)])})
    return sql.in_steps(steps, expit("z"))


def _of_table(calibrator: Columnwise, table: Floats, x: str, scale: Scale) -> str:
    if isinstance(calibrator, Platt):
        low, high, slope, intercept = table[0]
        return expit(linear(intercept, (slope, logit(clipped(x, low, high)) if scale == "probability" else x)))
    if isinstance(calibrator, Beta):
        low, high, a, b, intercept = table[0]
        if scale == "logit":
            return expit(linear(intercept, (-a, _softplus(f"(-{x})")), (b, _softplus(x))))
        kept = clipped(x, low, high)
        return expit(linear(intercept, (a, f"ln({kept})"), (-b, f"ln(1 - {kept})")))
    if isinstance(calibrator, Histogram):
        return pieces(x, [("<", edge) for edge in table[0, 1:]], list(map(number, table[1])))
    if isinstance(calibrator, VennAbers):
        # It takes one value at each fitted score, and another between two of them.
        low = np.append(0, table[1].repeat(2))
        high = np.append(table[2].repeat(2), 1)
        cuts = [(relation, score) for score in table[0] for relation in ("<", "<=")]
        return pieces(x, cuts, list(map(number, high / (1 - low + high))))
    if isinstance(calibrator, Isotonic):
        return _interpolated(table, x, calibrator.strict)
    raise InputError(f"a {type(calibrator).__name__} cannot be written as SQL")


def _interpolated(table: Floats, x: str, strict: bool) -> str:
    knots, rates = table
    values = [number(rates[0])]
    for start, end, low, high in zip(knots, knots[1:], rates, rates[1:], strict=False):
        share = f"(({x} - {number(start)}) / {number(end - start)})"
        values.append(number(low) if low == high or start == end else linear(low, (high - low, share)))
    fitted = pieces(x, [("<", knot) for knot in knots], [*values, number(rates[-1])])
    if not strict:
        return fitted
    angle = f"atan(({x} - {number(knots[len(knots) // 2])}) / {number((knots[-1] - knots[0]) or 1.0)})"
    return linear(TIE_BREAK / 2, (1 - TIE_BREAK, fitted), (TIE_BREAK / math.pi, angle))


def _softmax_of(calibrator: Calibrator) -> tuple[float, Floats, float]:
    """The slope on the log scores, each class's bias, and the least probability that is taken at face value."""
    if isinstance(calibrator, Temperature):
        return 1 / calibrator.temperature_, calibrator.bias_, FLOOR
    if isinstance(calibrator, BaseRate):
        return 1.0, calibrator.dump_fit()["shift"], 0.0
    raise InputError(f"a {type(calibrator).__name__} cannot be written as SQL")


def _log(p: str, floor: float) -> str:
    return f"CASE WHEN {p} <= {number(floor)} THEN {number(math.log(floor) if floor else LOW_LOG)} ELSE ln({p}) END"


def _softmax(logits: list[str], wanted: int) -> str:
    return f"(1 / {_sum([sql.exp(f'{other} - {logits[wanted]}') for other in logits])})"


def _softplus(x: str) -> str:
    return f"CASE WHEN {x} > 40 THEN {x} ELSE ln(1 + {sql.exp(x)}) END"


def _sum(terms: list[str]) -> str:
    """In pairs, since databases limit how deep an expression may be."""
    return terms[0] if len(terms) == 1 else f"({_sum(terms[: len(terms) // 2])} + {_sum(terms[len(terms) // 2 :])})"


def _of_tree(node: dict[str, Any]) -> str:
    """One of LightGBM's trees, as a flat list of its leaves. A leaf need not rule out those that come before it."""
    cases = []

    def walk(node: dict[str, Any], conditions: list[str]) -> None:
        while "leaf_value" not in node:
            walk(node["left_child"], [*conditions, _goes_left(node)])
            node = node["right_child"]
        cases.append(f"WHEN {' AND '.join(conditions) or '1 = 1'} THEN {number(node['leaf_value'])}")

    walk(node, [])
    return f"CASE {' '.join(cases)} END"


def _goes_left(node: dict[str, Any]) -> str:
    value = f"f{node['split_feature']}"
    if node["decision_type"] == "==":
        return f"{value} IN ({str(node['threshold']).replace('||', ', ')})"
    threshold = min(node["threshold"], 1e300)
    # Where a feature had no blanks in training, LightGBM reads one as 0.
    blank_goes_left = node["default_left"] if node["missing_type"] == "NaN" else threshold >= 0
    return f"({value} <= {number(threshold)}{f' OR {value} IS NULL' * blank_goes_left})"
