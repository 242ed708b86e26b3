"""Erasing a person, and pruning old rows. On both stores."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import hedgecast as hc
from hedgecast.inputs.features import label_key
from hedgecast.ledger import archive, erasing, pruning
from hedgecast.ledger.database import Access
from hedgecast.ledger.handle import forecaster_of
from hedgecast.online.kernels.tokens import key_of
from hedgecast.saving import loads
from tests.ledger.crashes import FORK, contents
from tests.ledger.stores import schema_of, sql
from tests.ledger.test_repairs import learned

pytestmark = pytest.mark.filterwarnings("ignore:.* stamped")
WAITING = [{}, {"expire_after": 4}, {"settle_after": 4, "on_expiry": 0}]
KEY = "order-of-ada-lovelace"
LABEL = "ada@example.org"
AMOUNT = 1234.5678
ROWS = 50


def forecaster(hides=(), **settings):
    decision = hc.Decision.from_costs({"allow": [0, "amount"], "block": [9, 9]}, hides=hides)
    return hc.Recalibrator(decision=decision, groups="who", features=["mail"], seed=0, **settings)


def inputs_of(labels, amounts):
    return {"groups": labels, "features": {"mail": labels}, "data": {"amount": amounts}}


def run_days(book, days, ada_on=()):
    """Outcomes come two days later, but for one row a day, which never gets one."""
    for day in days:
        rng = np.random.default_rng(day)
        keys = [f"k{day}-{row}" for row in range(ROWS)]
        book.forecast_many(keys, rng.random(ROWS), at=day, **inputs_of(rng.choice(["n", "s"], ROWS), [20] * ROWS))
        if day in ada_on:
            book.forecast(f"{KEY}-{day}", 0.01, at=day, **inputs_of(LABEL, AMOUNT))
        if day >= 2:
            book.observe_many([f"k{day - 2}-{row}" for row in range(1, ROWS)], rng.random(ROWS - 1) < 0.3, at=day)
        if day - 2 in ada_on:
            book.observe(f"{KEY}-{day - 2}", 1, at=day)


def bytes_of(place):
    """All that is on the disk, free space included."""
    if isinstance(place, Path):
        return b"".join(file.read_bytes() for file in place.parent.iterdir() if file.name.startswith(place.name))
    sql(place, "CHECKPOINT")
    own = f"SELECT oid, reltoastrelid FROM pg_class WHERE relnamespace = '{schema_of(place)}'::regnamespace"
    files = f"SELECT pg_relation_filepath(unnest(ARRAY[oid, reltoastrelid])) AS file FROM ({own}) AS own"
    return b"".join(cell for (cell,) in sql(place, f"SELECT pg_read_binary_file(file) FROM ({files}) AS f") if cell)


def traces_in(book):
    """What is left of Ada: on the disk, and in any forecaster that the ledger keeps."""
    disk = bytes_of(book.sessions.store.address)
    mark = label_key(LABEL)
    found = {name for name in (KEY, LABEL) if name.encode() in disk}
    found |= {number for number in (AMOUNT, mark) if np.float64(number).tobytes() in disk}
    for name, text in contents(book)["state"]:
        if "Recalibrator" in text:
            state = loads(text, name).algorithm.state
            found |= {name} if key_of(0, 0, mark) in state.keys or AMOUNT in state.samples else set()
    return found


@pytest.mark.parametrize("waiting", WAITING)
def test_an_erased_person_leaves_no_trace_and_the_rest_is_as_if_they_had_never_come(place, waiting):
    book, twin = (hc.Ledger.create(place(), forecaster(**waiting)) for _ in range(2))
    run_days(book, range(12), ada_on=[1, 11])
    run_days(twin, range(12))
    keys = [f"{KEY}-1", f"{KEY}-11"]
    book.correct([keys[0], "k0-1"], [0, 1], reason=f"{keys[0]} was refunded")
    book.override(keys[1], "allow", reason="Ada rang")
    book.void(keys, reason="Ada again")
    book.rebuild(without=book.log()[-1].batch)
    book.observe_many([keys[0], "k0-1"], [0, 1], at=11)
    book.forecast_many(["x", "y"], [0.5] * 2, at=11, **inputs_of(["n", "n"], [20, 20]))
    book.rebuild(without=book.log()[-1].batch, reason=f"for {LABEL}")
    book.retrained("v2", keys=[keys[0], "k0-2"], p=[0.1, 0.2])
    assert traces_in(book) >= {KEY, LABEL, AMOUNT}

    assert book.erase(keys, reason=f"{LABEL} asked to be forgotten").rows == 2
    assert not traces_in(book)
    assert "Ada" not in repr(book.log())
    entry = book.log()[-1]
    assert (entry.kind, entry.rows, entry.details) == ("erase", 2, {"reason": "[erased] asked to be forgotten"})
    twin.correct("k0-1", 1)
    twin.rebuild()
    assert book.status().before.brier == twin.status().before.brier
    assert {group.label for group in hc.Ledger(book.sessions.store.address).status().forecaster.groups} == {"n", "s"}
    with pytest.raises(hc.InputError, match="cannot be undone"):
        book.rebuild(without=entry.batch)
    with pytest.raises(hc.InputError, match="no forecast"):
        book.erase(keys[0])
    run_days(book, range(12, 14), ada_on=[12])
    book.rebuild()


def test_it_reaches_what_was_left_in_free_space_and_an_erasure_that_was_cut_short_is_finished(tmp_path, monkeypatch):
    book = hc.Ledger.create(tmp_path / "a.db", forecaster())
    run_days(book, range(3), ada_on=[2])
    with closing(sqlite3.connect(book.path)) as old_release:
        old_release.executescript(
            f"PRAGMA secure_delete = 0; CREATE TABLE t AS SELECT '{KEY}', zeroblob(3000) FROM forecasts; DROP TABLE t"
        )
    with monkeypatch.context() as patch:
        patch.setattr(erasing, "sweep_if_due", lambda store: None)
        book.erase(f"{KEY}-2")
    assert traces_in(book) == {KEY}
    assert book.erase(f"{KEY}-2", drop_bad=True).rows == 0
    assert not traces_in(book)


def test_it_reaches_a_withdrawn_forecast_and_a_warm_start(path):
    warm = forecaster()
    warm.fit([0.5] * 40, [0, 1] * 20, **inputs_of(["n", LABEL] * 20, [20] * 40))
    book = hc.Ledger.create(path, warm)
    for score in (0.1, 0.2):
        book.forecast_many([KEY, "other"], [score] * 2, **inputs_of([LABEL, "n"], [AMOUNT, 20]))
        book.rebuild(forecaster(expire_after=99), without=book.log()[-1].batch if score == 0.1 else ())
    assert book.erase(KEY).rows == 2
    assert not traces_in(book)
    assert key_of(0, 0, label_key("n")) in forecaster_of(book).algorithm.state.keys


@pytest.mark.parametrize("waiting", WAITING)
def test_it_reaches_the_checkpoint_of_a_pruning(path, waiting, tmp_path):
    book = hc.Ledger.create(path, forecaster(**waiting))
    run_days(book, range(9), ada_on=[8])
    book.prune(before=9, archive=tmp_path / "old.parquet")
    run_days(book, [9])
    issued = book.status().forecaster.issued
    book.erase(f"{KEY}-8")
    assert not traces_in(book)
    run_days(book, range(10, 16))
    assert (book.status().forecaster.voided, book.status().forecaster.issued) == (0, issued - 1 + 6 * ROWS)


def test_a_label_that_many_pruned_rows_had_is_no_persons(tmp_path):
    book = hc.Ledger.create(tmp_path / "a.db", forecaster(expire_after=4))
    run_days(book, range(30))
    book.advance(40)
    book.forecast(KEY, 0.5, at=40, **inputs_of("n", 20))
    book.prune(before=41, archive=tmp_path / "old.parquet")
    book.erase(KEY)
    assert key_of(0, 0, label_key("n")) in forecaster_of(book).algorithm.state.keys
    status = book.status().forecaster
    assert ({group.label for group in status.groups}, status.issued) == ({"n", "s"}, 30 * ROWS)


def test_no_reason_spells_a_key_or_a_label(tmp_path):
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(features=["mail"]))
    book.forecast_many([17, 18], [0.5] * 2, features={"mail": [LABEL, "b"]})
    book.void(18, reason=f"17 days after {LABEL}.")
    book.erase(17, reason=f"customer 17 ({LABEL}), under article 17")
    reasons = [entry.details["reason"] for entry in book.log()[1:]]
    assert reasons == ["17 days after [erased].", "customer [erased] ([erased]), under article 17"]


@pytest.mark.filterwarnings("ignore:.* known in time")
def test_a_late_outcome_stays_late_where_the_last_pruned_rows_were_withdrawn(tmp_path):
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(expire_after=3))
    book.forecast_many(range(30), [0.3] * 30, at=1)
    book.observe_many(range(30), [1] * 30, at=5)
    book.forecast_many(["x", "y"], [0.3] * 2, at=6)
    book.rebuild(without=book.log()[-1].batch)
    book.forecast("z", 0.3, at=7)
    book.prune(before=7, archive=tmp_path / "old.parquet")
    book.rebuild()
    assert book.status().forecaster.expired == 30
    with pytest.raises(hc.InputError, match="pruned rows"):
        hc.save(hc.Recalibrator(), tmp_path / "old.parquet")
    with pytest.raises(hc.InputError, match="destroy"):
        book.copy_to(tmp_path / "a.db-journal")


@pytest.mark.slow
@pytest.mark.parametrize("hides", [(), "block"])
@pytest.mark.parametrize("waiting", WAITING)
def test_a_pruned_ledger_forecasts_repairs_and_rebuilds_to_the_bit_as_a_whole_one(place, waiting, hides, tmp_path):
    pruned, whole = books = [hc.Ledger.create(place(), forecaster(hides, **waiting)) for _ in range(2)]
    for book in books:
        run_days(book, range(14))
        book.correct("k1-1", 1)
        book.retrained("v2", keys=["k2-1", "k2-2", "k9-1"], p=[0.1, 0.5, 0.9])
    for turn, (before, days) in enumerate([(6, range(14, 20)), (18, range(20, 26)), (10, range(26, 28))]):
        pruned.prune(before=before, archive=tmp_path / f"{turn}.parquet")
        assert learned(pruned) == learned(whole)
        # A repair cannot change what the checkpoint saw of a row while it waited to settle.
        oldest = max(before, 18 * (turn > 0)) if "settle_after" in waiting else 0
        left = [row["key"] for row in pruned.history().to_pylist() if row["issued_at"] >= oldest]
        for book in books:
            run_days(book, days)
            book.correct(left[:3], [1, 1, 0])
            book.void(left[3:5])
            book.rebuild(without=book.log()[-5].batch)
        assert learned(pruned) == learned(whole)
        assert pruned.status().alarm.batches == whole.status().alarm.batches
    rows = [row for file in tmp_path.glob("*.parquet") for row in pq.read_table(file).to_pylist()]
    assert len(rows) > 10 * ROWS
    columns = ["key", "forecast", "outcome", "state", "issued_at"]
    found = [[row[name] for name in columns] for row in rows + pruned.history().to_pylist()]
    assert sorted(found) == sorted(list(row.values()) for row in whole.history().select(columns).to_pylist())
    assert len(contents(pruned)["forecasts"]) < len(pruned.history()) + 6 * ROWS


def test_the_archive_has_the_repairs_and_the_features_and_the_ledger_no_longer_has_the_keys(path, tmp_path):
    book = hc.Ledger.create(path, forecaster(expire_after=4))
    run_days(book, range(12), ada_on=[1])
    book.correct(f"{KEY}-1", 0, reason="refunded")
    book.prune(before=2, archive=tmp_path / "old.parquet")
    row = pq.read_table(tmp_path / "old.parquet").to_pylist()[-1]
    assert (row["who"], row["amount"], row["feature_mail_hash"]) == (LABEL, AMOUNT, label_key(LABEL))
    assert [(each["was"], each["now"], each["reason"]) for each in json.loads(row["repairs"])] == [(1, 0, "refunded")]
    assert [each["outcome"] for each in json.loads(row["earlier_outcomes"])] == [1]
    assert KEY not in traces_in(book)


def test_new_settings_keep_what_was_learned_from_pruned_rows(path, tmp_path):
    book = hc.Ledger.create(path, forecaster(expire_after=4))
    run_days(book, range(40))
    first = book.log()[0].batch
    book.prune(before=39, archive=tmp_path / "old.parquet")
    expected = learned(book)
    book.rebuild(forecaster(expire_after=6))
    assert book.status().forecaster.issued == 40 * ROWS
    book.rebuild(without=book.log()[-1].batch)
    assert learned(book)[0][0] == expected[0][0]
    book.rebuild(forecaster(expire_after=6))
    change = book.log()[-1].batch
    assert book.forecast("a", 0.9, at=39, **inputs_of("n", 20)).p == pytest.approx(0.3, abs=0.1)
    book.void("a")
    book.prune(before=40, archive=tmp_path / "more.parquet")
    for options in ({"without": first}, {"without": change}, {"back_to": 5, "allow_jump": True}):
        with pytest.raises(hc.InputError, match="pruned"):
            book.rebuild(**options)
    book.rebuild()
    assert book.forecast("b", 0.9, at=39, **inputs_of("n", 20)).p == pytest.approx(0.3, abs=0.1)


def test_nothing_is_deleted_unless_a_new_archive_reads_back_whole(path, tmp_path, monkeypatch):
    book = hc.Ledger.create(path, forecaster())
    run_days(book, range(9))
    assert book.prune(before=2, archive=tmp_path / "old.parquet").rows == 2 * (ROWS - 1)
    kept = (tmp_path / "old.parquet").read_bytes()
    assert book.prune(before=2, archive=tmp_path / "old.parquet").rows == 0
    before = contents(book)
    for until, name, why in [(3, "old.parquet", "exists"), (4, "old.parquet", "exists"), (4, "old.csv", "Parquet")]:
        with pytest.raises(hc.InputError, match=why):
            book.prune(before=until, archive=tmp_path / name)
    write = pq.ParquetWriter.write_table
    monkeypatch.setattr(archive, "PAGE_CELLS", 100)
    monkeypatch.setattr(pq.ParquetWriter, "write_table", lambda writer, table: write(writer, table[1:]))
    with pytest.raises(OSError, match="did not read back"):
        book.prune(before=4, archive=tmp_path / "new.parquet")
    assert contents(book) == before
    assert [file.read_bytes() for file in tmp_path.glob("*.par*")] == [kept]


def test_an_old_row_that_is_repaired_during_a_pruning_is_archived_as_repaired(tmp_path, monkeypatch):
    book = hc.Ledger.create(tmp_path / "a.db", forecaster())
    run_days(book, range(9))

    def void_meanwhile(*args):
        monkeypatch.undo()
        book.void("k0-1")
        return pruning._checkpoint_at(*args)

    monkeypatch.setattr(pruning, "_checkpoint_at", void_meanwhile)
    book.prune(before=2, archive=tmp_path / "old.parquet")
    assert pq.read_table(tmp_path / "old.parquet")["state"][0].as_py() == "void"


def test_a_time_out_and_a_ledger_without_times_are_pruned_and_erased(path, tmp_path):
    book = hc.Ledger.create(path, hc.LiveRentOrBuy(price=5, seed=0))
    for key in range(30):
        book.start(key, 0.5)
        if key:
            book.observe(key - 1, None if key % 3 else 0.5)
    expected = learned(book)
    assert book.prune(before=20, archive=tmp_path / "old.parquet").rows == 20
    book.rebuild()
    assert learned(book) == expected
    book.erase(29)
    assert hc.Ledger(path).start("next", 0.5).buy_time >= 0


@pytest.mark.slow
@pytest.mark.parametrize("job", ["erase", "prune"])
def test_one_that_is_killed_at_any_point_happens_whole_or_not_at_all(place, job, tmp_path, rng):
    original = hc.Ledger.create(tmp_path / "original.db", hc.Recalibrator(groups="who", expire_after=4, seed=0))
    for day in range(20):
        keys = np.arange(100) + 100 * day
        original.forecast_many(keys, rng.random(100), groups=keys % 3, at=day)
        original.observe_many(keys[5:], keys[5:] % 2, at=day)

    def work(address, file):
        book = hc.Ledger(address)
        book.erase(range(0, 2000, 3), drop_bad=True) if job == "erase" else book.prune(before=10, archive=file)

    def state_of(book):
        return book.history(), learned(book), [entry.kind for entry in book.log()]

    done = original.copy_to(place())
    work(original.copy_to(place()).sessions.store.address, tmp_path / "warm.parquet")
    started = time.monotonic()
    work(done.sessions.store.address, tmp_path / "whole.parquet")
    seconds = time.monotonic() - started
    states = state_of(original), state_of(done)
    for turn in range(10):
        address = original.copy_to(place()).sessions.store.address
        file = tmp_path / f"{turn}.parquet"
        child = FORK.Process(target=work, args=(address, file))
        child.start()
        time.sleep(seconds * 1.5 * (turn + rng.random()) / 10)
        child.kill()
        child.join()
        found = state_of(hc.Ledger(address))
        assert found in states
        if job == "prune" and (found == states[1] or file.exists()):
            assert pq.read_table(file) == pq.read_table(tmp_path / "whole.parquet")
        work(address, file)
        assert state_of(hc.Ledger(address)) == states[1]
        with hc.Ledger(address).sessions.open(Access.READ) as session:
            assert not session.database.state(erasing.UNSWEPT)


def test_the_commands_say_what_they_will_remove_and_need_confirming(path, run, tmp_path):
    book = hc.Ledger.create(path, forecaster())
    run_days(book, range(9), ada_on=[8])
    (tmp_path / "keys.csv").write_text(f"order\n{KEY}-8\nmistyped\n")
    erase = "ledger", "erase", path, "keys.csv", "--key", "order"
    prune = "ledger", "prune", path, "--before", 2, "--archive", "old.parquet"
    before = contents(book)
    assert "nothing was erased" in run.error(*erase, "--yes")
    assert f"erases 1 forecasts ('{KEY}-8')" in run(*erase, "--drop-bad", code=2).stderr
    assert "moves 98 forecasts" in run(*prune, code=2).stderr
    assert (contents(book), (tmp_path / "old.parquet").exists()) == (before, False)
    assert run.json(*erase, "--drop-bad", "--yes", "--reason", "asked")["erased"] == 1
    assert run.json(*prune, "--yes") == {"pruned": 98, "still_open": 2, "archive": "old.parquet"}
    assert "to old.parquet" in run("ledger", "log", path).stdout
    assert len(book.history()) == 9 * ROWS - 98
