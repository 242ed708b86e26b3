"""Many hosts on one PostgreSQL ledger: races, kills, a crash of the server, and passwords."""

import itertools
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import hedgecast as hc
from tests.ledger.crashes import FORK, contents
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
    has_begun, may_finish = threading.Event(), threading.Event()

    def slowly():
        with book.sessions.open():
            has_begun.set()
            may_finish.wait(60)
            book.forecast("stale")

    slow = threading.Thread(target=slowly)
    slow.start()
    has_begun.wait(60)
    book.observe("first", 1)
    may_finish.set()
    slow.join()
    assert "delayed" in hc.Ledger(book.sessions.store.address).status().forecaster.promise

    with book.sessions.open():
        book.forecast("uncommitted")
        other = threading.Thread(target=book.forecast, args=["meanwhile"])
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
