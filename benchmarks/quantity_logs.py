"""Real logs of quantities, each with a plain model that saw only earlier rows."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import scipy

import hedgecast as hc
from benchmarks.harness import DATA

LEVELS = np.array([0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95])


class Log(NamedTuple):
    """A model's forecasts `q` are points, or have a column for each of the `levels`. Times are numbers."""

    q: np.ndarray
    y: np.ndarray
    series: np.ndarray
    issued: np.ndarray
    known: np.ndarray
    lowest: float | None = 0
    levels: np.ndarray = LEVELS


def _days(times):
    return (pd.to_datetime(times, utc=True, format="ISO8601") - pd.Timestamp(0, tz="UTC")).dt.total_seconds() / 86400


def _log(rows, q, lowest=0, levels=LEVELS):
    order = np.argsort(rows.issued.to_numpy(), kind="stable")
    columns = (q, rows.y.astype(float), pd.factorize(rows.series)[0], rows.issued, rows.known)
    return Log(*(np.asarray(column)[order] for column in columns), lowest, levels)


def _by_label(rows, is_past, label):
    """The later rows, and the quantiles that each one's label had among the earlier ones."""
    past, later = rows[is_past], rows[~is_past]
    table = past.groupby(label).y.quantile(LEVELS).unstack()[past.groupby(label).size() >= 50]
    return later, table.reindex(later[label]).fillna(past.y.quantile(LEVELS)).to_numpy()


def _from_the_past(table, lags, lowest=0):
    """For a table with a column for each series: a point forecast, which is the mean of the values at these lags."""
    table = table.reset_index(drop=True)
    rows = pd.DataFrame({"y": table.stack(), "point": (sum(map(table.shift, lags)) / len(lags)).stack()}).dropna()
    step = rows.index.get_level_values(0)
    return _log(rows.assign(series=rows.index.get_level_values(1), issued=step, known=step), rows.point, lowest)


def flu(model):
    rows = pd.read_csv(DATA / "flu_forecasts.csv.gz", dtype={"location": str}).dropna()
    rows = rows[rows.model.str.contains(model)]
    names = [name for name in rows if name.startswith("q0")]
    rows = rows.assign(y=rows.admissions, series=rows.location + rows.horizon.astype(str))
    rows = rows.assign(issued=_days(rows.reference_date) - 3, known=_days(rows.target_end_date) + 3)
    return _log(rows, rows[names], levels=np.array([float(name[1:]) for name in names]))


def flights():
    rows = pd.DataFrame(hc.flights()).dropna()
    hours = rows.issued_at.astype("datetime64[s]").astype(int) / 3600
    rows = rows.assign(y=rows.delay_minutes, series=rows.origin, issued=hours, tenth=(rows.p * 20).astype(int))
    rows = rows.assign(known=hours + 2 + rows.y.clip(lower=0) / 60)
    return _log(*_by_label(rows, rows.issued_at < "2013-05-01", "tenth"), None)


def _trips():
    rows = pd.read_csv(DATA / "edinburgh_trips.csv.gz")
    return rows.assign(issued=_days(rows.started_at), series=rows.start_station_latitude.round(4))


def bike_minutes():
    rows = _trips()
    rows = rows.assign(y=rows.duration / 60, known=rows.issued + rows.duration / 86400)
    return _log(*_by_label(rows, rows.started_at < "2019-06", "series"))


def bikes_by_day():
    rows = _trips()
    return _from_the_past(pd.crosstab(rows.issued.astype(int), rows.series), range(1, 8))


def hotel_bookings():
    rows = pd.read_csv(DATA / "hotel_bookings.csv.gz")
    return _from_the_past(pd.crosstab(rows.booked, rows.hotel + rows.market_segment), (7, 14, 21, 28))


def football_margins():
    rows = pd.read_csv(DATA / "nfl_games.csv")
    days = _days(rows.date)
    rows = rows.assign(y=rows.score1 - rows.score2, series=0, issued=days, known=days)
    # The rule of thumb for Elo ratings: 25 of them to a point, 65 for playing at home, and a deviation of 13.5 points.
    margins = (rows.elo1 - rows.elo2 + 65 * (1 - rows.neutral)).to_numpy() / 25
    return _log(rows, margins[:, None] + 13.5 * scipy.special.ndtri(LEVELS), None)


def _from_river(name):
    import river

    return pd.read_csv(Path(river.__file__).parent / "datasets" / name, index_col=0)


def share_returns():
    table = _from_river("sp500.csv.gz").drop(columns="next_day_return").reset_index(drop=True)
    rows = table.stack().rename("y").rename_axis(["issued", "series"]).reset_index()
    return _log(*_by_label(rows.assign(known=rows.issued), rows.issued < 250, "series"), None)


def water_flow():
    return _from_the_past(_from_river("water-flow.csv"), (1,))


LOGS = {
    "Flu, the ensemble": lambda: flu("ensemble"),
    "Flu, CEPH": lambda: flu("CEPH"),
    "Flights' delays": flights,
    "Bike hires' lengths": bike_minutes,
    "Football margins": football_margins,
    "Share returns": share_returns,
    "Bike hires a day, from points": bikes_by_day,
    "Hotel bookings a day, from points": hotel_bookings,
    "Water flow, from points": water_flow,
}
