"""Measures and calibrators against the fastest peer for each, with our input checks on."""

import warnings

import numpy as np
import relplot
from model_diagnostics.scoring import SquaredError, decompose
from scipy.special import logit
from sklearn.calibration import _TemperatureScaling
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import LogisticRegression
from venn_abers import VennAbers

import hedgecast as hc
from benchmarks.harness import SPEED, faster, peak_megabytes, publish, race, table

warnings.simplefilter("ignore")
rng = np.random.default_rng(0)


def binary(rows):
    p = rng.random(rows)
    return (rng.random(rows) < p**1.3).astype(int), p


def two_columns(rows):
    y, p = binary(rows)
    new = rng.random(rows)
    return y, np.column_stack((1 - p, p)), np.column_stack((1 - new, new))


def classes(rows):
    z = rng.normal(0, 3, (rows, 100))
    return (z / 1.5 + rng.gumbel(size=z.shape)).argmax(axis=1), z


def with_logits(rows):
    y, p = binary(rows)
    return y, p, logit(p)[:, None]


def their_venn_abers(y, p, new):
    model = VennAbers()
    model.fit(p, y)
    return model.predict_proba(new)


# The job, its rows and data, our call, and the peer and its call.
JOBS = [
    ("Binned error, 1e7 rows", 10**7, binary, hc.calibration_error,
     "relplot binnedECE", lambda y, p: relplot.metrics.binnedECE(p, y, 15)),
    ("Smooth error, 1e7", 10**7, binary, hc.smooth_calibration_error,
     "relplot smECE", lambda y, p: relplot.smECE(p, y)),
    ("Isotonic fit, 1e7", 10**7, binary, lambda y, p: hc.Isotonic().fit(p, y),
     "scikit-learn", lambda y, p: IsotonicRegression().fit(p, y)),
    ("Decompose, 1e7", 10**7, binary, hc.decompose,
     "model-diagnostics", lambda y, p: decompose(y, p, scoring_function=SquaredError())),
    ("Platt fit, 1e7", 10**7, with_logits, lambda y, p, x: hc.Platt().fit(p, y),
     "scikit-learn", lambda y, p, x: LogisticRegression(C=np.inf, solver="newton-cholesky").fit(x, y)),
    ("Venn–Abers fit and predict, 1e6", 10**6, two_columns, lambda y, p, new: hc.VennAbers().fit(p, y).predict(new),
     "venn-abers", their_venn_abers),
    ("Temperature fit, 1e5 × 100", 10**5, classes, lambda y, z: hc.Temperature(scale="logit").fit(z, y),
     "scikit-learn", lambda y, z: _TemperatureScaling().fit(z, y)),
]  # fmt: skip


def measure(job, size, make, ours, peer, theirs):
    data, tenth = make(size), make(size // 10)
    full, other, small = race(lambda: ours(*data), lambda: theirs(*data), lambda: ours(*tenth), repeats=3)
    # Tracing a peer that loops in Python would take many minutes.
    their_memory = f"{peak_megabytes(lambda: theirs(*data)):.0f}" if other < 15 else "not measured"
    memory = f"{peak_megabytes(lambda: ours(*data)):.0f} / {their_memory}"
    return [*faster(job, peer, full, other), memory, f"{full / small:.1f}×"]


def agreement():
    y, p = binary(20_000)
    new, columns = rng.random(1000), np.column_stack((1 - p, p))
    venn_abers = their_venn_abers(y, columns, np.column_stack((1 - new, new)))[1]
    isotonic = IsotonicRegression(out_of_bounds="clip").fit(p, y).predict(new)
    samples = [binary(rows) for rows in (100, 1000, 10**4, 10**5) for _ in range(5)]
    gaps = {
        "Isotonic, against scikit-learn": np.abs(hc.Isotonic().fit(p, y).predict(new) - isotonic),
        "Venn–Abers, against venn-abers": np.abs(
            np.transpose(hc.VennAbers().fit(p, y).predict_interval(new)) - venn_abers
        ),
        "Miscalibration, against model-diagnostics": abs(
            hc.decompose(y, p).miscalibration - decompose(y, p, scoring_function=SquaredError())["miscalibration"][0]
        ),
        "Binned error, against relplot": abs(hc.calibration_error(y, p) - relplot.metrics.binnedECE(p, y, 15)),
        "Smooth error, against relplot (20 samples of 100 to 1e5 rows)": [
            abs(hc.smooth_calibration_error(y, p) - relplot.smECE(p, y)) for y, p in samples
        ],
    }
    return table(["Figure", "Largest difference"], [[name, f"{np.max(gap):.0e}"] for name, gap in gaps.items()])


publish("agreement", agreement())
header = [*SPEED, "Peak MB, ours / peer", "Time for 10× the rows"]
publish("batch-speed", table(header, [measure(*job) for job in JOBS]))
