"""Bayes' rule for a changed base rate."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from hedgecast.calibrate.calibrator import Calibrator, check_scale
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import READABLE, Floats, Scale, scores
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import Dependence
from hedgecast.measure.tally import Tally
from hedgecast.saving import stored_array


class BaseRate(Calibrator):
    """Corrects a model trained where the base rate was `old` for use where it is `new`, as after undersampling.

    Each class's probability is multiplied by `new/old`, and the row rescaled (Saerens, Latinne, Decaestecker
    2002). That is exact if only the classes' frequencies changed. A rate is one number, or one per class. Given
    both, it needs no fit; `fit` takes the one left out from the outcomes.

    Such a change is called prior shift, or label shift.

    Parameters
    ----------
    old : float or array-like, optional
        The rate in the rows that trained the model.
    new : float or array-like, optional
        The rate where it will be used.
    scale : {"probability", "percent", "odds", "logprob", "logit"}, default "probability"
        What the scores are.

    References
    ----------
    Saerens, Latinne and Decaestecker 2002, "Adjusting the outputs of a classifier to new a priori probabilities".

    Examples
    --------
    >>> BaseRate(old=0.5, new=0.01).predict([0.5, 0.99]).round(6)
    array([0.01, 0.5 ])
    """

    def __init__(
        self, *, old: ArrayLike | None = None, new: ArrayLike | None = None, scale: Scale = "probability"
    ) -> None:
        self.old = old
        self.new = new
        self.scale = check_scale(scale, READABLE)
        if old is None and new is None:
            raise InputError("give the old base rate, the new one, or both")
        given = [_rates(rate, name) for name, rate in (("old", old), ("new", new)) if rate is not None]
        if len(given) == 2:
            self._shift_between(given[0])
            self.n_classes_ = len(given[0])

    def _shift_between(self, observed: Floats) -> None:
        old, new = (
            observed if rate is None else _rates(rate, name) for name, rate in (("old", self.old), ("new", self.new))
        )
        if not len(old) == len(new) == len(observed):
            raise InputError(
                f"old, new and the scores must have the same classes, not {len(old)}, {len(new)} and {len(observed)}"
            )
        if not (old.all() and new.all()):
            raise InputError("a class never occurs in y, so its base rate is unknown: give both old= and new=")
        self._shift = np.log(new / old)

    def learn_rows(self, sample: Sample, dependence: Dependence) -> None:
        totals = np.bincount(sample.y, sample.weights, sample.n_classes)
        self._shift_between(totals / totals.sum())

    def learn_tallies(self, tallies: list[Tally], scale: Scale) -> None:
        rates = [tally.base_rate for tally in tallies]
        self._shift_between(np.array(rates if len(rates) > 1 else [1 - rates[0], rates[0]]))

    def calibrate(self, values: Floats, scale: Scale) -> Floats:
        if values.ndim == 1:
            z = scipy.special.logit(values) if scale == "probability" else values
            return np.asarray(scipy.special.expit(z + self._shift[1] - self._shift[0]))
        with np.errstate(divide="ignore"):
            return np.asarray(
                scipy.special.softmax((np.log(values) if scale == "probability" else values) + self._shift, axis=1)
            )

    def settings(self) -> dict[str, Any]:
        return {
            name: value.to_numpy() if hasattr(value, "to_numpy") else value
            for name, value in super().settings().items()
        }

    def dump_fit(self) -> dict[str, Any]:
        return {"shift": self._shift}

    def restore_fit(self, state: dict[str, Any]) -> None:
        self._shift = stored_array(state, "shift", (self.n_classes_,))


def _rates(rate: Any, name: str) -> Floats:
    given = scores([rate], name=name).ravel()
    rates = np.array([1 - given[0], given[0]]) if len(given) == 1 else given
    if not rates.all():
        raise InputError(f"{name} must give each outcome a rate above 0, not {rate!r}")
    return rates
