"""Ledgers that earlier releases wrote and mended, on both stores."""

import gzip
import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import hedgecast as hc
from tests.ledger import mended
from tests.ledger.stores import schema_of, sql

VERSIONS = sorted(path.stem for path in mended.FORMATS.glob("mended-*.json"))


@pytest.fixture(params=VERSIONS)
def old(request, path):
    """A ledger as its release left it, and what that release had issued."""
    stem = mended.FORMATS / request.param
    if isinstance(path, Path):
        path.write_bytes(gzip.decompress(stem.with_suffix(".db.gz").read_bytes()))
    else:
        dump = gzip.decompress(stem.with_suffix(".sql.gz").read_bytes()).decode()
        sql(path, re.sub(rf"\b{mended.SCHEMA}\b", schema_of(path), dump))
    return hc.Ledger(path), json.loads(stem.with_suffix(".json").read_text())


def check_whole(book, expected, is_rebuilt=False):
    history = book.history()
    assert (history["forecast"].to_pylist(), history["action"].to_pylist()) == (
        expected["forecast"],
        expected["action"],
    )
    status = book.status()
    counts = {name: getattr(status.forecaster, name) for name in expected["counts"]}
    # A quarter of its rows never get an outcome, so learning afresh holds some, which formats 2 and 3 did not.
    if is_rebuilt and counts != expected["counts"]:
        counts["resolved"] += status.forecaster.held
        counts["open"] -= status.forecaster.held
    else:
        assert status.after.brier == pytest.approx(expected["brier"])
    assert counts == expected["counts"]


def test_it_is_whole_when_read_upgraded_rebuilt_and_copied(old, place):
    book, expected = old
    check_whole(book, expected)
    check_whole(book.copy_to(place()), expected)
    assert book.forecast_many(**mended.day_of(11)).action.tolist() == expected["action"][-20:]
    check_whole(hc.Ledger(book.sessions.store.address), expected)
    book.rebuild()
    check_whole(book, expected, is_rebuilt=True)


def test_it_carries_on_and_its_old_actions_outlast_new_costs(old):
    book, expected = old
    assert book.observe_many(range(235, 240), [1] * 5, at=12).new == 5
    new = book.forecast_many(**mended.day_of(12))
    book.rebuild(mended.forecaster(block=1))
    assert book.history()["action"].to_pylist() == [*expected["action"], *new.action]
    assert book.get(0).action == expected["action"][0]

    book.correct(3, 0)
    book.rebuild(without=book.log()[-1].batch)
    assert book.history()["outcome"][3].as_py() == 1


@pytest.mark.parametrize("old", ["mended-2"], indirect=True)
def test_a_repair_by_format_2_cannot_be_undone(old):
    book, _ = old
    (repair,) = [entry for entry in book.log() if entry.kind == "correct"]
    with pytest.raises(hc.InputError, match="earlier release"):
        book.rebuild(without=repair.batch)


def test_a_winding_back_is_undone_on_rows_that_have_no_places_as_in_format_1(tmp_path):
    book = hc.Ledger.create(tmp_path / "old.db", hc.Recalibrator(expire_after=30, seed=0))
    for start in range(0, 200, 20):
        keys = range(start, start + 20)
        book.forecast_many(keys, [0.5] * 20, at=list(keys))
        book.observe_many(keys[5:], [0, 1, 0] * 5, at=start + 19.5)
    counts = book.status().forecaster
    book.rebuild()
    with closing(sqlite3.connect(book.path)) as connection, connection:
        connection.execute("UPDATE forecasts SET batch = NULL, outcome_batch = NULL, informs = NULL")
    book.rebuild(back_to=100, allow_jump=True)
    book.rebuild(without=book.log()[-1].batch)
    after = book.status().forecaster
    assert (after.resolved + after.held, after.expired) == (counts.resolved + counts.held, counts.expired) == (150, 45)


@pytest.mark.postgres
def test_it_upgrades_under_a_publication_of_all_tables(server):
    url = server.new_url()
    dump = gzip.decompress((mended.FORMATS / "mended-2.sql.gz").read_bytes()).decode()
    sql(url, re.sub(rf"\b{mended.SCHEMA}\b", schema_of(url), dump))
    sql(url, "CREATE PUBLICATION everything FOR ALL TABLES")
    try:
        assert hc.Ledger(url).observe_many(range(235, 240), [1] * 5, at=12).new == 5
    finally:
        sql(url, "DROP PUBLICATION everything")


@pytest.mark.postgres
def test_the_environment_may_name_the_application(server, monkeypatch):
    monkeypatch.setenv("PGAPPNAME", "ours")
    with hc.Ledger.create(server.new_url(), hc.Recalibrator()).sessions.open() as session:
        assert session.database.rows("SELECT current_setting('application_name')") == [("ours",)]
