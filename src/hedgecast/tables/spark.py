"""Audit, fit, apply and replay on a Spark DataFrame. It needs the `spark` extra, on the executors too.

Rows stay on the executors: the driver gets one `Summary`, whatever the size of the data. A null outcome is one not
known yet, and a row of null scores has no forecast. `apply` and `replay` are lazy, so a bad value surfaces, with its
message, in the action that meets it.
"""

import copy
import hashlib
import itertools
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import pyarrow as pa

from hedgecast.calibrate.calibrator import Calibrator
from hedgecast.decide.collecting import Costed
from hedgecast.decide.decision import Decision
from hedgecast.inputs import InputError, arrays
from hedgecast.inputs.arrays import Floats, Scale, even_chance
from hedgecast.inputs.errors import CellError, import_extra
from hedgecast.inputs.labels import Classes, Coded, Label, crossed, group_labels, identity
from hedgecast.inputs.sample import Ties, with_zero_weights
from hedgecast.inputs.spans import Period
from hedgecast.inputs.trials import counts
from hedgecast.measure import missing
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import check_tolerance
from hedgecast.measure.periods import check_period
from hedgecast.measure.summary import Summary
from hedgecast.measure.tally import run_starts
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import dumps, loads
from hedgecast.tables.batches import coded
from hedgecast.tables.names import forecast_names
from hedgecast.tables.spark_columns import Names, by_number, has_forecast, is_filled, places_of, scores_in, values_of
from hedgecast.tables.spark_costs import cost_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

__all__ = ["apply", "audit", "fit", "replay", "summarize"]

C = TypeVar("C", bound=Calibrator)

_types = import_extra("pyspark.sql.types", "spark")
_functions = import_extra("pyspark.sql.functions", "spark")
_UTC = ("UTC", "Etc/UTC", "GMT", "Etc/GMT", "Z", "+00:00")
_PART = "summary string, unresolved long, answers array<double>, error string"


