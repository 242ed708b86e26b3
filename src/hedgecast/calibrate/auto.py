"""Choosing a calibrator, or none, by cross-validation."""

from typing import Any

import numpy as np
import scipy

from hedgecast.calibrate.calibrator import FLOOR, Calibrator, check_scale
from hedgecast.calibrate.folds import as_given, cut_into_folds, each_out_of_fold
from hedgecast.calibrate.logistic import Beta, Platt
from hedgecast.calibrate.temperature import Temperature
from hedgecast.calibrate.venn_abers import VennAbers
from hedgecast.inputs import InputError
from hedgecast.inputs.arrays import Floats, Scale
from hedgecast.inputs.options import generator, real, seed_or_none, whole
from hedgecast.inputs.sample import Sample
from hedgecast.measure.dependence import INDEPENDENT, Dependence
from hedgecast.measure.intervals import estimate, rate_intervals
from hedgecast.measure.scores import surprises
from hedgecast.measure.tally import Tally
from hedgecast.saving import require

LEAVE_ALONE = "leave it alone"
MOST_CELLS = 1_000_000  # The choice is made on at most this many scores; the winner is then fitted on all.

MANY_CLASSES = 20
ROWS_FOR_A_CURVE = 100  # Of each class, before a curve of its own can pay.
ROWS_FOR_AN_END = 5  # With a score of exactly 0, or of exactly 1, before it may get a rate of its own.
END_RISK = 0.05


