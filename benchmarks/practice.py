"""Costs by row, capacity, live time-outs, training for the decision, and a real queue."""

import itertools
import time

import lightgbm
import numpy as np
import pandas as pd

import hedgecast as hc
from benchmarks.harness import DATA, SPEED, publish, race, seconds, table, within
from hedgecast.decide import rent_or_buy as rb
from hedgecast.decide.triage import backtest_queue
from tests.decide.test_queue import arriving


def hotel():
    log = pd.read_csv(DATA / "hotel_bookings.csv.gz", parse_dates=["booked", "arrival"])
    times = {"issued_at": log.booked, "known_at": log.arrival, "settle_at": log.arrival}
    p = hc.Recalibrator(seed=0).replay(log.p, log.cancelled, **times)
    decision = hc.Decision.from_costs({"trust": [0, "revenue"], "secure": [120, 120]})
    data = {"revenue": log.adr * log.nights}
    limits = {"None": {}, "20 per day": {"capacity": {"secure": 20}, "times": log.booked}}
    reviews = {name: decision.review(log.cancelled, p, data=data, **options) for name, options in limits.items()}
    rows = [[name, f"{each.threshold_cost:.1f}", f"{each.cost:.1f}"] for name, each in reviews.items()]
    return table(["Capacity", "The best threshold in hindsight", "Costs by row"], rows)


def mean_ratio(minutes, buy_times, price):
    return rb.competitive_ratio(minutes, buy_times, price=price).mean()


def live(trips, began):
    station = pd.Series(began).groupby([trips.start_station_latitude, trips.start_station_longitude])
    log = pd.DataFrame({"began": began, "gap": -station.diff(-1), "score": np.log(station.diff() + 0.01)}).dropna()
    cases = [(f"{price}", price, log.gap.to_numpy(), slice(None), slice(None)) for price in (5, 15, 60)]
    cut = len(log) * 3 // 4
    slower = log.gap.to_numpy() * np.where(np.arange(len(log)) < cut, 1, 10)
    cases.append(("240, after demand falls tenfold", 240, slower, slice(cut), slice(cut, None)))
    rows = []
    for name, price, gaps, past, judged in cases:
        score = log.score.to_numpy()
        times = [
            np.full(len(gaps), price),
            hc.RentOrBuy(price=price).fit(score[past], gaps[past]).buy_time(score),
            hc.LiveRentOrBuy(price=price, seed=0).replay(score, gaps),
            hc.LiveRentOrBuy(price=price, seed=0).replay(score, gaps, issued_at=log.began),
        ]
        rows.append([name, *(f"{mean_ratio(gaps[judged], each[judged], price):.3f}" for each in times)])
    return table(
        ["Price, minutes", "Break-even", "Fitted rule", "Live", "Live, with results as late as they come"], rows
    )


def trained(trips, start):
    frame = trips.iloc[:, 2:].assign(hour=start.dt.hour, weekday=start.dt.day_of_week)
    minutes = trips.duration.to_numpy() / 60
    first, second = (int(len(trips) * share) for share in (0.4, 0.7))
    rows = []
    for price in (5, 10, 20, 40):
        began = time.perf_counter()
        model = lightgbm.LGBMClassifier(verbose=-1).fit(frame[:first], minutes[:first] > price)
        score = model.predict_proba(frame)[:, 1]
        two_steps = hc.RentOrBuy(price=price).fit(score[first:second], minutes[first:second]).buy_time(score[second:])
        between = time.perf_counter()
        rule = hc.RentOrBuy(price=price, seed=0).fit(None, minutes[:second], features=frame[:second])
        training = time.perf_counter() - between
        took = f"{seconds(training)}, or {training / (between - began):.0f}× the two steps"
        ratios = [mean_ratio(minutes[second:], k, price) for k in (two_steps, rule.buy_time(features=frame[second:]))]
        rows.append([price, *ratios, f"{1 - (ratios[1] - 1) / (ratios[0] - 1):.0%}", took])
    return table(
        ["Price, minutes", "A classifier, then `RentOrBuy`", "Trained on the cost", "Excess saved", "Training"], rows
    )


def queues():
    rows = []
    for spread, resume in [(0, 0), (0, 0.01), (0, 0.05), (0, 0.1), (1, 0), (1, 0.1)]:
        changes = []
        for workers, load in itertools.product((1, 3), (0.6, 0.9)):
            log = arriving(np.random.default_rng(0), 300_000, load * workers, spread)
            triage = hc.Triage(reveal=0.3, high=5, resume=resume)
            own, by_probability, _ = backtest_queue(**log, triage=triage, workers=workers).policies
            changes.append(f"{own.cost / by_probability.cost - 1:+.1%}")
        rows.append(["Log-normal" if spread else "Equal", f"{resume:.0%}", *changes])
    return table(["Lengths", "Resuming", "1 worker, 60% busy", "90%", "3 workers, 60%", "90%"], rows)


def per_job(waiting, rng):
    queue = hc.TriageQueue(hc.Triage(reveal=0.3, high=5), max_wait=1e9, lease=1e9)
    for job, p in enumerate(rng.random(waiting).tolist()):
        queue.add(job, p, at=0)
    start = time.perf_counter()
    for job, p in enumerate(rng.random(20_000).tolist(), waiting):
        queue.add(job, p, at=1)
        queue.rescore(job, 1 - p)
        task = queue.next(at=1)
        queue.report(task.job, high=True, at=1)
        queue.done(task.job)
    return seconds((time.perf_counter() - start) / 20_000)


def speed():
    rng = np.random.default_rng(0)
    log = arriving(rng, 10**6, 0.9, 1)
    p, lengths, triage = log["p"], log["lengths"], hc.Triage(reveal=0.3, high=5)
    fraud, data = hc.Decision.from_costs({"allow": [0, "amount"], "block": [1, 1]}), {"amount": 5 * lengths}
    limit = {"capacity": {"block": 200}, "times": np.arange(10**6) // 5000}
    jobs = {
        "`act`, costs by row": lambda: fraud.act(p, data=data),
        "`act`, with a capacity per period": lambda: fraud.act(p, data=data, **limit),
        "`review`, with both": lambda: fraud.review(log["y"], p, data=data, **limit),
        "`LiveRentOrBuy.replay`": lambda: hc.LiveRentOrBuy(price=1).replay(p, lengths),
        "`plan`, with lengths": lambda: triage.plan(p, lengths=lengths),
        "`triage.backtest_queue`, all three policies": lambda: backtest_queue(**log, triage=triage),
    }
    rows = [within(job, "np.argsort", *race(work, p.argsort)) for job, work in jobs.items()]
    small, large = (per_job(waiting, rng) for waiting in (1000, 10**6))
    calls = f"A job's five calls to a `TriageQueue` take {small} with 1,000 waiting, and {large} with a million."
    return f"{table(SPEED, rows)}\n\n{calls}"


if __name__ == "__main__":
    publish("practice-speed", speed())
    publish("queues", queues())
    if DATA.is_dir():
        trips = pd.read_csv(DATA / "edinburgh_trips.csv.gz")
        start = pd.to_datetime(trips.started_at, format="ISO8601")
        publish("hotel", hotel())
        publish("live-time-outs", live(trips, (start - start[0]).dt.total_seconds().to_numpy() / 60))
        publish("trained", trained(trips, start))