def summarize(
    frame: "DataFrame",
    *,
    prob: Names,
    outcome: str,
    by: Names = (),
    cluster: str | None = None,
    issued_at: str | None = None,
    reference: Names = (),
    weight: str | None = None,
    trials: str | None = None,
    scale: Scale = "probability",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> Summary:
    """Gather a frame into a `Summary`.

    Parameters
    ----------
    frame : DataFrame
    prob, reference : str or sequence of str
        The column of forecasts, or one for each class; and those of other forecasts to measure skill against.
    outcome : str
        The column of outcomes. A null is an outcome not known yet.
    by : str or sequence of str, optional
        Columns of group labels. Several are crossed.
    cluster, issued_at, weight : str, optional
        The columns that `hedgecast.audit` takes as `clusters`, `times` and `sample_weight`.
    trials : str, optional
        The column of each row's trials. The outcome is then its count of yeses, as in `hedgecast.counts`.
    scale, pos_label, classes, ties
        As in `hedgecast.audit`.

    Examples
    --------
    >>> summarize(frame, prob="p", outcome="y").rows  # doctest: +SKIP
    """
    scores, (y,), groups, rivals = (places_of(frame, names) for names in (prob, outcome, by, reference))
    named = {"sample_weight": weight, "clusters": cluster, "times": issued_at}
    single = {role: places_of(frame, name)[0] for role, name in named.items() if name is not None}
    of = places_of(frame, trials or ())

    def answers_in(batch: Any) -> Any:
        """The sums that tell whether the rows which have outcomes can speak for the rest."""
        known = is_filled(batch[y])
        given = scores_in(batch, scores)
        codes = np.full(len(batch), -1)
        trials: Any = np.nan_to_num(values_of(batch[of[0]]).astype(float), nan=1) if of else 1.0
        if of:
            codes = np.where(known, values_of(batch[y]) / np.maximum(trials, 1), -1)
        elif known.any():
            answered = batch.filter(known)
            rows = with_zero_weights(
                values_of(answered[y]),
                scores_in(answered, scores),
                None,
                scale,
                pos_label,
                classes,
                ties,
                is_batch=True,
            )
            codes[known] = rows.y
        weights = None if weight is None else np.nan_to_num(values_of(batch[single["sample_weight"]]).astype(float))
        p = arrays.probabilities(arrays.scores(given, scale), scale)
        return missing.sums_of(codes, p, weights, np.zeros(len(batch), np.int64), trials)[..., 0]

    def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
        summary = Summary()
        unresolved = 0
        answers = []
        try:
            for whole in batches:
                batch = whole.filter(is_filled(whole[y]) & has_forecast(whole, scores))
                unresolved += len(whole) - len(batch)
                if len(batch):
                    labels = [_labels(batch[name], as_text=len(groups) > 1) for name in groups]
                    summary.update(
                        counts(values_of(batch[y]), of=values_of(batch[of[0]])) if of else values_of(batch[y]),
                        scores_in(batch, scores),
                        groups=crossed(labels) if labels else None,
                        reference=scores_in(batch, rivals) if rivals else None,
                        **{role: values_of(batch[name]) for role, name in single.items() if role != "clusters"},
                        clusters=batch[single["clusters"]] if cluster is not None else None,
                        scale=scale,
                        pos_label=pos_label,
                        classes=classes,
                        ties=ties,
                    )
                if len(forecast := whole.filter(has_forecast(whole, scores))):
                    answers.append(answers_in(forecast))
            yield _part(summary, unresolved, None, np.sum(answers, axis=0) if answers else ())
        except CellError as error:
            columns = {"y": outcome, "yeses": outcome, "of": trials, "reference": reference} | named
            column = columns.get(error.name, prob)
            yield _part(Summary(), 0, f"a row has {error.value!r} in {column!r}, but {error.rule}")
        except InputError as error:
            yield _part(Summary(), 0, str(error))

    needed = by_number(frame).select(*dict.fromkeys([*scores, y, *of, *groups, *rivals, *single.values()]))
    (merged,) = needed.mapInArrow(of_partition, _PART).repartition(1).mapInArrow(_merge, _PART).collect() or [None]
    if merged is None or merged.error:
        raise InputError(merged.error if merged else "the frame is empty")
    if merged.answers and missing.may_mislead(np.reshape(merged.answers, (-1, missing.SCORES_OF_YESES + 1, 1))):
        raise InputError(
            "some rows have no outcome, and the others are not shown to be like them, so a gap may come only from "
            "which outcomes are known: filter the frame to the rows whose deadline has passed, or fill in the rest"
        )
    if merged.unresolved:
        warnings.warn(
            f"{merged.unresolved:,} rows have no outcome yet, or no forecast, and are in no figure", stacklevel=2
        )
    summary: Summary = loads(merged.summary, "the executors' summary")
    return summary


def audit(
    frame: "DataFrame",
    *,
    decision: Decision | None = None,
    period: Period | None = None,
    tolerance: float | None = None,
    **columns: Any,
) -> Audit:
    """The audit of `summarize(frame, **columns)`.

    Parameters
    ----------
    frame : DataFrame
        The rows, on Spark.
    decision : Decision, optional
        The decision that is made on the forecasts. The columns that its costs name are the frame's.
    period, tolerance
        As in `hedgecast.audit`.
    **columns
        As in `summarize`.

    Examples
    --------
    >>> print(audit(frame, prob="p", outcome="y").verdict)  # doctest: +SKIP
    """
    check_period(period, columns.get("issued_at") is not None, dated=True)
    check_tolerance(tolerance)
    summary = summarize(frame, **columns)
    priced = Costed(cost_of(decision, summary, frame, **columns)) if decision and decision.needs_rows else decision
    return summary.audit(decision=priced, period=period, tolerance=tolerance)


def fit(calibrator: C, frame: "DataFrame", **columns: Any) -> C:
    """Fit a calibrator to `summarize(frame, **columns)`, and return it.

    Parameters
    ----------
    calibrator : Calibrator
        What to fit.
    frame : DataFrame
        The rows, on Spark.
    **columns
        As in `summarize`.

    Examples
    --------
    >>> fit(hc.Isotonic(), frame, prob="p", outcome="y")  # doctest: +SKIP
    """
    summary = summarize(frame, **columns)
    if summary.rows and all(tally.base_rate in (0, 1) for tally in summary.tallies()):
        raise InputError("every outcome is the same, so the log is one-sided, and no map is fitted to it")
    return calibrator.fit_summary(summary)


def apply(calibrator: Calibrator, frame: "DataFrame", *, prob: Names, prefix: str = "") -> "DataFrame":
    """The frame with the column `calibrated`, or one such for each class. `calibrator` may come from `load`.

    Parameters
    ----------
    calibrator : Calibrator
        A fitted one.
    frame : DataFrame
        The rows, on Spark.
    prob : str or sequence of str
        The column of scores, or one for each class.
    prefix : str, default ""
        What to put before the name of each new column.

    Raises
    ------
    InputError
        If a column is missing, or the frame has the new one already.

    Examples
    --------
    >>> apply(calibrator, frame, prob="p").show()  # doctest: +SKIP
    """
    scores = places_of(frame, prob)
    names = forecast_names("calibrated", [frame.columns[int(place)] for place in scores], prefix)
    even = even_chance(calibrator.scale, len(scores))
    calibrator.predict(np.full((1, len(scores)), even))  # Refuse a mismatch now, not in some later action.

    def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in filter(len, batches):
            present = has_forecast(batch, scores)
            found = [calibrator.predict(scores_in(batch.filter(present), scores))] if present.any() else []
            yield _extended(batch, len(names), found, present)

    return _with_columns(frame, by_number(frame), of_partition, names)


def replay(
    forecaster: Forecaster,
    frame: "DataFrame",
    *,
    key: str,
    prob: Names,
    outcome: str,
    issued_at: str,
    known_at: str | None = None,
    settle_at: str | None = None,
    prefix: str = "",
    pos_label: Label | None = None,
    classes: Classes | None = None,
    ties: Ties | None = None,
) -> "DataFrame":
    """The frame with the column `forecast`, from a copy of `forecaster` for each `key`, run in time order.

    A key's rows stream through in batches, so they need not fit in memory. Equal times go by score, then by group,
    and then as they lie in the frame. Each key gets random draws of its own, which follow from the forecaster's seed.

    Parameters
    ----------
    forecaster : Forecaster
        What each key starts from.
    frame : DataFrame
        The rows, on Spark.
    key : str
        The column that tells the streams apart.
    prob : str or sequence of str
        The column of scores, or one for each class.
    outcome : str
        The column of outcomes. A null is not known yet.
    issued_at : str
        The column of the times of the forecasts.
    known_at : str, optional
        That of the times of the outcomes. By default, each is known at once.
    settle_at : str, optional
        That of each row's own settling time.
    prefix : str, default ""
        What to put before the name of each new column.
    pos_label, classes, ties
        As in `audit`.

    Raises
    ------
    InputError
        If a column is missing, or only one column of times has a zone.

    Examples
    --------
    >>> replay(hc.Recalibrator(), frame, key="shop", prob="p", outcome="y", issued_at="day")  # doctest: +SKIP
    """
    scores = places_of(frame, prob)
    (stream, y, issued, known) = places_of(frame, [key, outcome, issued_at, known_at or issued_at])
    settles = places_of(frame, settle_at or ())
    _check_zones(frame, [issued, known, *settles])
    features = {name: places_of(frame, name)[0] for name in getattr(forecaster, "features", None) or ()}
    # Of several models, only the first needs a score, and there is one forecast.
    main = scores[:1] if forecaster.algorithm.n_models > 1 else scores
    attributes = getattr(forecaster, "groups", None) or []
    groups = dict(zip(attributes, places_of(frame, attributes), strict=True))
    names = forecast_names("forecast", [frame.columns[int(place)] for place in main], prefix)

    def run(f: Forecaster, rows: Any) -> Floats:
        return f.replay(
            scores_in(rows, scores) if f.takes_score else None,
            values_of(rows[y]),
            issued_at=values_of(rows[issued]),
            known_at=_times(rows[known]),
            resolved=is_filled(rows[y]),
            features={name: _feature(rows[column]) for name, column in features.items()} or None,
            settle_at=_times(rows[settles[0]]) if settles else None,
            groups={name: _labels(rows[column]) for name, column in groups.items()} or None,
            pos_label=pos_label,
            classes=classes,
            ties=ties,
        )

    def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
        current: Any = ()
        own = forecaster
        for batch in filter(len, batches):
            present = has_forecast(batch, main)
            rows = batch.filter(present)
            labels = _labels(rows[stream], as_text=True)
            parts = []
            for start, stop in itertools.pairwise([*run_starts(labels.codes), len(rows)] if len(rows) else []):
                label = labels.labels[labels.codes[start]]
                if label != current:
                    current = label
                    own = _for_key(forecaster, label)
                parts.append(run(own, rows[start:stop]))
            yield _extended(batch, len(names), parts, present)

    placed = by_number(frame).withColumn("place", _functions.monotonically_increasing_id())
    by_group = [_as_text(column).asc_nulls_last() for column in groups.values()]
    ordered = placed.repartition(_as_text(stream)).sortWithinPartitions(
        _as_text(stream), issued, *main, *by_group, "place"
    )
    return _with_columns(frame, ordered.drop("place"), of_partition, names)


def _feature(column: Any) -> Any:
    """Whole numbers stay in Arrow, where a blank among them does not make them floats."""
    is_whole = pa.types.is_integer(column.type) or (pa.types.is_decimal(column.type) and not column.type.scale)
    return column if is_whole else values_of(column)


def _times(column: Any) -> Any:
    values = values_of(column)
    return np.where(np.isnan(values), np.inf, values) if values.dtype.kind == "f" else values


def _labels(column: Any, as_text: bool = False) -> Coded:
    """Labels that can be saved: dates and decimals become text."""
    is_plain = pa.types.is_integer(column.type) or pa.types.is_floating(column.type) or pa.types.is_boolean(column.type)
    if pa.types.is_decimal(column.type) and column.type.scale:
        column = pa.array(values_of(column), from_pandas=True)
    found = coded(column if is_plain else column.cast(pa.string()))
    return group_labels(Coded(list(map(identity, found.labels)), found.codes) if as_text else found)


def _as_text(name: str) -> Any:
    """A column as the local reader orders it: as trimmed text, byte by byte, whatever its collation."""
    text = _functions.trim(_functions.collate(_functions.col(name).cast("string"), "UTF8_BINARY"))
    return _functions.nullif(_functions.regexp_replace(text, r"^(-?\d+)\.0$", "$1"), _functions.lit(""))


def _check_zones(frame: "DataFrame", places: list[str]) -> None:
    """Spark reads a time without a zone in the session's zone, and hedgecast in UTC. A guess could leak the future."""
    kinds = {frame.columns[int(place)]: frame.schema[int(place)].dataType.simpleString() for place in places}
    zone = frame.sparkSession.conf.get("spark.sql.session.timeZone")
    if "timestamp" in kinds.values() and {"timestamp_ntz", "date"} & set(kinds.values()) and zone not in _UTC:
        raise InputError(
            f"of the times {kinds}, only one has a time zone, so the other may be in UTC or in {zone}: "
            "cast both to the same type"
        )


def _for_key(forecaster: Forecaster, label: str | None) -> Forecaster:
    twin = copy.deepcopy(forecaster)
    digest = hashlib.sha256(f"{forecaster.stream.draws.entropy} {label!r}".encode()).digest()
    twin.reseed(int.from_bytes(digest[:16]))
    return twin


def _with_columns(frame: "DataFrame", numbered: "DataFrame", extend: Any, names: list[str]) -> "DataFrame":
    for name in {name.lower() for name in names} & {column.lower() for column in frame.columns}:
        raise InputError(f"the frame has a column {name!r} already: rename it, or pass prefix= for ours")
    new = (_types.StructField(str(len(frame.columns) + i), _types.DoubleType()) for i in range(len(names)))
    return numbered.mapInArrow(extend, _types.StructType([*numbered.schema.fields, *new])).toDF(*frame.columns, *names)


def _extended(batch: Any, count: int, parts: list[Floats], present: Any) -> Any:
    """The batch with `count` new columns, which are null in the rows that are not `present`."""
    table = np.zeros((len(batch), count))
    if parts:
        values = np.concatenate(parts).reshape(present.sum(), -1)
        if values.shape[1] != count:  # Two outcomes, with one column on one side and two on the other.
            values = values[:, 1:] if count == 1 else np.column_stack((1 - values, values))
        table[present] = values
    columns = [*batch.columns, *(pa.array(column, mask=~present) for column in table.T.copy())]
    return pa.record_batch(columns, list(map(str, range(len(columns)))))


def _part(summary: Summary, unresolved: int, error: str | None, answers: Any = ()) -> Any:
    sums = pa.array([np.ravel(answers)], pa.list_(pa.float64()))
    return pa.record_batch(
        {"summary": [dumps(summary)], "unresolved": [unresolved], "answers": sums, "error": pa.array([error], "string")}
    )


def _merge(batches: Iterator[Any]) -> Iterator[Any]:
    total = Summary()
    unresolved = 0
    answers = []
    error = None
    for part in (part for batch in batches for part in batch.to_pylist()):
        total += loads(part["summary"], "an executor's summary")
        unresolved = unresolved + part["unresolved"]
        answers += [part["answers"]] if part["answers"] else []
        error = error or part["error"]
    yield _part(total, unresolved, error, np.sum(answers, axis=0) if answers else ())
