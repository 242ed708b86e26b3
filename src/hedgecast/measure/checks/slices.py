"""Whether the slice that half of the rows showed to be the worst is off in the other half too."""

from dataclasses import replace
from typing import cast

from hedgecast.measure.checks.check import Case, Check, Seen
from hedgecast.measure.conclusions import LEVEL
from hedgecast.measure.findings import Finding
from hedgecast.measure.slices import SliceAudit


def _look(case: Case, share: float) -> Seen:
    worst = cast(SliceAudit, case.evidence.worst_slice)
    worst = replace(worst, p_value=min(worst.p_value / share, 1.0))
    is_confirmed = worst.p_value < LEVEL
    looks_small = abs(worst.mean_forecast - worst.base_rate) <= case.tolerance.in_part(worst.mean_forecast)
    rates = worst.mean_forecast, worst.base_rate
    part = min(2 * worst.rows / case.evidence.rows, 1.0)  # The search had the other half of its rows.
    finding = Finding.of("slice", "in a slice of the rows", *rates, worst.p_value, share=part)
    return Seen(
        [worst.p_value],
        [finding] if is_confirmed else [],
        is_clear=looks_small and not is_confirmed,
        fields={"worst_slice": worst},
    )


CHECK: Check = Check(applies=lambda evidence: evidence.worst_slice is not None, look=_look)
