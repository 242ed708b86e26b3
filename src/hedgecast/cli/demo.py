"""`hedgecast demo`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import pyarrow.parquet

from hedgecast.cli.backtest import backtest
from hedgecast.cli.command import Result
from hedgecast.cli.facts import facts_of
from hedgecast.cli.forecasters import Forecasting
from hedgecast.cli.options import Acting, Apart, Html, Labels, Reading, Stakes, option
from hedgecast.cli.quantities import Amounts, Quantities
from hedgecast.cli.reading import check_targets
from hedgecast.tables.flights import FLIGHTS
from hedgecast.tables.writing import write_tables
from hedgecast.views.blocks import Listed

COSTS = ["no reserve=0,4", "reserve crew=1,1"]
STORY = (
    "Will a flight from New York leave late? A model trained on January to March 2013 forecasts each flight of April "
    "to December, two hours ahead. A reserve crew costs 1, and a late flight without one costs 4. hedgecast repairs "
    "each forecast using only the outcomes known by then."
)


def demo(
    *,
    html: Html = None,
    log: Annotated[Path | None, option("Also write the log, to try the other commands on.", "FILE")] = None,
) -> Result:
    """Recalibrate a real log of flight forecasts, and act on it. It works offline."""
    if log:
        check_targets([FLIGHTS], log, html)
        table = pyarrow.parquet.ParquetFile(FLIGHTS).read()
        write_tables(log, [list(zip(table.column_names, table.columns, strict=True))], "the log is empty")
    result = backtest(
        file=str(FLIGHTS),
        prob=["p"],
        outcome=["late"],
        issued_at="issued_at",
        known_at="known_at",
        html=html,
        forecasting=Forecasting(),
        acting=Acting(),
        stakes=Stakes(cost=COSTS),
        apart=Apart(),
        quantities=Quantities(),
        amounts=Amounts(),
        labels=Labels(),
        reading=Reading(),
    )
    lines = _in_five_lines(result.data)
    columns = {"file": "", "prob": "p", "outcome": "late", "issued_at": "issued_at", "known_at": "known_at"}
    facts = facts_of("the flights log that comes with hedgecast", columns | {"cost": COSTS}, result.data)
    return replace(
        result,
        blocks=[STORY, Listed(lines)],
        is_its_own_answer=True,
        wrote=[log],
        subject="will a flight leave late, and so need a reserve crew?",
        story=f"{STORY} {' '.join(lines[-2:])}",
        facts=facts,
        given={"file": ["flights"], "--cost": COSTS},
    )


def _in_five_lines(found: dict[str, Any]) -> list[str]:
    before, saved, rows = found["loss_before"], found["saving"]["value"], found["after"]["rows"]
    most = found["forecaster"]["extra_cost_bound"]
    return [
        f"Booking a reserve crew whenever the model says 25% or more costs {before:.2f} per flight.",
        f"Doing the same with the repaired forecasts costs {before - saved:.2f}, which is {saved / before:.1%} less.",
        f"Over the {rows:,} flights, that saves {saved * rows:,.0f} times the cost of one crew.",
        f"The promise: however the flights had gone, the repair's expected extra cost is at most {most:.2f} each.",
        "That assumes only that no flight is late because of hedgecast's own random draws.",
    ]
