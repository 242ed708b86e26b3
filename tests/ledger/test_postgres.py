"""Many hosts on one PostgreSQL ledger: races, kills, a crash, a failover, a pooler, grants and passwords."""

import itertools
import shutil
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import hedgecast as hc
from hedgecast.ledger import learner
from tests.ledger.crashes import FORK, contents
from tests.ledger.stores import schema_of, sql
from tests.postgres import Server

pytestmark = [pytest.mark.postgres, pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")]


def keep_writing(book, seed, file):
    """Write keys that other workers write too, and note each call that has returned."""
    rng = np.random.default_rng(seed)
    with file.open("a", buffering=1) as notes:
        for step in itertools.count():
            keys = np.unique(rng.integers(20 * step + 60, size=rng.choice([1, 30])))
            try:
                forecasts = book.forecast_many(keys, keys % 100 / 100)
                notes.write("".join(f"{key} {p!r} \n" for key, p in zip(keys, forecasts.tolist(), strict=True)))
                book.observe_many(keys, keys % 2)
                notes.write("".join(f"{key} told \n" for key in keys))
            except ConnectionError:
                time.sleep(0.05)


def test_eight_writers_with_kills_and_a_crash_lose_nothing_and_double_nothing(tmp_path):
    with Server() as server:
        book = hc.Ledger.create(server.new_url(), hc.Recalibrator(seed=0))
        book.forecast(0, 0.0)  # The children inherit the compiled kernels, and a connection that they must not use.
        book.observe(0, 0)
        book.status()

        def start(seed):
            child = FORK.Process(target=keep_writing, args=(book, seed, tmp_path / f"{seed}.txt"))
            child.start()
            return child

        children = [start(seed) for seed in range(8)]
        try:
            for seed in range(8, 20):
                time.sleep(0.4)
                assert children[seed % 8].is_alive()
                children[seed % 8].kill()
                children[seed % 8] = start(seed)
                if seed == 13:
                    server.crash()
                    with pytest.raises(ConnectionError, match="cannot reach") as down:
                        book.forecast("while down", 0.5)
                    assert server.password not in str(down.value)
                    server.start()
            time.sleep(1)
            assert all(child.is_alive() for child in children)
        finally:
            for child in children:
                child.kill()
                child.join()

        stored = {row[1]: row for row in contents(book)["forecasts"]}
        lines = [line.split() for file in tmp_path.glob("*.txt") for line in file.open() if line.endswith(" \n")]
        assert len(stored) > 300
        assert (tmp_path / "19.txt").stat().st_size
        assert all(stored[key][6] == int(key) % 2 if p == "told" else stored[key][4] == float(p) for key, p in lines)
        told = sum(row[6] is not None for row in stored.values())
        live = book.status().forecaster
        book.rebuild()
        rebuilt = book.status().forecaster
        assert (live.issued, live.resolved) == (rebuilt.issued, rebuilt.resolved) == (len(stored), told)
        assert live.error == pytest.approx(rebuilt.error)


def test_a_forecast_waits_for_no_other_and_what_it_missed_counts_as_delay(server):
    book = hc.Ledger.create(server.new_url(), hc.FosterHart(seed=0))
    book.forecast("first")
    other_host = hc.Ledger(book.sessions.store.address)
    has_begun, may_finish = threading.Event(), threading.Event()

    def slowly():
        with book.sessions.open():
            has_begun.set()
            may_finish.wait(60)
            book.forecast("stale")

    slow = threading.Thread(target=slowly)
    slow.start()
    has_begun.wait(60)
    other_host.observe("first", 1)
    may_finish.set()
    slow.join()
    assert "delayed" in hc.Ledger(book.sessions.store.address).status().forecaster.promise

    with book.sessions.open():
        book.forecast("uncommitted")
        other = threading.Thread(target=other_host.forecast, args=["meanwhile"])
        other.start()
        other.join(30)
        assert not other.is_alive()
    assert book.status().forecaster.issued == 4


def test_no_password_is_ever_shown(server, run):
    url = server.new_url()
    Path("a.csv").write_text("id,p\n1,0.5\n")
    said = [run("ledger", "init", url).output, run("ledger", "init", url, "--json").output, repr(hc.Ledger(url))]
    said.append(run("ledger", "forecast", url, "a.csv", "--key", "id", "--prob", "p", "--out", "b.csv").output)
    said.append(run("ledger", "status", url, "--json").output)
    said.append(run("ledger", "copy", url, server.new_url()).output)
    said.append(run.error("ledger", "forecast", "a.csv", url, "--key", "id", "--prob", "p", "--out", "b.csv"))
    said.append(run.error("ledger", "status", url, url))
    said.append(run.error("ledger", url))
    secret = server.password
    for wrong in (
        server.new_url(),
        url.replace("tester", "stranger"),
        url.replace("/postgres?", "/missing?"),
        url.replace("postgresql://", "postgresql+psycopg://"),
        url.replace("postgresql://", "postgresql:/"),
        url.replace("postgresql://", ""),
        url.replace(secret, f"x@{secret}"),
        url.replace(secret, f"{secret}/x"),
        url.replace(secret, f"{secret}%zz"),
        f"postgresql://127.0.0.1:{server.port}/missing?user=tester&password={secret}",
        f"host=127.0.0.1 port={server.port} password={secret}",
    ):
        with pytest.raises((hc.InputError, OSError)) as refusal:
            hc.Ledger(wrong)
        said += [str(refusal.value), run.error("ledger", "status", wrong)]
    assert [text for text in said if secret in text] == []


def test_two_ledgers_behind_a_pooler_keep_apart_and_leave_nothing_on_its_connection(server):
    with server.pooler(connections=1) as address:
        urls = [server.new_url().replace(server.url, address) for _ in range(2)]
        books = [hc.Ledger.create(url, hc.Recalibrator()) for url in urls]
        left_behind = "SELECT name FROM pg_settings WHERE source = 'session' AND name != 'application_name'"
        before = sql(address, left_behind)

        def work(number):
            for key in range(30):
                books[number].forecast(f"{number}-{key}", 0.5)
                books[number].observe(f"{number}-{key}", key % 2)
            books[number].rebuild()

        with ThreadPoolExecutor(2) as threads:
            list(threads.map(work, range(2)))
        for number, book in enumerate(books):
            assert book.history()["key"].to_pylist() == [f"{number}-{key}" for key in range(30)]
        assert sql(address, left_behind) == before
        assert sql(address, "SELECT name FROM pg_prepared_statements") == []


def test_a_learner_that_knows_a_commit_which_a_failover_has_lost_is_not_saved():
    with Server() as server:
        url = server.new_url()
        first = hc.Ledger.create(url, hc.Recalibrator(seed=0))
        first.forecast_many(["a", "b"], [0.5, 0.5])
        server.run("pg_ctl", "stop")
        shutil.move(server.folder / "data", server.folder / "replica")
        subprocess.run(["cp", "-a", "replica", "data"], cwd=server.folder, check=True)
        server.start()
        first.observe("a", 1)
        server.crash()
        shutil.rmtree(server.folder / "data")
        shutil.move(server.folder / "replica", server.folder / "data")
        server.start()

        hc.Ledger(url).observe("b", 0)  # It takes the lost batch's number.
        first.reset_tracker()  # This saves its learner.
        assert first.history()["state"].to_pylist() == ["open", "resolved"]
        assert hc.Ledger(url).observe_many(["a"], [0]).new == 1
        assert hc.Ledger(url).status().forecaster.open == 0


def test_of_hosts_that_start_together_one_makes_the_ledger_and_the_others_are_told_so(server):
    url = server.new_url()
    together = threading.Barrier(6)

    def start(_):
        together.wait()
        try:
            return type(hc.Ledger.create(url, hc.Recalibrator())).__name__
        except hc.InputError as refusal:
            return "told" if "exists already" in str(refusal) else str(refusal)

    with ThreadPoolExecutor(6) as hosts:
        assert sorted(hosts.map(start, range(6))) == ["Ledger"] + ["told"] * 5


def test_a_rebuild_finishes_at_its_first_try_under_traffic(server, monkeypatch):
    book = hc.Ledger.create(server.new_url(), hc.Recalibrator(expire_after=50_000))
    book.forecast_many(range(20_000), [0.5] * 20_000)
    tries = []
    taking_over = learner.Learner.take_over_from

    def serve():
        for key in range(20):
            book.forecast(f"new {key}", 0.5)
            book.observe(key, 1)  # The rebuild has just ruled that this one expired.

    def take_over_after_traffic(*arguments, **options):
        tries.append(1)
        with ThreadPoolExecutor(1) as service:
            service.submit(serve).result(60)
        taking_over(*arguments, **options)

    monkeypatch.setattr(learner.Learner, "take_over_from", take_over_after_traffic)
    book.rebuild(hc.Recalibrator(expire_after=100))
    status = book.status()
    assert (len(tries), status.forecaster.issued, status.after.rows) == (1, 20_020, 20)
    assert status.forecaster.open == 101


def test_each_refusal_gives_its_true_cause(server):
    url = server.new_url()
    schema = schema_of(url)
    book = hc.Ledger.create(url, hc.Recalibrator())
    with pytest.raises(hc.InputError, match="'schema' is neither"):
        hc.Ledger(f"{url}&schema=x")
    long_key = np.random.default_rng(0).bytes(1500).hex()
    assert [row.place for row in book.forecast_many(["a", long_key], [0.5] * 2, drop_bad=True).dropped] == [1]

    sql(url, f"CREATE ROLE {schema} LOGIN PASSWORD '{server.password}'")
    as_service = url.replace("tester", schema)
    with pytest.raises(PermissionError, match="permission denied for schema"):
        hc.Ledger(as_service)
    manual = (Path(__file__).parents[2] / "docs" / "ledger.md").read_text()
    grants = "".join(line for line in manual.splitlines() if line.startswith("GRANT"))
    sql(url, grants.replace("hedgecast", schema).replace("service", schema))
    service = hc.Ledger(as_service)
    service.forecast("b", 0.5)
    service.correct("b", 1)
    service.rebuild()

    sql(url, f"ALTER ROLE {schema} SET statement_timeout = 200")
    service = hc.Ledger(as_service)
    with book.sessions.open() as session:
        session.database.lock_state(wait=True)
        with pytest.raises(TimeoutError, match="statement_timeout"):
            service.rebuild()
