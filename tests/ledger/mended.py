"""A ledger that has been through each kind of repair, for the fixtures of each format on both stores.

Run it with the release that is to write them: `python -m tests.ledger.mended VERSION`.
"""

import gzip
import json
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import hedgecast as hc
from tests.postgres import Server

FORMATS = Path(__file__).parents[1] / "formats"
SCHEMA = "fixture"


def forecaster(block):
    decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [block, block]})
    return hc.Recalibrator(decision=decision, groups="shop", expire_after=4, seed=0)


def day_of(day):
    keys = np.arange(20) + 20 * day
    inputs = {"groups": keys % 2, "data": {"amount": 5.0 + keys % 30}}
    return {"keys": keys, "p": 0.1 + keys % 7 / 10, "at": day} | inputs


def write(place):
    """Return what was issued, and the counts at the end. The last batches are left unsaved."""
    book = hc.Ledger.create(place, forecaster(block=5))
    issued = {"forecast": [], "action": []}
    for day in range(12):
        found = book.forecast_many(**day_of(day))
        issued["forecast"] += found.p.tolist()
        issued["action"] += found.action.tolist()
        book.observe_many(found.id[:15], found.id[:15] % 3 == 0, at=day)
        if day == 3:
            book.correct([1, 2], [1, 1], reason="swapped")
            book.void(4)
            book.rebuild(without=book.log()[3].batch)
        if day == 7:
            book.rebuild(forecaster(block=12))
    status = book.status()
    counts = {name: getattr(status.forecaster, name) for name in ("issued", "resolved", "open", "expired", "voided")}
    return issued | {"counts": counts, "brier": status.after.brier}


if __name__ == "__main__":
    stem = FORMATS / f"mended-{sys.argv[1]}"
    with tempfile.TemporaryDirectory() as folder, Server() as server:
        expected = write(f"{folder}/a.db")
        assert write(f"{server.url}?ledger={SCHEMA}") == expected
        command = [server.programs / "pg_dump", "--inserts", "--no-owner", f"--schema={SCHEMA}", server.url]
        dump = re.sub(r"(?m)^(\\|--).*\n", "", subprocess.check_output(command, text=True))
        stem.with_suffix(".db.gz").write_bytes(gzip.compress(Path(folder, "a.db").read_bytes(), mtime=0))
        stem.with_suffix(".sql.gz").write_bytes(gzip.compress(dump.encode(), mtime=0))
        stem.with_suffix(".json").write_text(json.dumps(expected) + "\n")
