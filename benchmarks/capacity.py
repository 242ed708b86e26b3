"""A capacity that is paced one row at a time, beside choosing in hindsight and first come, first served."""

import numpy as np
import pandas as pd

import hedgecast as hc
from benchmarks.harness import DATA, publish, table
from tests.capacity import REVIEW, gain_of, most_in_a_day, payments


def logs():
    for usual, most in ((1000, 30), (200, 5), (5000, 500)):
        p, y, amount, times = payments(usual, 120, usual)
        yield f"Simulated: {most} of {usual:,} a day", p, y, amount, times, times + np.timedelta64(1, "D"), most
    if DATA.is_dir():
        hotel = pd.read_csv(DATA / "hotel_bookings.csv.gz", parse_dates=["booked", "arrival"])
        columns = hotel.p, hotel.cancelled, hotel.adr.clip(0) * hotel.nights / 10, hotel.booked, hotel.arrival
        p, y, amount, days, known = (each.to_numpy() for each in columns)
        yield "Hotel bookings, which have no hours: 20 a day", p, y, amount, days, known, 20
        seconds = (np.random.default_rng(0).beta(4, 3, len(p)) * 86_400).astype("timedelta64[s]")
        yield "The same, at made-up hours", p, y, amount, np.sort(days + seconds), known + np.timedelta64(1, "D"), 20


def paced(name, p, y, amount, times, known, most):
    data, limit = {"amount": amount}, {"review": most}
    forecaster = hc.Recalibrator(decision=REVIEW, capacity=limit, seed=0)
    issued = forecaster.replay(p, y, data=data, issued_at=times, known_at=known)
    wanted = pd.Series(REVIEW.act(issued.p, data=data) == "review")
    first = np.where(wanted & (wanted.groupby(times.astype("datetime64[D]")).cumsum() <= most), "review", "pass")
    best = gain_of(REVIEW.act(issued.p, data=data, capacity=limit, times=times), issued.p, amount)
    shares = (f"{gain_of(actions, issued.p, amount) / best:.1%}" for actions in (first, issued.action))
    return [name, *shares, most_in_a_day(times, issued.action)]


if __name__ == "__main__":
    header = ["Share of the gain in hindsight", "First come, first served", "Paced", "Most in a day"]
    publish("capacity", table(header, [paced(*log) for log in logs()]))
