"""No slip in the name of an output, and no query, destroys a ledger or an input. And the machine stops no work."""

import inspect
import os
import subprocess
import sys
from pathlib import Path

import duckdb
import numpy as np
import pytest
import typer

import hedgecast as hc
from hedgecast.cli import app
from hedgecast.ledger.learner import Learner
from hedgecast.ledger.postgres import PostgresStore
from hedgecast.tables.table import memory_limit
from tests.ledger.crashes import FORK

ONE = "--prob p --outcome y"
COSTS = "--cost a=0,4 --cost b=1,1"
ONLY_READ = {"--from", "--data"}  # Any other option that takes a path is held to write it.
# Each command, with its input and all else that it needs. A later option takes the place of an earlier one.
COMMANDS = {
    "demo": ("", None),
    "audit": (f"a.csv {ONE}", "a.csv"),
    "fit": (f"a.csv {ONE} --out new.json", "a.csv"),
    "apply": ("m.json a.csv --prob p --out new.csv", "a.csv"),
    "backtest": (f"a.csv {ONE} --delay 1", "a.csv"),
    "compare": (f"a.csv {ONE} --prob q", "a.csv"),
    "decide": (f"a.csv {ONE} {COSTS}", "a.csv"),
    "rent-or-buy": ("a.csv --duration q --price 1 --new a.csv --out new.csv", "a.csv"),
    "triage": (f"a.csv {ONE} --reveal 0.3 --high 5", "a.csv"),
    "export": ("m.json --to sql", "m.json"),
    "ledger forecast": ("own.db a.csv --key id --prob p --out new.csv", "a.csv"),
    "ledger status": ("own.db", "own.db"),
    "ledger metrics": ("own.db", "own.db"),
    "ledger export": ("own.db --out new.csv", "own.db"),
    "ledger prune": ("own.db --before 1 --archive new.parquet --yes", "own.db"),
    "study sepsis": ("--data a.csv", "a.csv"),
    "study rent-or-buy": ("", None),
}


def outputs(group=None, before=""):
    for name, command in (group or typer.main.get_command(app)).commands.items():
        if hasattr(command, "commands"):
            yield from outputs(command, f"{name} ")
        elif not command.hidden:
            types = inspect.unwrap(command.callback, stop=lambda each: hasattr(each, "__signature__")).__annotations__
            flags = {param.opts[0] for param in command.params if "Path" in str(types[param.name])}
            yield from ((before + name, flag) for flag in sorted(flags - ONLY_READ) if flag.startswith("--"))


@pytest.fixture
def files(run, rng):
    p = rng.uniform(0.1, 0.9, 80).round(2)
    rows = "".join(f"{row},{each},{1 - each:.2f},{int(rng.random() < each)}\n" for row, each in enumerate(p))
    Path("a.csv").write_text(f"id,p,q,y\n{rows}")
    hc.save(hc.Platt().fit(p, p > 0.5), "m.json")
    for name in ("own.db", "other.csv"):
        hc.Ledger.create(name, hc.Recalibrator()).forecast("k", 0.5)
    return lambda: {file: file.read_bytes() for file in map(Path, ("a.csv", "m.json", "own.db", "other.csv"))}


@pytest.mark.parametrize(("command", "flag"), list(outputs()))
def test_no_output_replaces_a_ledger_or_an_input(command, flag, files, run):
    before = files()
    words, own = COMMANDS[command][0].split(), COMMANDS[command][1]
    if flag in words:
        del words[words.index(flag) : words.index(flag) + 2]
    for target in filter(None, ("other.csv", own)):
        assert "destroy" in run.error(*command.split(), *words, flag, target)
    assert files() == before


def test_save_spares_a_ledger_and_its_side_files(files):
    for name in ("own.db", "own.db-journal", "own.db-wal"):
        with pytest.raises(hc.InputError, match="destroy"):
            hc.save(hc.Recalibrator(), name)
    for text in ("", "x", "x" * 5000):
        Path("plain").write_text(text)
        hc.save(hc.Recalibrator(), "plain")
        assert isinstance(hc.load("plain"), hc.Recalibrator)