class AutoCalibrator(Calibrator):
    """Picks the simplest candidate whose cross-validated log loss is within a standard error of the best.

    In order, the candidates are to leave the scores alone, `Temperature`, `Platt` (for several classes, a
    temperature with biases), `Beta`, and `VennAbers`, which is isotonic regression that never says 0 or 1.
    With over 20 classes, those with parameters for each class are tried only where they could pay.
    After a fit, `chosen_` is the calibrator (None to leave alone), `losses_` has each candidate's loss, and
    `reason_` explains the choice. The folds are random, unless `fit` is given `clusters`, which then stay whole, or
    `times`, so that each block of time is predicted from the earlier ones. Rows whose order shows that they move
    together go in blocks likewise.

    A stated confidence of 100% is often less reliable than one of 95%, which no rising curve can follow. So for two
    outcomes, a score of exactly 0 or 1 whose outcomes rule out the chosen map gets its own observed rate, in `ends_`,
    and the choice is made again on the other rows.

    Parameters
    ----------
    folds : int, default 5
        The number of folds, or of blocks of time.
    scale : {"probability", "percent", "odds", "logprob", "logit", "score"}, default "probability"
        What the scores are. A "score" is any other number.
    seed : int, optional
        Makes the random draws repeatable. By default they are fresh.

    References
    ----------
    Breiman, Friedman, Olshen and Stone 1984, "Classification and regression trees", for the one-standard-error rule.

    Examples
    --------
    >>> AutoCalibrator(seed=0).fit([0.2] * 50 + [0.8] * 50, [0, 0, 0, 0, 1] * 10 + [0, 1, 1, 1, 1] * 10).reason_
    'Left the scores alone: no calibrator beat their log loss of 0.5004 by more than noise.'
    """

    chosen_: Calibrator | None
    losses_: dict[str, float]
    reason_: str
    ends_: dict[float, float]
    _heeds_dependence = True

    def __init__(self, *, folds: int = 5, scale: Scale = "probability", seed: int | None = None) -> None:
        whole(folds, "folds", 2, 100)
        seed_or_none(seed)
        self.folds = folds
        self.scale = check_scale(scale)
        self.seed = seed

    def _candidates(self, n_classes: int) -> dict[str, Calibrator | None]:
        scale = self.scale
        bare = self.scale == "score"
        found: dict[str, Calibrator | None] = {} if bare else {LEAVE_ALONE: None}
        if n_classes > 2 or not bare:
            found["Temperature"] = Temperature(scale=scale)
        if n_classes > 2:
            found["Temperature with biases"] = Temperature(bias=True, scale=scale)
        else:
            found["Platt"] = Platt(scale=scale)
        return found | ({} if bare else {"Beta": Beta(scale=scale)}) | {"VennAbers": VennAbers(scale=scale)}

    def learn_rows(self, sample: Sample, dependence: Dependence) -> None:
        def fit_rows(rows: Any) -> None:
            own = sample.take(rows)
            chosen = self._choose(own, dependence.take(rows))
            self.chosen_ = chosen and chosen.fit_sample(own)

        self.ends_ = {}
        fit_rows(slice(None))
        if sample.n_classes == 2 and sample.scale == "probability" and (is_end := np.isin(sample.p, (0, 1))).any():
            ends = self._misjudged_ends(Tally.of(sample.take(is_end)))
            if len(ends) and (is_other := ~np.isin(sample.p, ends.score)).any():
                fit_rows(is_other)
                self._keep_apart(ends, 1 - sample.mean(is_other.astype(np.float64)))
            self._temper_ends(Tally.of(sample))

    def learn_tallies(self, tallies: list[Tally], scale: Scale) -> None:
        def fit_tally(tally: Tally) -> None:
            chosen = self._choose(_spread_out(tally), INDEPENDENT)
            if chosen:
                chosen.learn_tallies([tally], scale)
                chosen.n_classes_ = 2
            self.chosen_ = chosen

        if len(tallies) > 1:
            raise InputError("choosing a calibrator for several classes needs whole rows: fit on a sample, or name one")
        (tally,) = tallies
        self.ends_ = {}
        fit_tally(tally)
        if scale == "probability" and (is_end := np.isin(tally.score, (0, 1))).any():
            ends = self._misjudged_ends(tally.take(is_end))
            if 0 < len(ends) < len(tally):
                fit_tally(tally.take(~np.isin(tally.score, ends.score)))
                self._keep_apart(ends, float(ends.weight.sum() / tally.weight.sum()))
            self._temper_ends(tally)

    def _temper_ends(self, tally: Tally) -> None:
        """A curve runs on to near certainty at 0 and 1. Allow no more there than their own rows, or the rest, show."""
        inner = tally.score[(tally.score > 0) & (tally.score < 1)]
        if self.chosen_ is None or not len(inner):
            return
        for place, side in ((0, -1), (-1, 1)):
            end = float(tally.score[place])
            if end == (side > 0) and end not in self.ends_:
                mapped, nearest = self.calibrate(np.array([end, inner[place]]), "probability").tolist()
                own = float((tally.rate[place] * tally.rows[place] + 0.5) / (tally.rows[place] + 1))
                most = side * max(side * own, side * nearest)
                if side * mapped > side * most:
                    self.ends_[end] = most
                    self.reason_ += f" A score of exactly {end:.0f} becomes {most:.3g}, as its rows show no more."

    def _misjudged_ends(self, ends: Tally) -> Tally:
        """Of the scores 0 and 1, those that were sometimes wrong, and whose outcomes rule out the map's value."""
        low, high = rate_intervals(ends.rate, ends.rows, END_RISK)
        mapped = self.calibrate(ends.score, "probability")
        return ends.take(
            (ends.rate != ends.score) & (ends.rows >= ROWS_FOR_AN_END) & ((mapped < low) | (mapped > high))
        )

    def _keep_apart(self, ends: Tally, share: float) -> None:
        """Give these scores their own rates. The map was fitted without them, and they are this `share` of the rows."""
        rates = (ends.rate * ends.rows + 0.5) / (ends.rows + 1)
        self.ends_ = dict(zip(ends.score.tolist(), rates.tolist(), strict=True))

        def loss_at_ends(p: Floats) -> float:
            surprise = -ends.rate * np.log(np.maximum(p, FLOOR)) - (1 - ends.rate) * np.log(np.maximum(1 - p, FLOOR))
            return float(np.average(surprise, weights=ends.weight))

        self.losses_ = {
            name: (1 - share) * loss + share * loss_at_ends(ends.score if name == LEAVE_ALONE else rates)
            for name, loss in self.losses_.items()
        }
        own = ", and ".join(f"a score of exactly {end:.0f} becomes {rate:.3g}" for end, rate in self.ends_.items())
        rest = "are left alone" if self.chosen_ is None else f"go through {type(self.chosen_).__name__}"
        self.reason_ = f"Certainty was misplaced, and lies off the other scores' curve: {own}. The others {rest}."

    def _choose(self, sample: Sample, dependence: Dependence) -> Calibrator | None:
        rng = generator(self.seed, "folds")
        most = max(MOST_CELLS * len(sample) // sample.p.size, 5000)
        if len(sample) > most:
            kept = np.sort(rng.choice(len(sample), most, replace=False))
            sample = sample.take(kept)
            dependence = dependence.take(kept)
        candidates = _worth_trying(self._candidates(sample.n_classes), sample)
        sample, dependence, folds, _ = cut_into_folds(sample, dependence, self.folds, rng)
        if sample.size < 2 * self.folds or not folds.judged.any():
            name = next(iter(candidates))
            what = "clusters or times" if dependence else "rows"
            self.losses_ = {}
            self.reason_ = f"Too few {what} to compare calibrators, so took the simplest: {name}."
            return candidates[name]
        rows = slice(None) if folds.judged.all() else folds.judged
        judged = sample.take(rows)
        units = dependence.take(folds.judged)
        predicted = each_out_of_fold(list(candidates.values()), sample, folds)
        losses = {
            name: np.minimum(surprises(Sample(judged.y, p[rows])), -np.log(FLOOR))
            for name, p in zip(candidates, predicted, strict=True)
        }
        self.losses_ = {name: judged.mean(loss) for name, loss in losses.items()}
        best = min(self.losses_, key=self.losses_.__getitem__)
        gaps = {name: estimate(loss - losses[best], judged.weights, units) for name, loss in losses.items()}
        # Leaving scores alone is not an option once they have ruled out something that happened.
        usable = [name for name in candidates if name != LEAVE_ALONE or np.isfinite(surprises(sample)).all()]
        name = next((n for n in usable if gaps[n].value <= (gaps[n].high - gaps[n].value) / 2), usable[0])
        self.reason_ = self._explain(name, best)
        return candidates[name]

    def _explain(self, name: str, best: str) -> str:
        loss = f"{self.losses_[name]:.4g}"
        if name == LEAVE_ALONE:
            return f"Left the scores alone: no calibrator beat their log loss of {loss} by more than noise."
        before = f", against {self.losses_[LEAVE_ALONE]:.4g} as given" if LEAVE_ALONE in self.losses_ else ""
        rival = "the lowest of all" if name == best else f"within noise of {best}'s {self.losses_[best]:.4g}"
        return f"Chose {name}: its cross-validated log loss is {loss}{before}, and {rival}."

    def calibrate(self, values: Floats, scale: Scale) -> Floats:
        calibrated = self.chosen_.calibrate(values, scale) if self.chosen_ else as_given(values, scale)
        for end, rate in self.ends_.items():
            calibrated = np.where(values == end, rate, calibrated)
        return calibrated

    def dump_fit(self) -> dict[str, Any]:
        listed = {"losses": list(self.losses_.items()), "ends": list(self.ends_.items())}
        return listed | {"chosen": self.chosen_, "reason": self.reason_}

    def restore_fit(self, state: dict[str, Any]) -> None:
        self.chosen_ = state["chosen"]
        self.reason_ = str(state["reason"])
        self.losses_ = {str(name): real(loss, "a loss") for name, loss in state["losses"]}
        self.ends_ = {real(end, "an end", 0, 1): real(rate, "its rate", 0, 1) for end, rate in state.get("ends", ())}
        require(not self.ends_ or self.n_classes_ == 2, "only two outcomes have ends")
        fits = isinstance(self.chosen_, Calibrator) and (self.chosen_.scale, self.chosen_.n_classes_) == (
            self.scale,
            self.n_classes_,
        )
        require(fits or (self.chosen_ is None and self.scale != "score"), "its chosen calibrator does not match it")


def _worth_trying(candidates: dict[str, Calibrator | None], sample: Sample) -> dict[str, Calibrator | None]:
    """With many classes, leave out the slow candidates whose parameters would cost more than they could gain."""
    if sample.n_classes <= MANY_CLASSES:
        return candidates
    hopeless = {"Beta", "VennAbers"} if len(sample) < ROWS_FOR_A_CURVE * sample.n_classes else set()
    if sample.scale != "score":
        # Biases mend the classes' frequencies. By Akaike's rule, each must win one unit of log likelihood.
        expected = np.average(sample.as_probabilities().p, axis=0, weights=sample.weights)
        seen = np.bincount(sample.y, sample.weights, sample.n_classes)
        if len(sample) * scipy.special.rel_entr(seen / seen.sum(), expected).sum() < sample.n_classes:
            hopeless.add("Temperature with biases")
    return {name: calibrator for name, calibrator in candidates.items() if name not in hopeless}


def _spread_out(tally: Tally) -> Sample:
    """Equal rows in the tally's proportions: the very rows, if they were unweighted and are not too many."""
    count = int(min(round(tally.weight.sum() ** 2 / tally.square.sum()), MOST_CELLS))
    reach = np.cumsum(np.column_stack((np.maximum(tally.weight - tally.positive, 0), tally.positive)))
    entry, y = np.divmod(np.searchsorted(reach, (np.arange(count) + 0.5) * (reach[-1] / count)), 2)
    return Sample(y, tally.score[entry])
