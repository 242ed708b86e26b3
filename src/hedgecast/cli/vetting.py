"""Refusing a log that can be read, but on which any verdict or map would be wrong."""

import math
import shlex
from collections.abc import Iterator

import numpy as np
import scipy

from hedgecast.cli.reading import EXPORT_COLUMNS, quiet_batches
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, probabilities, scores
from hedgecast.measure import missing
from hedgecast.tables import fields
from hedgecast.tables.batches import Batch
from hedgecast.tables.log import Log
from hedgecast.tables.names import SEE_QUERY

FEW_UNSEEN = 0.01  # Of a ledger's rows.
FITTING_SIGMAS = 3.0
WRONG_SCALE = 20.0  # Percentages that are really probabilities are a hundred times too low.


def require_a_fair_log(log: Log, *, to_fit: bool = False) -> None:
    """For a log that has been read to its end."""
    _refuse_a_partial_export(log)
    if log.columns.trials is None:
        _refuse_another_reading(log)
    if log.n_unresolved:
        _refuse_early_outcomes(log)
    if to_fit and len(log.outcomes_seen) == 1:
        raise InputError(
            f"every outcome in {log.table.name} is the same, so the log is one-sided, and no map is fitted to it. Give "
            "every forecast, however it came out"
        )


def _refuse_a_partial_export(log: Log) -> None:
    table = log.table
    if all(map(table.has, EXPORT_COLUMNS)):
        (unseen,) = table.ask(f"count(*) FILTER ({table.find('state')[0]}::TEXT IN ('expired', 'hidden'))")
        if unseen > FEW_UNSEEN * table.n_rows:
            raise InputError(
                f"{table.name} is a ledger's export in which {unseen:,} rows expired or were hidden, and the others "
                "cannot speak for those. Run `hedgecast ledger status` on the ledger, which knows what they stand for"
            )


def early_outcomes_may_mislead(log: Log) -> bool:
    """It takes a pass of its own over the rows."""
    sums: Floats | int = 0
    for batch, p in _again(log):
        # Rows that have not reached their deadline were left out by age, which is fair.
        counts = np.ones(len(batch), bool) if log.deadline is None else log.deadline.has_passed(batch)
        counts &= ~batch["is_tie"]
        weights = (
            None if batch["weight"] is None else np.where(np.isfinite(batch["weight"]), batch["weight"], 0)[counts]
        )
        stretches = batch.rows[counts] * missing.STRETCHES // log.table.n_rows
        y, trials = batch["y"], np.ones(len(batch))
        if batch["counts"] is not None:
            trials = batch["tried"]
            y = np.where(y < 0, y, batch["counts"].yeses / np.maximum(trials, 1))
        sums = sums + missing.sums_of(y[counts], p[counts], weights, stretches, trials[counts])
    return not isinstance(sums, int) and missing.may_mislead(sums, log.columns.scale != "score")


def _refuse_early_outcomes(log: Log) -> None:
    if not early_outcomes_may_mislead(log):
        return
    cure = "keep to the rows whose deadline has passed, with --settle-at or --settle-after in `audit` or `fit`"
    if log.deadline is not None:
        cure = "give a later deadline or, if the log was taken earlier, say when with --as-of"
    raise InputError(
        f"{log.n_unresolved:,} of {log.table.n_rows:,} rows have no outcome, and the others are not shown to be like "
        f"them, so a gap may come only from which outcomes are known. If one kind is known sooner, {cure}. If silence "
        f"means no, fill those rows in. If chance alone picked them, leave them out: {SEE_QUERY}"
    )


def _refuse_another_reading(log: Log) -> None:
    """Where the outcomes show that weights are trials, or percentages probabilities."""
    columns = log.columns
    may_be_trials = columns.weight is not None and _are_counts(log, columns.weight)
    if columns.width > 1 or columns.scale == "score" or not (may_be_trials or columns.scale == "percent"):
        return
    sums = np.zeros(6)
    most = 0.0
    for batch, p in _again(log):
        known = batch["y"] >= 0
        y, own = batch["y"][known], p[known]
        w = np.ones(len(y)) if batch["weight"] is None else batch["weight"][known]
        sums += y.sum(), w @ y, w @ own, w @ (own * (1 - own)), w**2 @ (own * (1 - own)), own.sum()
        most = max(most, own.max(initial=0))
    yeses, weighted_yeses, expected, of_trials, of_weights, unweighted = sums.tolist()
    if columns.scale == "percent" and most <= 0.01 and yeses > WRONG_SCALE * unweighted + FITTING_SIGMAS:
        raise InputError(
            f"column {columns.scores[0]!r} is never above 1%, but the yeses are far commoner, so it seems to hold "
            "probabilities: leave out --scale percent"
        )
    fit_as_trials = abs(yeses - expected) <= FITTING_SIGMAS * math.sqrt(of_trials)
    if may_be_trials and fit_as_trials and abs(weighted_yeses - expected) > FITTING_SIGMAS * math.sqrt(of_weights):
        raise InputError(
            f"the forecasts fit far better if {columns.weight!r} holds each row's trials, and the outcome counts their "
            f"yeses: pass --trials {shlex.quote(str(columns.weight))} in place of --weight"
        )


def _are_counts(log: Log, column: str) -> bool:
    weight = fields.number(log.table, column).sql
    are_whole, most = log.table.ask(f"bool_and({weight} = round({weight})), max({weight})")
    return bool(are_whole and most > 1)


def _again(log: Log) -> Iterator[tuple[Batch, Floats]]:
    """Another pass, with the probabilities of the first model that each row has."""
    scale = log.columns.wanted_scale or log.columns.scale
    width = log.columns.width
    for batch in quiet_batches(log.again(), "Checking the outcomes"):
        p = batch["p"].reshape(len(batch), -1, width)
        p = p[np.arange(len(batch)), np.isnan(p[:, :, 0]).argmin(axis=1)]
        if scale == "score":
            yield batch, scipy.special.expit(np.arcsinh(p[:, -1] if width <= 2 else p))
        else:
            chances = probabilities(scores(p[:, 0] if width == 1 else p, scale), scale)
            yield batch, chances[:, -1] if chances.shape[1:] == (2,) else chances
