"""What acting on a Spark frame's forecasts costs, where its summary cannot tell."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from hedgecast.decide.decision import Decision
from hedgecast.decide.pricing import saving_by_repair
from hedgecast.decide.reviews import review_of
from hedgecast.inputs import InputError
from hedgecast.inputs.sample import with_zero_weights, without_zero_weights
from hedgecast.inputs.trials import counts
from hedgecast.measure.findings import DecisionCost
from hedgecast.measure.summary import Summary
from hedgecast.tables.spark_columns import by_number, has_forecast, is_filled, places_of, scores_in, values_of

if TYPE_CHECKING:
    from pyspark.sql import DataFrame


def cost_of(decision: Decision, summary: Summary, frame: "DataFrame", **columns: Any) -> DecisionCost:
    """From a second pass over the rows, once their summary has told what a repair would be."""
    names = (columns["prob"], columns["outcome"], columns.get("weight") or (), columns.get("trials") or ())
    scores, (y,), weight, of, amounts = (places_of(frame, each) for each in (*names, decision.columns))
    reading: list[Any] = [columns.get("scale", "probability"), *map(columns.get, ("pos_label", "classes", "ties"))]
    main, *classes = summary.tallies()

    def of_batch(batch: Any) -> Any:
        """The sums for a review, and then the weighted saving."""
        outcomes = counts(values_of(batch[y]), of=values_of(batch[of[0]])) if of else values_of(batch[y])
        weights = values_of(batch[weight[0]]) if weight else None
        rows = with_zero_weights(
            outcomes, scores_in(batch, scores), weights, *reading, is_batch=True
        ).as_probabilities()
        if rows.weights is not None and not rows.weights.any():
            return []
        named = {name: values_of(batch[at]) for name, at in zip(decision.columns, amounts, strict=True)}
        data = decision.amounts_in(named or None, rows.p)
        totals = decision.totals_of(rows, decision.choose(rows.p, data), data) * rows.weight_unit
        own = None if data is None else data[rows.used_rows]
        saving = saving_by_repair(decision, without_zero_weights(rows), own, classes or [main])
        return [(totals, saving * totals[2, :, 0].sum())]

    def of_partition(batches: Iterator[Any]) -> Iterator[Any]:
        known = (batch.filter(is_filled(batch[y]) & has_forecast(batch, scores)) for batch in batches)
        try:
            found = [part for batch in filter(len, known) for part in of_batch(batch)]
            sums = [np.sum(each, axis=0).tolist() for each in zip(*found, strict=True)]
            yield pa.record_batch({"sums": [json.dumps(sums)]})
        except InputError as error:
            yield pa.record_batch({"sums": [json.dumps(str(error))]})

    needed = by_number(frame).select(*dict.fromkeys([*scores, y, *weight, *of, *amounts]))
    parts = [json.loads(row.sums) for row in needed.mapInArrow(of_partition, "sums string").collect()]
    for error in (part for part in parts if isinstance(part, str)):
        raise InputError(error)
    totals, saved = (np.sum(each, axis=0) for each in zip(*filter(None, parts), strict=True))
    review = review_of(decision.table, totals)
    return DecisionCost(review.cost, max(review.swap_regret, float(saved / totals[2, :, 0].sum())))
