import math

import numpy as np


def hedging_errors(grid, forecasts, outcomes):
    """e(d) for each grid point d: the mean outcome there minus d, and 0 for a point not yet used."""
    errors = {}
    for i in range(grid + 1):
        seen = [y for f, y in zip(forecasts, outcomes, strict=True) if f == i / grid]
        errors[i / grid] = sum(seen) / len(seen) - i / grid if seen else 0.0
    return errors


def tracker(scores, outcomes, delay):
    """The Recalibrator's mixture in matrix form, for scores strictly between 0 and 1."""
    drifts = [0, 1e-7, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1]
    means = [np.array([1.0, 0.0]) for _ in drifts]
    covariances = [0.25 * np.eye(2) for _ in drifts]
    prior = np.array([0.5] + [0.5 / len(drifts)] * len(drifts))
    weights, said, mixed = prior, [], []
    features = [np.array([math.log(s / (1 - s)), 1.0]) for s in scores]
    for t, score in enumerate(scores):
        said.append(np.array([score] + [1 / (1 + math.exp(-mean @ features[t])) for mean in means]))
        mixed.append(weights @ said[t])
        if t < delay:
            continue
        x, y, rate = features[t - delay], outcomes[t - delay], 1 / (1 + delay)
        posterior = weights * (said[t - delay] if y else 1 - said[t - delay])
        weights = (1 - rate) * weights + rate * posterior / posterior.sum()
        share = rate / (t - delay + 2)
        weights = (1 - share) * weights + share * prior
        slow = means[1]
        for e, drift in enumerate(drifts):
            p = 1 / (1 + math.exp(-means[e] @ x))
            spread = np.linalg.inv(np.linalg.inv(covariances[e]) + p * (1 - p) * np.outer(x, x))
            means[e] = (1 - drift) * (means[e] + spread @ x * (y - p)) + drift * slow
            covariances[e] = (1 - drift) ** 2 * spread + drift * np.diag([0.1, 1])
    return mixed


def tree_levels(y, t, n_classes, branching, depth, hold=1, smoothing=False):
    """TreeCal's forecast at each level in round t, from the definition."""
    levels = []
    for level in range(1, depth + 1):
        size = hold * branching ** (depth - level)
        blocks = [y[start : start + size] for start in range(t - t % (size * branching), t - t % size, size)]
        means = [[list(block).count(k) / size for k in range(n_classes)] for block in blocks]
        if smoothing or not means:
            means.append([1 / n_classes] * n_classes)
        levels.append([sum(column) / len(means) for column in zip(*means, strict=True)])
    return levels
