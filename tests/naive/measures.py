from collections import defaultdict
from fractions import Fraction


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
