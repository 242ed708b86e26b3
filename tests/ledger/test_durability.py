import gzip
import itertools
import os
import resource
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing
from pathlib import PureWindowsPath

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger import sqlite
from hedgecast.ledger.sqlite import uri_of
from hedgecast.migrate import tables
from tests.ledger.crashes import FORK, contents, kill_repeatedly, work
from tests.stored import FORMATS

pytestmark = pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
UPGRADE = tables.statements_from(1, sqlite.TYPES)


@pytest.fixture
def book(tmp_path):
    book = hc.Ledger.create(tmp_path / "book.db", hc.Recalibrator(seed=0))
    work(book.path, range(30))
    with book.sessions.open() as session:
        session.learner.save()
    return book


def test_a_killed_writer_loses_nothing_and_ends_as_if_never_killed(tmp_path):
    kill_repeatedly(tmp_path, 10)
    assert contents(hc.Ledger(tmp_path / "a"))["forecasts"]


def write(book, writer):
    issued = {}
    for i in range(25):
        for key in (f"writer {writer}, row {i}", f"shared {i}"):
            issued[key] = book.forecast(key, i / 25).p
            book.observe(key, i % 2)
    return issued


@pytest.mark.parametrize("pool", [ThreadPoolExecutor, lambda n: ProcessPoolExecutor(n, FORK)])
def test_four_writers_lose_nothing(book, pool):
    before = book.status().forecaster
    with pool(4) as writers:
        results = list(writers.map(write, [book] * 4, range(4)))
    stored = {row[1]: row[4] for row in contents(book)["forecasts"]}
    assert all(issued.items() <= stored.items() for issued in results)
    after = book.status().forecaster
    assert (after.issued - before.issued, after.resolved + after.held - before.resolved - before.held) == (125, 125)


def on_a_full_disk(book):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (book.path.stat().st_size + 8192, resource.RLIM_INFINITY))
    try:
        book.forecast_many(np.arange(5000), np.full(5000, 0.5))
    except OSError as error:
        return str(error), book.status().forecaster.issued


def test_a_full_disk_gives_a_clear_error_and_an_intact_file(book):
    before = contents(book)
    with ProcessPoolExecutor(1, FORK) as child:
        message, issued = child.submit(on_a_full_disk, book).result()
    assert "free some disk space" in message
    assert issued == 600
    assert contents(hc.Ledger(book.path)) == before


def run_sql(statement):
    def change(path):
        with closing(sqlite3.connect(path)) as database:
            database.executescript(statement)

    return change


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (run_sql("PRAGMA user_version = 99"), "upgrade"),
        (run_sql("PRAGMA application_id = 0"), "not a hedgecast ledger"),
        (run_sql("DROP TABLE state"), "damaged"),
        (run_sql("DELETE FROM forecasts WHERE id > 10"), "damaged"),
        (run_sql("UPDATE state SET json = replace(json, 'entropy', 'entropi')"), "damaged"),
        (run_sql("UPDATE open SET memo = x'00'"), "damaged"),
        (lambda path: path.write_bytes(b""), "not a hedgecast ledger"),
        (lambda path: path.write_text("p,y\n" * 100), "not a hedgecast ledger"),
        (lambda path: path.write_bytes(path.read_bytes()[:20_000]), "damaged"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8192] + b"\xff" * 8192), "damaged"),
    ],
)
def test_a_newer_foreign_or_damaged_file_is_refused_by_name_and_left_alone(book, spoil, message):
    spoil(book.path)
    before = book.path.read_bytes()
    with pytest.raises(hc.InputError, match=f"book.db.*{message}"):
        hc.Ledger(book.path).observe("29-0", 1)
    assert book.path.read_bytes() == before


def test_a_file_is_neither_replaced_nor_made_by_accident(book, tmp_path):
    with pytest.raises(hc.InputError, match="exists already"):
        hc.Ledger.create(book.path, hc.FosterHart())
    with pytest.raises(hc.InputError, match="no ledger"):
        hc.Ledger(tmp_path / "typo.db")
    assert [path.name for path in tmp_path.iterdir()] == ["book.db"]


def test_a_network_path_gives_an_address_without_a_host():
    assert uri_of(PureWindowsPath(r"\\server\share\a b.db")) == "file:////server/share/a%20b.db"
    assert uri_of(PureWindowsPath(r"C:\a.db")) == "file:///C:/a.db"


