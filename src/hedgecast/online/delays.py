"""What a backtest must be told of when outcomes became known."""

from typing import Any

from hedgecast.inputs import InputError
from hedgecast.online.forecaster import Forecaster
from hedgecast.saving import require

NO_DELAY = (
    "say when the outcomes became known, since a backtest that learns them too soon flatters the result: pass "
    "known_at= or delay= (--known-at, --delay). If each was truly known before the next forecast, pass delay=0"
)


def require_a_delay(forecaster: Forecaster, *given: Any) -> None:
    """Refuse to guess when outcomes are known. One of the options that are `given`, or an age to settle, must say."""
    require(forecaster.stream.settling.waits or any(each is not None for each in given), NO_DELAY)


def refuse_an_age_with_a_delay(forecaster: Forecaster) -> None:
    """For a log that has both a delay and times. The forecaster would then count in rows, and the age with it."""
    require(
        forecaster.algorithm.period is None,
        "a delay counts rows, and the capacity goes by time: give known_at (--known-at), or a delay such as 7d",
    )
    if forecaster.stream.settling.has_deadline:
        raise InputError(
            "a delay counts rows, so the age at which forecasts settle or expire could be in rows or in the log's "
            "time. For rows, leave out issued_at (--issued-at). For time, give known_at (--known-at), or a "
            "delay such as 7d"
        )
