"""Actions that hide their outcomes: what that costs, whether a ledger's figures can be trusted, and the regret."""

import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pandas as pd

import hedgecast as hc
from benchmarks.harness import DATA, publish, table
from tests.hiding import BLOCKING, BY_AMOUNT, DELAY, hiding, payments, replayed, run_daily
from tests.opponents import Ambusher, Fraudster, duel

SEEDS, PEER_SEEDS, RUNS = 20, 4, 200
TRAP = 30
LEDGERS = {
    "Fixed costs": (BLOCKING, {}),
    "Amounts, log-normal with σ = 2": (BY_AMOUNT, {"spread": 2.0}),
    "The same, with daily shocks": (BY_AMOUNT, {"spread": 2.0, "shocks": 0.3}),
    "The same, with the trap": (BY_AMOUNT, {"spread": 2.0, "trap_from": TRAP}),
}


def ours(log, seed, hides="block", **options):
    decision = hc.Decision.from_costs(BLOCKING, hides=hides)
    found = replayed(hc.Recalibrator(decision=decision, seed=seed, **options), log)
    return found.action if hides else decision.act(found)


def vowpal_wabbit(log, seed, options):
    """It is told what each of its actions cost, blocks too. Its features are the score, and the score's twentieth."""
    import vowpalwabbit

    model = vowpalwabbit.Workspace(f"--cb_explore_adf -q sa --quiet {options}")
    draws = np.random.default_rng(seed).random(len(log.day))
    costs = np.array(list(BLOCKING.values())) / 70
    rows = [[f"shared |s p:{p:.4f} bin{int(20 * p)}", "|a allow", "|a block"] for p in log.score]
    chosen, chances = np.zeros(len(rows), int), np.zeros(len(rows))
    for today in range(log.day[-1] + 1):
        for row in np.flatnonzero(log.day == today - DELAY):
            lines = list(rows[row])
            lines[1 + chosen[row]] = f"0:{costs[chosen[row], log.fraud[row]]}:{chances[row]} {lines[1 + chosen[row]]}"
            model.learn(lines)
        for row in np.flatnonzero(log.day == today):
            odds = model.predict(rows[row])
            chosen[row] = draws[row] >= odds[0]
            chances[row] = odds[chosen[row]]
    return np.array(list(BLOCKING))[chosen]


POLICIES = {
    "Every outcome seen": (ours, {"hides": None}, SEEDS),
    "`explore=0`": (ours, {"explore": 0}, SEEDS),
    "The default": (ours, {}, SEEDS),
    "Vowpal Wabbit, with a fixed 2%": (vowpal_wabbit, {"options": "--epsilon 0.04"}, PEER_SEEDS),
    "Vowpal Wabbit, with SquareCB": (vowpal_wabbit, {"options": "--squarecb"}, PEER_SEEDS),
}


def with_and_without_the_trap(name):
    policy, options, seeds = POLICIES[name]
    row = [name]
    for trap_from in (TRAP, None):
        logs = (payments(seed, trap_from=trap_from) for seed in range(seeds))
        costs = [
            log.cost(hiding(), policy(log, seed, **options), expected=True)[log.day >= TRAP].mean()
            for seed, log in enumerate(logs)
        ]
        row.append(f"{np.mean(costs):.2f}")
    return row


def real_logs():
    """Each log's name, its costs, the action that hides the outcome, and the arguments of its backtest."""
    log = hc.flights()
    times = {"issued_at": log["issued_at"], "known_at": log["issued_at"] + np.timedelta64(135, "m")}
    yield "Flights", {"wait": [0, 4], "rebook": [1, 1]}, "rebook", {"p": log["p"], "y": log["late"], **times}
    if not DATA.exists():
        return
    log = pd.read_csv(DATA / "hotel_bookings.csv.gz", parse_dates=["booked", "arrival", "known"])
    times = {"issued_at": log.booked, "known_at": log.known, "settle_at": log.arrival}
    yield (
        "Hotel bookings",
        {"accept": [0, 150], "decline": [100, 0]},
        "decline",
        {"p": log.p, "y": log.cancelled, **times},
    )
    log = pd.read_csv(DATA / "soccer_matches.csv.gz")
    rows = {"p": log[["home", "draw", "away"]], "y": log.result, "delay": 50}
    yield "Football, three classes", {"cover": [0, 1, 4], "refuse": [2, 1, 0]}, "refuse", rows


