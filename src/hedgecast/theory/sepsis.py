"""Does a calibrated predictor triage sepsis admissions better than a two-valued one?"""

import itertools
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import scipy

from hedgecast.calibrate.isotonic import Isotonic
from hedgecast.decide.triage.strategy import Triage
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Ints
from hedgecast.inputs.options import generator, whole
from hedgecast.measure.intervals import Estimate, estimate
from hedgecast.results import Reported

JOBS = 100
LOW = 0.1
HIGHS = tuple(i / 10 for i in range(2, 10))
REVEALS = (0.1, 0.3, 0.5)
RATES = ("balanced", "natural")
ARMS = tuple(itertools.product(("two-valued", "calibrated"), ("published", "optimal")))
FEWEST_OF_A_CLASS = 100


@dataclass(frozen=True)
class Cell:
    """The `regret` per job in one setting, and its paired `gain` over the two-valued predictor."""

    rates: str
    reveal: float
    high: float
    predictor: str
    threshold: str
    regret: Estimate
    gain: Estimate


@dataclass(frozen=True, repr=False)
class SepsisStudy(Reported):
    """The regret in every setting, over random `splits` of this many `rows`."""

    rows: int
    splits: int
    cells: tuple[Cell, ...]


def sepsis(features: Floats, died: Ints, *, splits: int, seed: int) -> SepsisStudy:
    """Train, calibrate and test both predictors on random splits of the admissions."""
    if np.bincount(died, minlength=2).min() < FEWEST_OF_A_CLASS:
        raise InputError(f"the study needs {FEWEST_OF_A_CLASS} admissions or more with each outcome")
    rng = generator(seed, "sepsis")
    regrets = defaultdict(list)
    for rates, _ in itertools.product(RATES, range(whole(splits, "--splits", 2, 1000))):
        rows = rng.permutation(_balanced(died, rng) if rates == "balanced" else len(died))
        y, forecasts = _predict(features[rows], died[rows])
        for reveal, high, (predictor, threshold) in itertools.product(REVEALS, HIGHS, ARMS):
            triage = Triage(reveal=reveal, high=high, low=LOW, threshold=threshold)  # type: ignore[arg-type]
            a_pair = triage.regret(y, forecasts[predictor]) / (len(y) * (len(y) - 1))
            regrets[rates, reveal, high, predictor, threshold].append(a_pair * (JOBS - 1))
    cells = tuple(
        Cell(*key, estimate(np.array(own)), estimate(np.subtract(regrets[*key[:3], "two-valued", key[4]], own)))
        for key, own in regrets.items()
    )
    return SepsisStudy(len(died), splits, cells)


def _balanced(y: Ints, rng: np.random.Generator) -> Ints:
    return np.concatenate([rng.choice(np.flatnonzero(y == k), np.bincount(y).min(), replace=False) for k in (0, 1)])


def _predict(features: Floats, y: Ints) -> tuple[Ints, dict[str, Floats]]:
    """The test outcomes, and each predictor's forecasts for them."""
    train, held, test = np.split(np.arange(len(y)), [len(y) * 64 // 100, len(y) * 80 // 100])
    centred = (features - features[train].mean(axis=0)) / np.maximum(features[train].std(axis=0), 1e-12)
    design = np.column_stack((np.ones(len(y)), centred))
    seen = design[train]
    known = y[train]

    def loss(weights: Floats) -> tuple[float, Floats]:
        z = seen @ weights
        return float(np.mean(np.logaddexp(0, z) - known * z)), (scipy.special.expit(z) - known) @ seen / len(z)

    score = scipy.special.expit(design @ scipy.optimize.minimize(loss, np.zeros(design.shape[1]), jac=True).x)
    sides = (score > known.mean()).astype(np.float64)
    both = {"two-valued": sides, "calibrated": score}
    return y[test], {name: Isotonic().fit(s[held], y[held]).predict(s[test]) for name, s in both.items()}