def test_a_fork_in_the_middle_of_another_threads_call_does_not_lock_the_child_out(book):
    has_begun = threading.Event()

    def slowly():
        with book.sessions.open():
            has_begun.set()
            time.sleep(0.3)

    with ThreadPoolExecutor(1) as thread:
        thread.submit(slowly)
        has_begun.wait()
        child = FORK.Process(target=book.forecast, args=("from the child", 0.5))
        child.start()
    child.join(20)
    child.kill()
    assert child.exitcode == 0


@pytest.fixture
def old(tmp_path):
    (tmp_path / "old.db").write_bytes(gzip.decompress((FORMATS / "ledger-1.db.gz").read_bytes()))
    return tmp_path / "old.db"


def die_after(statements, path):
    steps = itertools.chain(UPGRADE[:statements], iter(lambda: os.kill(os.getpid(), signal.SIGKILL), 1))
    tables.statements_from = lambda version, types: steps
    sqlite.SETTINGS += "; PRAGMA cache_size = 0"  # So that the file itself has been changed by then.
    hc.Ledger(path).forecast("new", 0.5, groups="True")


def test_reading_format_1_changes_nothing_and_a_kill_in_its_upgrade_loses_nothing(old):
    before, tables, status = old.read_bytes(), contents(hc.Ledger(old)), hc.Ledger(old).status().to_dict()
    assert status["forecaster"]["open"] > 0
    assert old.read_bytes() == before
    for statements in range(1, len(UPGRADE) + 1):
        child = FORK.Process(target=die_after, args=(statements, old))
        child.start()
        child.join()
        assert child.exitcode == -signal.SIGKILL
        assert contents(hc.Ledger(old)) == tables
    hc.Ledger(old).acknowledge()
    assert old.read_bytes() != before
    assert (contents(hc.Ledger(old)), hc.Ledger(old).status().to_dict()) == (tables, status)


def test_format_1_can_be_copied_repaired_and_rebuilt(old, path):
    book = hc.Ledger(old).copy_to(path)
    before = book.status().forecaster
    with pytest.warns(UserWarning, match="format 1"):
        book.rebuild()
    found = book.status().forecaster
    assert found.open - found.held == before.open
    assert book.void(25).need_rebuild == 1
    book.rebuild()
    after = book.status().forecaster
    assert (after.resolved + after.held, after.open - after.held) == (before.resolved, before.open)
    assert after.expired == before.expired - 1
    assert book.forecast("new", 0.5, groups="True").p


NO_COMPILING = """
import contextlib, numba.core.dispatcher, numpy as np, hedgecast as hc
from hedgecast.ledger.sqlite import SqliteStore
begin, compile = SqliteStore.transaction, numba.core.dispatcher.Dispatcher.compile
inside, compiled = [], []

@contextlib.contextmanager
def transaction(self, access):
    with begin(self, access) as database:
        inside.append(access)
        yield database
        inside.pop()

def noting(self, signature):
    compiled.extend([self.__name__] * bool(inside))
    return compile(self, signature)

SqliteStore.transaction, numba.core.dispatcher.Dispatcher.compile = transaction, noting
f = {forecaster}
book = hc.Ledger.create("a.db", f)
def inputs(rows):
    p = np.full((rows, 3), 1 / 3) if f.algorithm.n_classes == 3 else np.full(rows, 0.5)
    return {{"p": p, "features": {{"x": np.arange(rows)}} if getattr(f, "features", None) else None}}
book.forecast_many(range(1500), **inputs(1500))
book.observe_many(range(1400), np.arange(1400) % 2)
book.forecast_many(range(1500, 3000), **inputs(1500))
book.correct(1, 0)
if hasattr(f, "reset_tracker"):
    book.retrained(keys=range(9), p=inputs(9)["p"])
book.rebuild()
book.acknowledge()
book.status()
assert not compiled, set(compiled)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "forecaster",
    [
        "hc.Recalibrator(expire_after=2000)",
        "hc.Recalibrator(features='x', decision=hc.Decision.from_costs([[0, 4], [1, 1]]))",
        "hc.MulticlassRecalibrator(n_classes=3, settle_after=1600)",
        "hc.LiveRentOrBuy(price=3)",
    ],
)
def test_no_kernel_is_compiled_or_loaded_inside_a_transaction(forecaster, tmp_path):
    subprocess.run([sys.executable, "-c", NO_COMPILING.format(forecaster=forecaster)], cwd=tmp_path, check=True)
