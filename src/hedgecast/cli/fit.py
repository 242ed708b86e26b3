"""`hedgecast fit`."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np

from hedgecast.calibrate.auto import AutoCalibrator
from hedgecast.calibrate.base_rate import BaseRate
from hedgecast.calibrate.calibrator import Calibrator
from hedgecast.calibrate.fitting import FOLDS, Fit, held_out
from hedgecast.calibrate.folds import Folds, folds_of
from hedgecast.calibrate.histogram import Histogram
from hedgecast.calibrate.isotonic import Isotonic
from hedgecast.calibrate.logistic import Beta, Platt
from hedgecast.calibrate.multicalibrator import Multicalibrator
from hedgecast.calibrate.temperature import Temperature
from hedgecast.calibrate.venn_abers import VennAbers
from hedgecast.cli.command import Result
from hedgecast.cli.deadlines import Deadlines
from hedgecast.cli.options import (
    Apart,
    Cluster,
    Features,
    File,
    Gap,
    Html,
    Labels,
    Outcome,
    Prob,
    Reading,
    Seed,
    TrialCounts,
    Weight,
    option,
)
from hedgecast.cli.reading import (
    accounting,
    as_read,
    batches,
    check_targets,
    open_log,
    outcomes_in,
    require_outcomes,
    resolved,
)
from hedgecast.cli.vetting import require_a_fair_log
from hedgecast.decide.collecting import EXACT_CELLS, Collector
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import WRITTEN, Bools, Floats, Scale, on_working_scale, scores
from hedgecast.inputs.options import generator
from hedgecast.inputs.sample import Sample
from hedgecast.inputs.trials import Trials, dealt
from hedgecast.measure.audit import Audit
from hedgecast.measure.conclusions import check_tolerance
from hedgecast.measure.dependence import dependence_of
from hedgecast.measure.summary import Summary
from hedgecast.saving import save
from hedgecast.tables.batches import Batch
from hedgecast.tables.columns import Columns
from hedgecast.tables.log import Log
from hedgecast.views.blocks import Block, Grid, counted

CURVE_POINTS = 201
# The calibrator is fitted again for each fold, so its own audit is of at most this many scores.
HELD_OUT_CELLS = 500_000
Method = Literal[
    "auto",
    "isotonic",
    "strict-isotonic",
    "platt",
    "beta",
    "temperature",
    "temperature-bias",
    "histogram",
    "venn-abers",
    "base-rate",
]


def fit(
    *,
    file: File = None,
    prob: Prob,
    outcome: Outcome,
    out: Annotated[Path, option("Where to save the calibrator.", "MODEL.json")],
    method: Annotated[Method, option("The calibrator. auto chooses by cross-validation, and says why.")] = "auto",
    scale: Annotated[Scale, option("What the scores are.")] = "probability",
    feature: Features = None,
    weight: Weight = None,
    trials: TrialCounts = None,
    cluster: Cluster = None,
    issued_at: Annotated[
        str | None, option("The time of each forecast, so that auto tries each calibrator on later rows.", "COL")
    ] = None,
    bins: Annotated[int, option("For histogram: the number of bins.", "N")] = 15,
    new_rate: Annotated[float | None, option("For base-rate: the rate where the model will be used.", "RATE")] = None,
    html: Html = None,
    seed: Seed = 0,
    tolerance: Gap = None,
    deadlines: Deadlines,
    labels: Labels,
    apart: Apart,
    reading: Reading,
) -> Result:
    """Fit a calibrator to a log, and save it for `hedgecast apply`."""
    check_tolerance(tolerance, "--tolerance")
    if (method == "base-rate") != (new_rate is not None):
        raise InputError("--method base-rate and --new-rate go together")
    makers: dict[str, Callable[[], Calibrator]] = {
        "auto": lambda: AutoCalibrator(scale=scale, seed=seed),
        "isotonic": lambda: Isotonic(scale=scale),
        "strict-isotonic": lambda: Isotonic(strict=True, scale=scale),
        "platt": lambda: Platt(scale=scale),
        "beta": lambda: Beta(scale=scale),
        "temperature": lambda: Temperature(scale=scale),
        "temperature-bias": lambda: Temperature(bias=True, scale=scale),
        "histogram": lambda: Histogram(bins=bins, scale=scale),
        "venn-abers": lambda: VennAbers(scale=scale),
        "base-rate": lambda: BaseRate(new=new_rate, scale=scale),
    }
    if feature and method != "auto":
        raise InputError("--feature brings a calibrator of its own: leave out --method")
    calibrator: Any = Multicalibrator(scale=scale, seed=seed) if feature else makers[method]()
    columns = Columns(
        prob,
        outcome,
        scale,
        weight=weight,
        trials=trials,
        features=feature or (),
        cluster=cluster,
        issued_at=issued_at,
        settle_at=deadlines.settle_at,
        meanings=labels.meanings(),
    )
    with open_log(file, columns, reading, apart, in_order=False) as log:
        check_targets(log.table.files, out, html)
        deadlines.apply_to(log)
        fits_bins = scale in WRITTEN and len(prob) <= 2 and cluster is None and issued_at is None and not feature
        binned = log.cells > EXACT_CELLS and fits_bins
        summary = _summary_of(log) if binned else None
        if summary and summary.moves_together:  # Bins cannot keep the folds apart.
            binned = False
            log.start_again()
        rows = _fit_bins(calibrator, summary) if summary and binned else _fit_rows(calibrator, log, seed)
        looks = _looks(calibrator, log, tolerance, seed) if html or tolerance else None
    if isinstance(calibrator, Calibrator) and len(prob) > 1:
        calibrator.columns_ = prob
    save(calibrator, out)
    basis = "exact" if log.cells <= EXACT_CELLS else "binned" if binned else "sampled"
    how = {"exact": "", "binned": ", with scores binned to within 1/3,000", "sampled": ", a random sample of the file"}
    data: dict[str, Any] = {"method": method, "rows": rows, "basis": basis, "model": out} | accounting(log)
    blocks: list[Block] = []
    if isinstance(calibrator, AutoCalibrator):
        data |= {"chosen": calibrator.chosen_, "reason": calibrator.reason_, "losses": calibrator.losses_}
        data["ends"] = {f"{end:.0f}": rate for end, rate in calibrator.ends_.items()}
        blocks = [calibrator.reason_, Grid("", ["Candidate", "Log loss"], list(calibrator.losses_.items()))]
    if isinstance(calibrator, Multicalibrator):
        data["trees"] = calibrator.n_trees_
        found = f"With {counted(calibrator.n_trees_, 'tree')} on the features, it gains on held-out rows"
        blocks = [f"Used Platt scaling. {found if calibrator.n_trees_ else 'The features add nothing beyond noise'}."]
    said = f"Fitted on {rows:,} rows{how[basis]}, and saved to {out}."
    reason = str(blocks[0]) if blocks else f"Fitted {calibrator!r}."
    left_alone = isinstance(calibrator, AutoCalibrator) and not (calibrator.chosen_ or calibrator.ends_)
    if looks is None:
        step = "What to do: use it with `hedgecast apply`. To test it on held-out rows first, run this with `--html`."
        return Result(data, [*blocks, said, *[step] * (not left_alone)])
    fitted = Fit(reason, rows, out.name, data.get("losses", {}), left_alone, *looks)
    data["conclusion_before"] = fitted.before and fitted.before.conclusion
    data["conclusion"] = fitted.after and fitted.after.conclusion
    return Result(data, [said], page=(fitted, html))


def _looks(
    calibrator: Any, fitted_on: Log, tolerance: float | None, seed: int
) -> tuple[tuple[tuple[float, float], ...], Audit | None, Audit | None, float | None]:
    """For the page: points on the map, the audits before and after, and the scores' log loss on the latter's rows."""
    columns = fitted_on.columns
    log = fitted_on.again()

    def audit_of(parts: Iterable[tuple[Batch, Floats]], scale: Scale, cells: int) -> Audit:
        collector = Collector(cells, scale, None, columns.class_names)
        for batch, p in parts:
            times = log.moments(batch["issued_at"])
            collector.add(outcomes_in(batch), p, sample_weight=batch["weight"], clusters=batch["cluster"], times=times)
        return collector.audit(None, tolerance)

    rng = generator(seed, "sample")
    samples = []

    def read() -> Iterator[tuple[Batch, Floats]]:
        for batch in filter(len, map(resolved, batches(log, "Auditing"))):
            samples.append(batch.take(rng.random(len(batch)) < HELD_OUT_CELLS / log.cells))
            yield batch, batch["p"]

    before = None
    if columns.scale == "score":
        deque(read(), 0)
    else:
        before = audit_of(read(), columns.scale, log.cells)
    rows = Batch.joined(samples)
    curve: tuple[tuple[float, float], ...] = ()
    if len(columns.scores) == 1 and not columns.features:
        points = np.quantile(rows["p"], np.linspace(0, 1, CURVE_POINTS)).tolist()
        curve = tuple(zip(points, calibrator.predict(points).tolist(), strict=True))

    rows, folds = _in_folds(rows, log, seed)

    def refit(train: Bools, test: Bools) -> Floats:
        fresh = type(calibrator)(**calibrator.settings())
        _fit_batch(fresh, rows.take(train), log)
        held = rows.take(test)
        return np.asarray(fresh.predict(held["p"], **{"features": held["features"]} if columns.features else {}))

    # A shift to another base rate is meant to be miscalibrated on this log.
    found = None if isinstance(calibrator, BaseRate) else held_out(refit, folds)
    if found is None:
        return curve, before, None, None
    judged = rows.take(found.rows)
    as_given = audit_of([(judged, judged["p"])], columns.scale, 0).log_loss if before else None
    return curve, before, audit_of([(judged, found.p)], "probability", 0), as_given


def _in_folds(rows: Batch, log: Log, seed: int) -> tuple[Batch, Folds]:
    """The folds for the page. Independent trials that came as one count are dealt among them."""
    rng = generator(seed, "held out")
    dependence = dependence_of(rows["y"], slice(None), rows["cluster"], log.moments(rows["issued_at"]))
    if rows["counts"] is None:
        dependence = dependence.noticing(_as_sample(rows, log))
    if (counted := rows["counts"]) is None or dependence:
        return rows, folds_of(rows["y"], dependence, FOLDS, rng)
    split = np.repeat(np.arange(len(rows)), counted.copies)
    is_yes, sizes = counted.split(split)
    sources, number, sizes = dealt(sizes, FOLDS, rng)
    rows = rows.take(split[sources])
    rows.values["counts"] = Trials(is_yes[sources] * sizes, sizes)
    return rows, Folds(number)


def _as_sample(rows: Batch, log: Log) -> Sample:
    """One row for each of the batch's, in which a tie is a no."""
    values, scale = on_working_scale(scores(rows["p"], log.columns.scale), log.columns.scale)
    return Sample(
        rows["y"].astype(np.int64),
        values,
        rows["weight"] if rows["weight"] is None else rows["weight"] / rows["weight"].max(),
        scale,
    )


