from collections import defaultdict
from fractions import Fraction

import numpy as np


def calibration_error(y, p, bins, norm="l1", weights=None):
    cells = defaultdict(list)
    for outcome, forecast, weight in zip(y, p, weights or [1] * len(y), strict=True):
        key = forecast if bins == "exact" else max(i for i in range(bins) if i / bins <= forecast)
        cells[key].append((weight, outcome - forecast))
    mass = [sum(w for w, _ in rows) for rows in cells.values()]
    gaps = [abs(sum(w * r for w, r in rows)) / m for rows, m in zip(cells.values(), mass, strict=True)]
    if norm == "max":
        return max(gaps)
    power = 1 if norm == "l1" else 2
    return (sum(m * gap**power for m, gap in zip(mass, gaps, strict=True)) / sum(mass)) ** (1 / power)


def isotonic(scores, y):
    """The fitted value of each distinct score, by the min-max formula, in exact arithmetic."""
    levels = sorted(set(scores))

    def mean(low, high):
        inside = [int(outcome) for s, outcome in zip(scores, y, strict=True) if low <= s <= high]
        return Fraction(sum(inside), len(inside))

    return {
        s: float(max(min(mean(low, high) for high in levels[i:]) for low in levels[: i + 1]))
        for i, s in enumerate(levels)
    }


def venn_abers(scores, y, new):
    """Refit with the new score as a no, and as a yes."""
    return tuple(isotonic([*scores, new], [*y, label])[new] for label in (0, 1))


def auc(y, p):
    pairs = [(a > b) + (a == b) / 2 for a, ya in zip(p, y, strict=True) for b, yb in zip(p, y, strict=True) if ya > yb]
    return sum(pairs) / len(pairs)


def smoothed_error(y, p, bandwidth, points=2000):
    """The smooth calibration error at one bandwidth, summing each row's mirror images."""
    t = (np.arange(points) + 0.5) / points
    images = [sign * np.array(p)[:, None] + 2 * k for k in range(-3, 4) for sign in (1, -1)]
    kernel = sum(np.exp(-0.5 * ((t - image) / bandwidth) ** 2) for image in images) / (bandwidth * np.sqrt(2 * np.pi))
    return np.abs((np.array(y) - p) @ kernel / len(y)).mean()
