"""An audit's figures, put into plain words."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from hedgecast.measure.decomposition import Decomposition
from hedgecast.measure.reliability import ReliabilityCurve, largest_gap

LEVEL = 0.05
SMALL_GAIN = 0.005  # Of a score: recalibrating for less is seldom worth a step in a pipeline.
FEW_EVENTS = 100


@dataclass(frozen=True)
class Facts:
    n_classes: int
    p_value: float
    error: float
    noise_floor: float
    curve: ReliabilityCurve
    parts: list[Decomposition]
    failing: list[Any]


def group_name(label: Any) -> str:
    return "(empty)" if label is None else str(label)


def judge(facts: Facts) -> tuple[str, str]:
    """The verdict, and the next step."""
    curve = facts.curve
    chance = "p < 0.001" if facts.p_value < 0.001 else f"p = {facts.p_value:.2g}"
    sizes = (
        f"{'Forecasts are' if facts.n_classes == 2 else 'The top label is'} off by {_points(facts.error)} on average, "
        f"where noise alone would give about {_points(facts.noise_floor)}."
    )
    brier, *_ = facts.parts
    if facts.p_value < LEVEL:
        if any(not part.miscalibration < SMALL_GAIN * part.score for part in facts.parts):
            verdict = f"Miscalibrated, beyond sampling noise ({chance}): {_pattern(facts)}. {sizes}"
            step = "Recalibrate before acting on them: with `hedgecast fit`, or `hedgecast replay` for a live stream."
        else:
            verdict = f"Slightly miscalibrated: the gap is real ({chance}) but small. {sizes}"
            step = (
                f"A fixed map would improve the Brier score by {brier.miscalibration / brier.score:.2%} at most. "
                "If the model drifts over time, `hedgecast replay` may gain more."
            )
    elif min(curve.rows @ curve.forecast, curve.rows @ (1 - curve.forecast)) < FEW_EVENTS:
        verdict = (
            f"Too few outcomes to tell: the gaps could be sampling noise ({chance}), but so could a true gap of up "
            f"to {_points(largest_gap(curve))}. {sizes}"
        )
        step = "Collect more outcomes before you trust these probabilities or fit a flexible calibrator."
    else:
        verdict = f"No sign of miscalibration: the gaps are within sampling noise ({chance}). {sizes}"
        step = "Use the probabilities as they are, and audit again as outcomes come in."
    if facts.failing:
        names = ", ".join(f"{group_name(label)!r:.40}" for label in facts.failing[:3])
        count = "one group is" if len(facts.failing) == 1 else f"{len(facts.failing):,} groups are"
        verdict += f" Taken apart, {count} miscalibrated: {names}{', …' if len(facts.failing) > 3 else '.'}"
        kept = step if facts.p_value < LEVEL else ""
        step = f"{kept} To calibrate each group too, use `hedgecast replay --by`.".strip()
    if np.isinf(facts.parts[-1].score):
        verdict += " Something happened that was given no chance at all, so the log loss is infinite."
    return verdict, step


def _points(value: float) -> str:
    return (
        f"{np.format_float_positional(100 * value, 2 + (value > 0.995), fractional=False, trim='-')} percentage points"
    )


def _pattern(facts: Facts) -> str:
    curve = facts.curve
    gaps = curve.rows * (curve.forecast - curve.observed)
    size = np.abs(gaps).sum()
    if facts.n_classes > 2:
        if not ((curve.forecast < curve.low) | (curve.forecast > curve.high)).any():
            return "some classes get too much probability, and others too little"
        return "the model is too confident" if gaps.sum() > 0 else "the model is not confident enough"
    if abs(gaps.sum()) > 0.7 * size:
        return f"the forecasts run too {'high' if gaps.sum() > 0 else 'low'}"
    outward = gaps @ np.sign(curve.forecast - np.average(curve.forecast, weights=curve.rows))
    if abs(outward) > 0.5 * size:
        return "the forecasts are too extreme" if outward > 0 else "the forecasts are too timid"
    return "the forecasts are too high in some ranges and too low in others"
