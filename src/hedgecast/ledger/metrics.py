"""A ledger's status in Prometheus's text format."""

import math
from collections.abc import Mapping
from typing import Any, get_args

from hedgecast.ledger.results import LedgerStatus
from hedgecast.measure.conclusions import Conclusion

FIGURES = {
    "brier_score": ("brier", "The mean squared gap between forecast and outcome."),
    "log_loss": ("log_loss", "The mean of -ln of the chance that was given to what happened."),
    "calibration_error": ("calibration_error", "The mean gap between what was forecast and how often it happened."),
    "mean_forecast": ("mean_forecast", "The mean forecast."),
    "observed_rate": ("base_rate", "How often the outcome was a yes."),
    "audited_rows": ("rows", "The rows in these figures."),
}
CAPACITY = {
    "limit": "The most rows that an action may get in the latest period.",
    "used": "The rows that have had it in that period.",
    "worth": "What one more unit would save in a period.",
}


class _Gauges:
    """Collects figures for Prometheus's client. Its own gauges would share values with the host program's processes."""

    def __init__(self, ledger: str) -> None:
        self.ledger = ledger
        self.families: list[Any] = []

    def add(self, name: str, meaning: str, label: str, values: Mapping[str, float | None]) -> None:
        from prometheus_client.core import GaugeMetricFamily  # It is slow to import, and few runs need it.

        family = GaugeMetricFamily(f"hedgecast_{name}", meaning, labels=["ledger", label] if label else ["ledger"])
        for key, value in values.items():
            family.add_metric([self.ledger, key], math.nan if value is None else float(value))
        self.families.append(family)

    def collect(self) -> list[Any]:
        return self.families

    def text(self) -> str:
        from prometheus_client import generate_latest

        return generate_latest(self).decode()


def exposition(status: LedgerStatus, ledger: str) -> str:
    """All are gauges, since a rebuild can lower any count. The label `of` is "scores", "forecasts" or "explored"."""
    gauges = _Gauges(ledger)
    gauge = gauges.add
    conclusions = {name: status.conclusion == name for name in get_args(Conclusion)}
    if status.losses is None:
        gauge("conclusion", "1 for the conclusion about the issued forecasts.", "conclusion", conclusions)
    own = status.forecaster
    states = {state: getattr(own, state) for state in ("issued", "resolved", "open", "expired", "voided", "hidden")}
    gauge("forecasts", "The forecasts so far.", "state", states)
    gauge("held", "The reported outcomes that it is not fair to learn yet.", "", {"": own.held})
    gauge("stalled", "1 if learning has stopped until a setting is changed.", "", {"": own.is_stalled})
    gauge("extra_cost", "What the actions have cost per row, less those of the scores.", "", {"": own.extra_cost})
    gauge("extra_cost_bound", "What is promised for that extra cost.", "", {"": own.extra_cost_bound})
    gauge("error", "The calibration error on the forecaster's own cells.", "", {"": own.error})
    gauge("error_bound", "What is promised for that error.", "", {"": own.bound})
    gauge("harm", "The Brier score of the issued forecasts, less that of the scores.", "", {"": own.harm})
    gauge("harm_bound", "What is promised for that harm.", "", {"": own.harm_bound})
    gauge("regret", "The swap regret per row, in the decision's units.", "", {"": own.regret})
    gauge("regret_bound", "What is promised for that regret.", "", {"": own.regret_bound})
    gauge("rows_needing_rebuild", "Repaired rows that the learner has wrong.", "", {"": status.need_rebuild})
    for name, meaning in CAPACITY.items() if own.capacity else ():
        gauge(f"capacity_{name}", meaning, "action", {str(each.action): getattr(each, name) for each in own.capacity})
    if status.losses:
        gauge("loss", "The mean loss of the forecasts that have closed.", "", {"": status.losses.loss})
        return gauges.text()
    if status.time_outs:
        gauge("time_out_cost", "What a need has cost, on average.", "", {"": status.time_outs.cost})
        gauge("time_out_share", "The share of the needs that were bought for.", "", {"": status.time_outs.bought})
        return gauges.text()
    if status.actions:
        actions = {str(each.action): each for each in status.actions}
        gauge("cost", "What the actions have cost, per row.", "", {"": status.cost.value if status.cost else None})
        gauge(
            "action_share",
            "The share of the rows that got each action.",
            "action",
            {name: each.share for name, each in actions.items()},
        )
        gauge(
            "action_cost",
            "What each action has cost, per row that got it.",
            "action",
            {name: each.cost for name, each in actions.items()},
        )
    alarms = {side: alarm for side, alarm in (("forecasts", status.alarm), ("scores", status.score_alarm)) if alarm}
    if hidden := status.hidden:
        alarms["explored"] = hidden.alarm
        gauge("exploring_cost", "What exploring has cost, per row.", "", {"": hidden.exploring_cost})
        gauge("unanswered_explored_rows", "The explored rows that lack an outcome.", "", {"": hidden.unanswered})
        gauge("unexplorable_rows", "The hidden rows of which nothing is known.", "", {"": hidden.unexplorable})
    gauge("alarm", "1 if the alarm is on.", "of", {side: alarm.on for side, alarm in alarms.items()})
    gauge("e_value", "The evidence against calibration.", "of", {side: alarm.e_value for side, alarm in alarms.items()})
    audited = {"forecasts": status.after, "scores": status.before, "explored": status.hidden and status.hidden.audit}
    audits = {side: audit for side, audit in audited.items() if audit}
    for name, (field, meaning) in FIGURES.items():
        gauge(name, meaning, "of", {side: getattr(audit, field) for side, audit in audits.items()})
    errors = (
        {"" if group.label is None else str(group.label): group.calibration_error for group in status.after.groups}
        if status.after
        else {}
    )
    gauge("group_calibration_error", "The calibration error of each group's forecasts.", "group", errors)
    briers = {each.version or "": each.brier_after for each in status.versions}
    gauge("version_brier_score", "The Brier score of the forecasts from each model.", "version", briers)
    return gauges.text()
