"""What a command judged, for the top of its page."""

import dataclasses
from pathlib import Path
from typing import Any

ROLES = {
    "prob": "probabilities",
    "quantiles": "quantiles",
    "quantile": "quantiles",
    "point": "point forecasts",
    "series": "series",
    "score": "scores",
    "other_models": "further models",
    "outcome": "outcomes",
    "duration": "durations",
    "length": "lengths",
    "weight": "weights",
    "trials": "trials",
    "groups": "groups",
    "feature": "features",
    "cluster": "clusters",
    "issued_at": "times",
    "known_at": "times of the outcomes",
}
SETTINGS = (
    "price",
    "rent",
    "max_ratio",
    "objective",
    "reveal",
    "high",
    "low",
    "resume",
    "workers",
    "max_wait",
    "unit",
    "delay",
    "under",
    "over",
    "lowest",
)
LEFT_OUT = {
    "rows_without_outcome": "with no outcome yet",
    "rows_without_forecast": "with no forecast",
    "rows_dropped": "with a bad cell",
}


def columns_in_brief(options: dict[str, Any]) -> str:
    """What tells two pages on one file apart, for a title. It is empty unless one column was set against another."""
    forecasts = options.get("prob")
    if isinstance(forecasts, list) and len(forecasts) == 1:
        (forecasts,) = forecasts
    outcome = options.get("outcome")
    return f", {_listed(forecasts)} against {_listed(outcome)}" if isinstance(forecasts, str) and outcome else ""


def facts_of(source: str, options: dict[str, Any], data: dict[str, Any]) -> dict[str, str]:
    """Each fact under its heading, from a command's options and from what it prints with --json."""
    for group in filter(dataclasses.is_dataclass, list(options.values())):
        options = options | vars(group)
    if isinstance(options.get("model"), list):
        options["prob"] = options["model"]
    columns = [f"{role} in {_listed(options[name])}" for name, role in ROLES.items() if options.get(name)]
    settings = [
        f"{name.replace('_', ' ')} {_plain(options[name])}" for name in SETTINGS if options.get(name) is not None
    ]
    actions = options.get("cost") or options.get("utility") or ()
    facts = {
        "File" if "file" in options else "Ledger": source,
        "Query": options.get("query") or "",
        "Outcomes": f"{Path(options['outcomes']).name}, by {_listed(options['key'])}"
        if options.get("outcomes")
        else "",
        "Columns": "; ".join(columns),
        "Settings": ", ".join(settings),
        "Costs" if options.get("cost") else "Gains": "; ".join(map(_action, actions)),
    }
    if "first_issued_at" in data:
        facts["Times"] = " to ".join(data[f"{end}_issued_at"].partition("T")[0] for end in ("first", "last"))
    if "rows_read" in data:
        reasons = LEFT_OUT | ({"rows_tied": "that are ties"} if options.get("ties") == "drop" else {})
        facts["Rows"] = (
            f"{data['rows_read']:,} read, and {data['rows_read'] - sum(data[name] for name in reasons):,} used"
        )
        facts["Left out"] = "; ".join(f"{data[name]:,} {why}" for name, why in reasons.items() if data[name]) or "none"
    return {heading: text for heading, text in facts.items() if text}


def _listed(names: str | list[str]) -> str:
    return ", ".join(f"'{name}'" for name in ([names] if isinstance(names, str) else names))


def _plain(value: Any) -> str:
    return f"{value:,g}" if isinstance(value, float) else str(value)


def _action(text: str) -> str:
    name, _, listed = text.rpartition("=")
    cells = listed.split(",")
    return f"{name}: {cells[0]} on a no, {cells[1]} on a yes" if len(cells) == 2 else f"{name}: {', '.join(cells)}"
