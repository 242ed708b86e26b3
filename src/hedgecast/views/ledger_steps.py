"""What to do about a ledger's status."""

from datetime import timedelta

from hedgecast.ledger.results import LedgerStatus
from hedgecast.views.hiding import hidden_side_step

REBUILD = "Run `hedgecast ledger rebuild`, so that the forecaster learns the repaired rows."
NAME_IT = (
    "If an action hid their outcomes, name it with `hedgecast ledger rebuild --hides`, so that a few are explored."
)
ALL_CLEAR = "Nothing needs doing."
MANY_LATE = 0.05  # Of the rarer outcome.


def step_for_setting(result: LedgerStatus) -> str:
    """The command that gives the forecaster the setting that it needs."""
    needed = result.forecaster.setting_needed
    if needed == "hides":
        return "If that action hides the outcome, run `hedgecast ledger rebuild --hides ACTION`."
    if needed == "on_expiry":
        return (
            "If silence means an outcome, run `hedgecast ledger rebuild --settle-after AGE --on-expiry OUTCOME`, with "
            "an age by which the others have come. Otherwise report the missing ones."
        )
    age: object = result.age_needed
    if age is None:
        return "Report the outcomes or, if they are still to come, give `hedgecast ledger rebuild` a longer age."
    if isinstance(age, timedelta):
        age = f"{age.days}d" if age.days else f"{age.seconds // 60}min"
    return f"Run `hedgecast ledger rebuild --settle-after {age}`."


def next_step(result: LedgerStatus) -> str:
    """It is "Nothing needs doing" only for forecasts that are shown to be within tolerance."""
    after = result.after
    steps = []
    if result.need_rebuild:
        steps.append(REBUILD)
    is_often_late = after and result.late > MANY_LATE * after.rows * min(after.base_rate, 1 - after.base_rate)
    if result.forecaster.setting_needed == "settle_after":
        steps.append(step_for_setting(result))
    elif is_often_late and not result.forecaster.why_held:
        steps.append("Forecasts expire at too short an age: give `hedgecast ledger rebuild` a longer one.")
    if result.alarm.on:
        steps.append(
            "Do not rely on the forecasts until you know why. Look for wrong outcomes or a changed model at that time. "
            "Once the cause is mended, `hedgecast ledger acknowledge` starts the watch again."
        )
    elif result.hidden and result.hidden.conclusion == "miscalibrated":
        steps.append(hidden_side_step(result.hidden))
        steps += ["Then run `hedgecast ledger acknowledge`."] * result.hidden.alarm.on
    elif result.recent:
        steps.append("Look for wrong outcomes or a changed model at that time. `--window` shows those rows in full.")
    elif result.conclusion == "miscalibrated":
        steps.append("Look for wrong outcomes or a changed model.")
        steps += ["`--window` shows whether the latest rows are off too."] * (result.since is None)
    elif result.hidden and (result.hidden.has_gaps or (result.hidden.unanswered and result.is_partial)):
        steps.append(f"This is no all-clear. {hidden_side_step(result.hidden)}")
    elif result.hidden and result.hidden.rows and result.conclusion == "cannot tell" and not result.is_partial:
        steps.append("This is no all-clear, but nothing is shown to be wrong. Keep exploring, and watch the alarms.")
    elif result.conclusion == "cannot tell" and not result.is_partial:
        steps.append("This is no all-clear: look again when more outcomes have come.")
    if result.score_alarm and result.score_alarm.on and not result.alarm.on:
        steps.append("Retrain the model when you can. Until then, `hedgecast ledger acknowledge` turns off its alarm.")
    has_void = result.forecaster.voided or (result.is_partial and not (result.hidden and result.hidden.unanswered))
    if has_void and (result.is_partial or not steps):
        which = "rows that are void or hidden by an override" if result.overridden and result.hidden else "void rows"
        steps.append(f"Nothing is known of the {which}" + ("." if result.hidden else f". {NAME_IT}"))
    return " ".join(steps) or ALL_CLEAR
