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

COSTS = ["no reserve=0,4", "reserve crew=1,1"]
STORY = (
    "Will a flight from New York leave 15 minutes late or more, or be cancelled? A model trained on January to "
    "March 2013 forecasts each flight of April to December two hours ahead, and the answer comes 15 minutes after "
    "the scheduled departure. hedgecast repairs each forecast using only the answers known by then. "
    "The decision: a reserve crew costs 1, and a late flight without one costs 4."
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
    saved = result.data["saving"]["value"]
    before = result.data["loss_before"]
    worth = f"Repairing the forecasts saves {saved:.3f} per flight, or {saved / before:.1%} of the cost."
    story = f"{STORY} {worth}"
    promised = _in_the_worst_case(result.data["forecaster"])
    columns = {"file": "", "prob": "p", "outcome": "late", "issued_at": "issued_at", "known_at": "known_at"}
    facts = facts_of("the flights log that comes with hedgecast", columns | {"cost": COSTS}, result.data)
    blocks = [STORY, *result.blocks, f"{worth} {promised}"]
    return replace(
        result,
        blocks=blocks,
        wrote=[log],
        subject="will a flight leave late, and so need a reserve crew?",
        story=f"{story} {promised}",
        facts=facts,
        given={"file": ["flights"], "--cost": COSTS},
    )


def _in_the_worst_case(status: dict[str, Any]) -> str:
    return (
        "That is measured. In the worst case, with these forecasts and delays, the proof's bounds on what to expect "
        f"come to {status['regret_bound']:.2f} per flight for the saving from always swapping one action for the other "
        f"(here {status['regret']:.3f}), and {status['harm_bound']:.3f} for the rise in Brier score over the model's "
        f"own (here {status['harm']:+.3f}). They assume only that no outcome depends on the forecaster's random draws."
    )
