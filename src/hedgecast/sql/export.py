"""The choice of the SQL for a fitted object."""

import copy
from collections.abc import Sequence
from typing import Any

from hedgecast.calibrate.calibrator import Calibrator
from hedgecast.calibrate.multicalibrator import Multicalibrator
from hedgecast.inputs import limits
from hedgecast.inputs.arrays import SUM_TOLERANCE, Scale
from hedgecast.inputs.options import whole
from hedgecast.ledger.database import Access
from hedgecast.ledger.ledger import Ledger
from hedgecast.online.recalibrator import Recalibrator
from hedgecast.saving import require
from hedgecast.sql import calibrators, forecasters
from hedgecast.sql import expressions as sql


def to_sql(model: Any, prob: str | Sequence[str] = "p", *, of_class: int | None = None) -> str:
    """A fitted calibrator, or a forecaster's present map, as one expression for DuckDB, SQLite or PostgreSQL.

    A calibrator's expression gives what `predict` gives. A forecaster's is frozen: it no longer learns, has no
    guard, and so carries no promise. The scores are not checked, and NULL or NaN gives NULL.

    Parameters
    ----------
    model : Calibrator, Multicalibrator, Recalibrator or Ledger
        Groups and features are read from the columns of their names. A `Recalibrator` must have no features.
    prob : str or sequence of str, default "p"
        The column of scores or, for three classes or more, one for each class.
    of_class : int, optional
        For three classes or more: the one whose probability is wanted, from 0.

    Raises
    ------
    InputError
        If the model is not fitted, or is of a kind that has no such map.

    Examples
    --------
    >>> import hedgecast as hc
    >>> import duckdb
    >>> calibrated = to_sql(hc.Histogram(bins=2).fit([0.1, 0.2, 0.7, 0.8], [0, 0, 0, 1]), "score")
    >>> duckdb.sql(f"SELECT {calibrated} FROM (SELECT 0.9 AS score)").fetchall()
    [(0.5,)]
    """
    names = [prob] if isinstance(prob, str) else list(prob)
    if isinstance(model, Ledger):
        model = _caught_up(model)
    if isinstance(model, Calibrator) and model.n_classes_ > 2:
        found = _of_class(model, names, of_class)
    else:
        is_known = isinstance(model, Calibrator | Multicalibrator | Recalibrator)
        require(is_known, f"a {type(model).__name__} cannot be written as SQL: a calibrator or a Recalibrator can")
        require(len(names) == 1 and of_class is None, "this model is for yes or no: give one column, and no class")
        found = _of_binary(model, sql.as_float(names[0]))
    conditions = " AND ".join([sql.exist(names), *map(sql.has_number, names)])
    return f"CASE WHEN {conditions} THEN CAST({found} AS DOUBLE PRECISION) END"


def _of_binary(model: Any, score: str) -> str:
    if isinstance(model, Recalibrator):
        require(
            not model.features and model.models == 1,
            "what a forecaster learns from features or further models is too large, and too short-lived, for SQL",
        )
        return forecasters.of_recalibrator(model, sql.on_working_scale(score, model.scale)[0])
    is_fitted = model.n_classes_ if isinstance(model, Calibrator) else model.features_
    require(is_fitted, f"this {type(model).__name__} is not fitted yet: call fit first")
    x, scale = sql.on_working_scale(score, model.scale or "score")
    if isinstance(model, Multicalibrator):
        return calibrators.with_features(model, x, scale)
    return calibrators.of_binary(model, x, scale)


def _of_class(model: Calibrator, names: list[str], of_class: int | None) -> str:
    count = model.n_classes_
    limits.within(count, limits.SQL_CLASSES, "classes in SQL", "use `hedgecast apply`, or Spark")
    require(len(names) == count, f"this model has {count} classes: give a column of scores for each")
    require(of_class is not None, f"say which of the {count} classes is wanted, with of_class= or --class")
    given: Scale = model.scale or "probability"
    working = [sql.on_working_scale(sql.as_float(name), given) for name in names]
    scale = working[0][1]
    steps = [{f"given{k}": x for k, (x, _) in enumerate(working)}]
    if scale == "probability":  # Rounded rows, and odds with a margin, are brought to a sum of 1.
        total = f"({' + '.join(steps[0])})"
        tolerance = sql.number(1e-12 if given == "odds" else SUM_TOLERANCE + 1e-12)
        steps.append({"total": f"CASE WHEN abs({total} - 1) > {tolerance} THEN {total} ELSE 1 END"})
        steps.append({f"x{k}": f"given{k} / total" for k in range(count)})
    return sql.in_steps(steps, calibrators.of_class(model, steps, scale, whole(of_class, "of_class", 0, count - 1)))


def _caught_up(book: Ledger) -> Any:
    """A copy of a ledger's forecaster that has learned all that is due."""
    with book.sessions.open(Access.READ) as session:
        learner = session.learner
        forecaster = copy.deepcopy(learner.forecaster)
        forecaster.stream.catch_up(forecaster.stream.present, learner.pending.twin(forecaster.stream))
    return forecaster
