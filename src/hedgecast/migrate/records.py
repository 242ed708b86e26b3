"""The records of open forecasts in earlier layouts, each of which is known by its width, and their outcomes."""

import numpy as np

from hedgecast.inputs.arrays import Floats
from hedgecast.online.kernels import claims, guard, multiclass, multiclass_guard, recalibrator
from hedgecast.online.multiclass_recalibration import MulticlassRecalibration
from hedgecast.online.recalibration import Recalibration
from hedgecast.stream.algorithm import Algorithm

NEW_IN_FORMAT_4 = 2  # In a ticket: the raw score's action, and the proposed one.


def upgraded(algorithm: Algorithm, records: Floats) -> Floats:
    """Stored records in today's layout. Those of a width that no release had are left as they are."""
    missing = algorithm.record_width - records.shape[1]
    if not missing or not isinstance(algorithm, Recalibration | MulticlassRecalibration):
        return records
    if missing == NEW_IN_FORMAT_4:
        return np.insert(records, [algorithm.ticket_at + claims.RAW_ACTION] * missing, claims.UNPRICED, axis=1)
    # Before format 3, a forecast was guarded for its cell alone.
    tickets = algorithm.claims.unpriced_tickets(np.full(len(records), claims.UNGUARDED))
    if isinstance(algorithm, Recalibration):
        return _binary(records, missing, np.hstack((np.zeros((len(records), guard.TICKET)), tickets)))
    size = algorithm.n_classes
    return _multiclass(records, size, np.hstack((np.zeros((len(records), multiclass_guard.TICKET * size)), tickets)))


def _binary(records: Floats, missing: int, guards_part: Floats) -> Floats:
    tracked, guard_at = recalibrator.TRACKED, recalibrator.GUARD
    if missing == guards_part.shape[1] + guard_at - tracked:
        # Format 1 has nothing for the gates. With no correction on record, these rows teach them nothing.
        added = np.zeros((len(records), guard_at - tracked))
        added[:, : recalibrator.NUMBER - tracked] = records[:, [recalibrator.PREDICTIONS + recalibrator.RAW]]
        added[:, recalibrator.YES_STAGE - tracked] = recalibrator.NEVER_GLIMPSED
        records = np.hstack((records[:, :tracked], added, records[:, tracked:]))
    elif missing != guards_part.shape[1]:
        return records
    return np.hstack((records[:, :guard_at], guards_part, records[:, guard_at:]))


def _multiclass(records: Floats, size: int, guards_part: Floats) -> Floats:
    if records.shape[1] == multiclass.MIXTURE * size + 2:
        # Format 1 has nothing for the gates. With the raw score for the tracker's, these rows teach them nothing.
        raw = records[:, multiclass.PREDICTIONS * size : (multiclass.PREDICTIONS + 1) * size]
        core = np.hstack((records[:, :-2], records[:, :size], raw, np.ones((len(raw), 1)), records[:, -2:]))
    elif records.shape[1] == multiclass.SLOTS * size + 4:
        core = np.delete(records, -2, axis=1)  # The forecast's region, which is worked out again.
    else:
        return records
    return np.hstack((core, guards_part))