def _summary_of(log: Log) -> Summary:
    summary = Summary()
    for batch in filter(len, map(resolved, batches(log, "Fitting"))):
        summary.update(outcomes_in(batch), batch["p"], batch["weight"], scale=log.columns.scale, **as_read(log))
    require_outcomes(log)
    require_a_fair_log(log, to_fit=True)
    return summary


def _fit_bins(calibrator: Calibrator, summary: Summary) -> int:
    calibrator.fit_summary(summary)
    return summary.rows


def _fit_rows(calibrator: Any, log: Log, seed: int) -> int:
    """Fit on all rows, or on as large a random share of them as memory allows."""
    share = EXACT_CELLS / log.cells
    rng = generator(seed, "sample")
    parts = [batch.take(rng.random(len(batch)) < share) for batch in map(resolved, batches(log, "Fitting"))]
    require_outcomes(log)
    require_a_fair_log(log, to_fit=True)
    rows = Batch.joined(parts)
    _fit_batch(calibrator, rows, log)
    return len(rows) if rows["counts"] is None else int(rows["counts"].trials.sum())


def _fit_batch(calibrator: Any, rows: Batch, log: Log) -> None:
    context = {"features": rows["features"]} if log.columns.features else {}
    calibrator.fit(
        rows["p"],
        outcomes_in(rows),
        rows["weight"],
        clusters=rows["cluster"],
        times=log.moments(rows["issued_at"]),
        **as_read(log),
        **context,
    )