def real_row(name, costs, hides, rows):
    kind = hc.Recalibrator if np.ndim(rows["p"]) == 1 else hc.MulticlassRecalibrator
    decision = hc.Decision.from_costs(costs, hides=hides)
    found = [hc.backtest(kind(decision=decision, seed=seed), **rows).hiding for seed in range(5)]
    unexplored = hc.backtest(kind(decision=decision, seed=0, explore=0), **rows).hiding
    seen = np.mean([each.cost_seeing_all for each in found])
    excess = [each.cost / seen - 1 for each in found]
    hidden = np.mean([each.hidden for each in found]) / len(rows["y"])
    return [
        name,
        f"{hidden:.0%}",
        f"{seen:.4g}",
        f"{np.mean(excess):+.1%} ({max(excess):+.1%})",
        f"{unexplored.cost / seen - 1:+.1%}",
    ]


def churn():
    """A perfect model, and an offer that costs 10 and halves the chance of losing 100."""
    decision = hc.Decision.from_costs({"nothing": [0, 100], "offer": [10, 60]}, hides="offer")
    costs = []
    for seed in range(SEEDS):
        rng = np.random.default_rng(seed)
        p = rng.beta(2, 6, 60_000)
        found = hc.Recalibrator(decision=decision, seed=seed).replay(p, rng.random(len(p)) < p, delay=1500)
        plans = found.action, decision.act(p), np.full(len(p), "nothing")
        costs.append([np.where(plan == "offer", 10 + 50 * p, 100 * p).mean() for plan in plans])
    own, perfect, nothing = np.mean(costs, axis=0)
    return (
        f"It cost {own:.2f} a customer, which is {own / perfect - 1:.1%} more than acting on the perfect model. "
        f"So it kept {(nothing - own) / (nothing - perfect):.1%} of the offer's benefit."
    )


def one_ledger(job):
    name, seed = job
    costs, options = LEDGERS[name]
    log = payments(seed, days=60, **options)
    decision = hiding(costs)
    with tempfile.TemporaryDirectory() as folder:
        book = hc.Ledger.create(f"{folder}/a.db", hc.Recalibrator(decision=decision, seed=seed))
        truth = log.cost(decision, run_daily(book, decision, log)).mean()
        status = book.status()
    cost = status.cost
    found = status.conclusion == "miscalibrated", status.hidden.conclusion == "miscalibrated"
    return (
        cost.low <= truth <= cost.high,
        (cost.high - cost.low) / 2 / truth,
        *found,
        status.conclusion == "within tolerance",
    )


def ledger_row(name, pool):
    covered, widths, *conclusions = np.array(list(pool.map(one_ledger, [(name, seed) for seed in range(RUNS)]))).T
    return [
        name,
        f"{covered.mean():.1%}",
        f"± {np.median(widths):.0%}",
        *(f"{each.mean():.1%}" for each in conclusions),
    ]


def opponent_row(game):
    kind, n_classes, delay = game
    runs = []
    for seed in range(3):
        opponent = kind(n_classes=n_classes)
        decision = hc.Decision(**opponent.decision.settings() | {"hides": "block"})
        f = (hc.Recalibrator if n_classes == 2 else hc.MulticlassRecalibrator)(decision=decision, seed=seed)
        played = duel(f, opponent, 100_000, delay=delay, seed=seed)
        status = f.status()
        runs.append((played.swap_regret(decision), status.regret, status.regret_bound))
    return [kind.__name__, n_classes, delay, *("none" if each is None else f"{each:.2f}" for each in max(runs))]


def main(parts):
    warnings.simplefilter("ignore")
    with ProcessPoolExecutor() as pool:
        if "trap" in parts:
            rows = pool.map(with_and_without_the_trap, POLICIES)
            publish("hiding-trap", table(["", "After the trap", "With no trap"], rows))
        if "real" in parts:
            header = ["Log", "Hidden", "Cost with every outcome seen", "The default (worst run)", "`explore=0`"]
            publish("hiding-real", table(header, [real_row(*each) for each in real_logs()]))
            publish("hiding-churn", churn())
        if "ledgers" in parts:
            header = ["Costs", "Interval covers", "Its median width", "Miscalibrated", "On the hidden side", "Cleared"]
            publish("hiding-ledgers", table(header, [ledger_row(name, pool) for name in LEDGERS]))
        if "opponents" in parts:
            games = [(kind, k, delay) for kind in (Fraudster, Ambusher) for k in (2, 3) for delay in (0, 100)]
            header = ["Opponent", "Classes", "Delay", "True swap regret", "As estimated", "Its bound"]
            publish("hiding-opponents", table(header, pool.map(opponent_row, games)))


if __name__ == "__main__":
    main(sys.argv[1:] or ["trap", "real", "ledgers", "opponents"])