@pytest.mark.parametrize(
    "source", ["'~/bob''s log.csv'", "'file://{}/bob''s log.csv'", "read_csv('bob*')", "read_csv('~/bob' || '*')"]
)
def test_a_file_that_a_query_has_read_is_not_replaced(source, files, run, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    log = Path("a.csv").rename("bob's log.csv")
    before = log.read_bytes()
    query = f"FROM {source.format(Path.cwd())}"
    assert "is an input" in " ".join(
        run.error("apply", "m.json", "--prob", "p", "--query", query, "--out", log).split()
    )
    assert log.read_bytes() == before


@pytest.mark.parametrize(
    "query",
    [
        "WITH a AS (COPY (SELECT 1) TO 'm.json') FROM 'a.csv'",
        "COPY (PIVOT 'a.csv' ON y USING first(p)) TO 'm.json'",
        "WITH a AS (COPY (SELECT 1) TO 'm.json') FROM (PIVOT 'a.csv' ON y USING first(p))",
        "FROM query('WITH a AS (COPY (SELECT 1) TO ''m.json'') SELECT 1')",
    ],
)
def test_a_query_writes_nothing(query, files, run):
    before = files()
    assert "query" in run.error("audit", *ONE.split(), "--query", query)
    assert files() == before


def test_a_url_in_place_of_a_file_keeps_its_password(files, run):
    url = "postgresql://me:secret@127.0.0.1/db"
    for command in (
        f"fit a.csv {ONE} --out {url}",
        f"apply {url} a.csv --prob p --out b.csv",
        f"ledger init b.db --from {url}",
    ):
        assert "secret" not in run.error(*command.split())


def test_a_failed_creation_leaves_no_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError("no space left")

    monkeypatch.setattr(Learner, "save", full)
    with pytest.raises(OSError, match="no space"):
        hc.Ledger.create(tmp_path / "book", hc.Recalibrator())
    assert not list(tmp_path.iterdir())


def python(code, **variables):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | variables, capture_output=True, text=True, check=False
    )


@pytest.mark.slow
def test_a_damaged_or_full_cache_stops_nothing(tmp_path):
    work = (
        "import numpy as np, hedgecast as hc; print(hc.Summary().update(np.arange(10**6) % 2, np.full(10**6, .5)).rows)"
    )
    cache = {"NUMBA_CACHE_DIR": str(tmp_path)}
    full = "import resource, signal; signal.signal(signal.SIGXFSZ, signal.SIG_IGN); "
    full += "resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0)); "
    assert python(full + work, **cache).stdout == python(work, **cache).stdout == "1000000\n"
    indexes = list(tmp_path.rglob("*.nbi"))
    for index in indexes:
        index.write_bytes(b"")
    assert python(work, **cache).stdout == "1000000\n"
    assert np.any([index.stat().st_size for index in indexes])


@pytest.mark.parametrize("error", ["EOFError", "KeyError"])
def test_a_crash_does_not_exit_as_a_failed_check_does(error, files):
    code = (
        "import sys, hedgecast.__main__ as program, hedgecast.cli.audit as audit\n"
        f"def crash(*_, **__): raise {error}\n"
        f"audit.open_log = crash; sys.argv = 'hedgecast audit a.csv {ONE}'.split(); program.main()"
    )
    assert python(code).returncode == 3


def test_a_large_audit_works_once_the_main_thread_has_returned():
    code = (
        "import threading, numpy as np, hedgecast as hc\n"
        "def work(): threading.main_thread().join(); "
        "print(hc.audit(np.arange(10**6) % 2, np.linspace(0, 1, 10**6)).rows)\n"
        "threading.Thread(target=work).start()"
    )
    done = python(code)
    assert done.stdout == "1000000\n", done.stderr


def test_the_tables_memory_follows_what_is_there(monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    small = duckdb.connect()
    there = small.execute("SELECT current_setting('memory_limit')").fetchone()[0]
    assert there.endswith("GiB")
    assert int(memory_limit(small, 10**6).removesuffix("MB")) == pytest.approx(float(there[:-3]) * 2**30 / 2e6, abs=1)
    assert int(memory_limit(small, 0).removesuffix("MB")) <= float(there[:-3]) * 2**30 / 2e6


def test_the_environment_may_set_the_time_to_connect(monkeypatch):
    url = "postgresql://127.0.0.1:1/none"
    assert PostgresStore(url)._given["connect_timeout"] == 10
    monkeypatch.setenv("PGCONNECT_TIMEOUT", "3")
    assert "connect_timeout" not in PostgresStore(url)._given


def test_a_forked_child_leaves_its_parents_connection_open(files):
    book = hc.Ledger("own.db")
    (kept,) = book.sessions.store._idle

    def use():
        book.forecast("child", 0.5)
        sys.exit(kept.connection.in_transaction)  # A closed one raises.

    child = FORK.Process(target=use)
    child.start()
    child.join()
    assert (child.exitcode, book.get("child").id) == (0, "child")
