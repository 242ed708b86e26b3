import itertools
import json
import os
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from typer.testing import CliRunner

from hedgecast import jit
from hedgecast.cli import app
from tests.postgres import Server

# The first call of a kernel compiles it, so no example can be held to a deadline.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")

DATA = Path(os.environ.get("HEDGECAST_DATA", Path(__file__).parents[2] / "shared" / "data"))


def pytest_collection_modifyitems(config, items):
    """A store does not know which forecaster it holds, so the slower store tries each in just one way of waiting."""

    def is_repeat(item):
        given = item.callspec.params if hasattr(item, "callspec") else {}
        return (
            given.get("place") == "postgres"
            and given.get("waiting")
            and given.get("name", "Recalibrator") != "Recalibrator"
        )

    config.hook.pytest_deselected(items=[item for item in items if is_repeat(item)])
    items[:] = [item for item in items if not is_repeat(item)]


def pytest_addoption(parser):
    parser.addoption("--machine-code", action="store_true", help="compile each kernel, however little it has to do")


@pytest.fixture(autouse=True)
def machine_code(request):
    """Small cases run as plain Python, as they do for a user. test_first_call.py holds both ways to the same bits."""
    with jit.as_machine_code() if request.config.getoption("--machine-code") else nullcontext():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def real_data():
    """Public data sets that are not part of the repository; docs/benchmarks.md lists them."""
    if not DATA.is_dir():
        pytest.skip("set HEDGECAST_DATA to the folder of the public data sets")
    return DATA


@pytest.fixture(scope="session")
def server():
    with Server() as running:
        yield running


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.postgres)])
def place(request, tmp_path):
    """Gives a new place for a ledger at each call, in one store and then in the other."""
    if request.param == "postgres":
        return request.getfixturevalue("server").new_url
    numbers = itertools.count()
    return lambda: tmp_path / f"a b?#{next(numbers)}.db"


@pytest.fixture
def path(place):
    return place()


class Command:
    """Runs `hedgecast` in this process."""

    def __call__(self, *args, code=0, stdin=None):
        result = CliRunner().invoke(app, [str(arg) for arg in args], input=stdin, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options).stdout, parse_constant=pytest.fail)

    def error(self, *args, **options):
        result = self(*args, code=2, **options)
        assert not result.stdout
        return result.stderr


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command()
