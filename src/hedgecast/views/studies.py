"""The wording of the two studies."""

from collections import defaultdict
from collections.abc import Iterator

from hedgecast import report
from hedgecast.theory import sepsis
from hedgecast.theory.rent_or_buy import SURE, RentOrBuyStudy
from hedgecast.theory.sepsis import ARMS, HIGHS, JOBS, LOW, SepsisStudy
from hedgecast.views import terms
from hedgecast.views.answers import Answer, KeyFigure
from hedgecast.views.blocks import (
    Block,
    Grid,
    formatted,
)
from hedgecast.views.sections import Section, in_brief, picture_of
from hedgecast.views.view import Page, View


def sepsis_tables(result: SepsisStudy) -> list[Block]:
    """The regrets, and how they were measured."""
    rows = defaultdict(list)
    for cell in result.cells:
        if cell.high == HIGHS[-1]:
            rows[f"{cell.rates}, θ = {cell.reveal}"].append(cell.regret)
    header = ["Class rates", *(f"{predictor}, {threshold}" for predictor, threshold in ARMS)]
    return [
        Grid(f"Regret per job at weights {HIGHS[-1]} and {LOW}", header, [[k, *v] for k, v in rows.items()]),
        f"Logistic regression on {result.rows:,} admissions, split 64/16/20 to train, calibrate and test. Each "
        f"figure is the exact mean over all queues of {JOBS} test rows. The 95% intervals are over {result.splits} "
        "random splits, so they leave out the luck of the cohort itself.",
    ]


def _by_threshold(result: SepsisStudy) -> list[str]:
    findings = []
    for threshold in ("published", "optimal"):
        gains = [cell.gain for cell in result.cells if (cell.predictor, cell.threshold) == ("calibrated", threshold)]
        wins = sum(gain.low > 0 for gain in gains)
        losses = sum(gain.high < 0 for gain in gains)
        findings.append(
            f"With the {threshold} threshold, the calibrated predictor beats the two-valued one in {wins} of "
            f"{len(gains)} settings, and loses in {losses}."
        )
    return findings


def price_tables(result: RentOrBuyStudy) -> list[Block]:
    """The ratios, and how they were measured."""
    tests = (*result.by_price, result.high_variance)
    header = ["Rule", *(f"b = {test.break_even:g}" for test in result.by_price), "High variance"]
    each = zip(*(test.rules for test in tests), strict=True)
    rows = [[rules[0].name, *(rule.mean_ratio for rule in rules)] for rules in each]
    return [
        Grid("Mean ratio to hindsight at each break-even time b, with 95% intervals", header, rows),
        f"{result.source}: fitted on the first {tests[0].fit_rows:,} rows, and tested on the last "
        f"{tests[0].test_rows:,}. The last column is simulated: a need ends before b/2 or lasts beyond 2b, and the "
        f"score tells which {SURE:.0%} of the time. A 90% interval must span both kinds, so the conformal rule "
        "falls back to breaking even.",
    ]


def _by_price(result: RentOrBuyStudy) -> list[str]:
    findings = []
    for test in result.by_price:
        ratios = {rule.name: rule.mean_ratio.value for rule in test.rules}
        best = min(ratios, key=ratios.__getitem__)
        gain = ratios["break-even"] - ratios["calibrated"]
        calibration = f"gains {formatted(gain)}" if gain > 0 else "gains nothing"
        findings.append(f"At b = {test.break_even:g}, {best} is best, and the calibrated rule {calibration}.")
    return findings


def _answer_for_sepsis(result: SepsisStudy) -> Answer:
    gains = [cell.gain for cell in result.cells if (cell.predictor, cell.threshold) == ("calibrated", "optimal")]
    wins = sum(gain.low > 0 for gain in gains)
    losses = sum(gain.high < 0 for gain in gains)
    figures = [
        KeyFigure(f"{wins} of {len(gains)}", "The settings in which it costs clearly less in waiting."),
        KeyFigure(f"{losses} of {len(gains)}", "Those in which it costs clearly more."),
    ]
    how = "more often better than worse" if wins > losses else "no more often better than worse"
    sentence = f"Ordering jobs by a calibrated probability is {how} than by a yes or a no."
    step = "For your own jobs, run `hedgecast triage`."
    return Answer("plain", "A study", [sentence], figures, step, _by_threshold(result))


def _answer_for_prices(result: RentOrBuyStudy) -> Answer:
    ratios = [(test.rules[0].mean_ratio.value, test.rules[-1].mean_ratio.value) for test in result.by_price]
    wins = sum(test.conclusion == "better" for test in result.by_price)
    plain, learned = (sum(column) / len(ratios) for column in zip(*ratios, strict=True))
    figures = [
        KeyFigure(f"{wins} of {len(ratios)}", "The prices at which it does clearly better."),
        KeyFigure(
            f"{plain:.2f}× → {learned:.2f}×", "What a need costs over hindsight, at break-even and with that rule."
        ),
    ]
    sentence = f"A rule learned from the history beats buying at break-even at {wins} of the {len(ratios)} prices."
    step = "For your own price, run `hedgecast rent-or-buy`."
    return Answer("plain", "A study", [sentence], figures, step, _by_price(result))


def _sections_of_sepsis(result: sepsis.SepsisStudy) -> Iterator[Section]:
    yield Section("Results", terms.STRATEGIES, blocks=sepsis_tables(result))
    for rates in sepsis.RATES:
        text = "The regret of each predictor and threshold by the weight of a high job, at a reveal of {}."
        caption = "The cost of waiting, beyond that with hindsight. Lower is better."
        pictures = [
            picture_of(text.format(reveal), caption, report.studies.plot_sepsis, result, rates, reveal)
            for reveal in sepsis.REVEALS
        ]
        yield Section(f"With {rates} class rates", pictures=pictures)


def _sections_of_prices(result: RentOrBuyStudy) -> Iterator[Section]:
    caption = "What each rule pays, over the least that it could with hindsight. Lower is better."
    picture = picture_of(
        "Each rule's mean ratio at each price, as in the table.", caption, report.studies.plot_prices, result
    )
    yield Section("Across prices", terms.RULES, [picture], price_tables(result))
    text = "Each rule's mean ratio: " + in_brief({rule.name: rule.mean_ratio for rule in result.high_variance.rules})
    yield Section(
        "The high-variance case", "", [picture_of(text, caption, report.backtests.plot_rules, result.high_variance)]
    )


View(SepsisStudy, sepsis_tables, _answer_for_sepsis, Page("Triage of sepsis admissions", _sections_of_sepsis))
View(RentOrBuyStudy, price_tables, _answer_for_prices, Page("Rent or buy across prices", _sections_of_prices))
