"""Other ways to recalibrate quantiles on a stream. Each learns every series alone."""

import numba
import numpy as np
import scipy


def as_quantiles(log):
    return log.q if log.q.ndim == 2 else np.repeat(log.q[:, None], len(log.levels), axis=1)


def each_series(method, log, setting):
    """Run a method on each series. It gets the order in which outcomes come, and how many precede each forecast."""
    q = as_quantiles(log)
    found = np.empty(q.shape)
    for series in np.unique(log.series):
        rows = np.flatnonzero(log.series == series)
        order = np.argsort(log.known[rows], kind="stable")
        ready = np.searchsorted(log.known[rows][order], log.issued[rows])
        found[rows] = method(q[rows], log.y[rows], log.levels, order, ready, setting)
    return found if log.lowest is None else np.maximum(found, log.lowest)


def multi_qt(q, y, levels, order, ready, rate):
    """Ding, Gibbs and Tibshirani 2025, "Calibrated multi-level quantile forecasting". Its default rate is 0.1."""
    issued = np.empty(q.shape)
    offsets = np.zeros(len(levels))
    errors = np.abs(y[order, None] - q[order])
    seen = 0
    for row in range(len(y)):
        for place in range(seen, ready[row]):
            step = rate * np.quantile(errors[max(place - 49, 0) : place + 1], 0.9)
            offsets += step * (levels - (y[order[place]] <= issued[order[place]]))
        seen = ready[row]
        issued[row] = scipy.optimize.isotonic_regression(q[row] + offsets).x
    return issued


@numba.njit(cache=True)
def rolling(q, y, levels, order, ready, window):
    """To each level, add that quantile of its own latest errors."""
    issued = q.copy()
    for row in range(len(y)):
        past = order[max(ready[row] - window, 0) : ready[row]]
        if row and ready[row] == ready[row - 1]:
            issued[row] += issued[row - 1] - q[row - 1]
        elif len(past) >= 10:
            for level in range(len(levels)):
                issued[row, level] += np.quantile(y[past] - q[past, level], levels[level])
    for row in range(len(y)):
        issued[row].sort()
    return issued


def mapie_intervals(q, y, levels, order, ready, rate):
    """MAPIE's adaptive conformal intervals about the model's median, once a quarter of the series' outcomes are in.

    Until then the model's own quantiles stand. An endless interval is cut back to the largest of those first errors.
    """
    from mapie.regression import TimeSeriesRegressor
    from sklearn.linear_model import LinearRegression

    half = len(levels) // 2
    medians = q[:, [half]]
    issued = q.copy()
    seen = min(len(y) // 4, 500)
    if seen < 5:
        return issued
    first = order[:seen]
    as_it_is = LinearRegression().fit([[0], [1]], [0, 1])
    model = TimeSeriesRegressor(as_it_is, method="aci", cv="prefit").fit(medians[first], y[first])
    largest = np.abs(y[first] - medians[first, 0]).max()
    options = {"confidence_level": 1 - 2 * levels[:half]}
    for count in np.unique(ready[ready >= seen]):
        if len(new := order[seen:count]):
            model.adapt_conformal_inference(medians[new], y[new], gamma=rate, **options)
        seen, rows = count, np.flatnonzero(ready == count)
        ends = model.predict(medians[rows], allow_infinite_bounds=True, **options)[1]
        found = np.hstack([ends[:, 0], medians[rows], ends[:, 1, ::-1]])
        issued[rows] = np.sort(found.clip(medians[rows] - largest, medians[rows] + largest))
    return issued
