import functools
import gzip
import json
import pydoc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import hedgecast as hc
from hedgecast import saving
from hedgecast.inputs import limits
from hedgecast.ledger import schema
from tests.stored import FORMATS, examples, shop_rows, use, use_ledger

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@functools.cache
def files():
    return {name: saving.dumps(obj) for name, obj in examples().items()}


def stored_models(version):
    return json.loads(gzip.decompress((FORMATS / f"models-{version}.json.gz").read_bytes()))


def test_the_newest_fixture_holds_every_example():
    assert stored_models(saving.VERSION).keys() == files().keys()


@pytest.mark.parametrize("version", range(1, saving.VERSION + 1))
def test_models_of_every_format_version_open_and_carry_on(version):
    for name, case in stored_models(version).items():
        loaded = saving.loads(case["file"], "fixture")
        compared = slice(None)
        if version < saving.VERSION and "Recalibrator" in name:  # Their later forecasts may differ.
            compared = slice(1)
            check_nothing_is_lost(json.loads(case["file"])["object"]["state"], loaded)
        if version < 3 and getattr(loaded, "batches", 0):  # A monitor's later bets may differ.
            compared = slice(1, None)
            assert loaded.e_value == pytest.approx(1.660764069910866)  # As format 2's release read it.
        np.testing.assert_allclose(use(loaded)[compared], case["gives"][compared], atol=1e-9)


def check_nothing_is_lost(old, loaded):
    new = json.loads(saving.dumps(loaded))["object"]["state"]
    assert old["book"]["n_open"] > 0
    for state in (old, new):
        del state["book"]["memos"]
    for name in ("lags", "warned"):  # They served only a warning.
        old.pop(name)
    assert old.pop("book").items() <= new["book"].items()
    assert old.items() <= new.items()


@pytest.mark.parametrize("version", range(1, schema.VERSION + 1))
def test_ledgers_of_every_format_version_open_and_carry_on(version, tmp_path):
    (tmp_path / "a.db").write_bytes(gzip.decompress((FORMATS / f"ledger-{version}.db.gz").read_bytes()))
    expected = json.loads((FORMATS / f"ledger-{version}.db.json").read_text())
    stored, new, brier = use_ledger(hc.Ledger(tmp_path / "a.db"))
    assert [stored, brier] == pytest.approx(expected[::2])
    assert new == pytest.approx(expected[1], abs=1e-9)


def stored_shop(version, kind):
    return gzip.decompress((FORMATS / f"shop-{version}.{kind}.gz").read_bytes())


@pytest.mark.parametrize("version", range(2, saving.VERSION + 1))
def test_a_forecaster_keeps_its_labels_and_open_forecasts_and_takes_up_the_claims(version):
    f = saving.loads(stored_shop(version, "json"), "fixture")
    for row in range(1150, 1200):
        f.observe(row, row % 4 == 3)
    found = [f.distribution(0.25, features={"shop": shop})[0][0] for shop in ("3", 3, "2", 2.0)]
    assert found[0] == found[1] > 0.9 > 0.1 > found[2] == found[3]
    y = np.arange(3000) % 4 == 3
    forecasts = f.replay(np.full(3000, 0.25), y, **shop_rows(3000))
    status = saving.loads(saving.dumps(f), "again").status()
    assert (status.resolved, status.open) == (4200, 0)
    assert status.error <= status.bound
    assert ("the regret is that of the 3,000" in status.promise.lower()) == (version < 4)
    assert status.regret == pytest.approx(f.decision.swap_regret(y, forecasts, data=shop_rows(3000)["data"]), abs=1e-12)
    if version == 2:
        assert "an earlier release, and covers 3,000" in status.promise.lower()
        assert status.harm == pytest.approx(hc.brier_score(y, forecasts) - 0.1875)


@pytest.mark.parametrize("rebuilds", [False, True])
@pytest.mark.parametrize("version", range(2, saving.VERSION + 1))
def test_a_ledger_keeps_its_labels_and_open_forecasts_and_takes_up_the_claims(version, rebuilds, tmp_path):
    (tmp_path / "a.db").write_bytes(stored_shop(version, "db"))
    book = hc.Ledger(tmp_path / "a.db")
    assert book.observe_many(range(1150, 1200), np.arange(1150, 1200) % 4 == 3).new == 50
    if rebuilds:
        book.rebuild()
    inputs = {"features": {"shop": [3, "3", 2]}, "data": {"amount": [30] * 3}}
    issued = book.forecast_many(["a", "b", "c"], [0.25] * 3, **inputs)
    assert issued.action.tolist() == ["block", "block", "allow"]
    assert issued[0] == pytest.approx(issued[1], abs=1e-3)
    book.observe_many(["a", "b", "c"], [1, 1, 0])
    status = hc.Ledger(tmp_path / "a.db").status().forecaster
    assert (status.resolved, status.open) == (1203, 0)
    assert status.harm < 0
    assert ("earlier release" in status.promise) == (version < 4 and not rebuilds)


@pytest.mark.parametrize("name", list(stored_models(saving.VERSION)))
def test_settings_are_fixed_and_help_shows_no_internal_method(name):
    obj = saving.loads(files()[name], name)
    for setting in obj.settings():
        if setting != "decision":
            with pytest.raises(hc.InputError, match=f"{setting} is fixed"):
                setattr(obj, setting, "other")
    assert saving.dumps(obj) == files()[name]
    assert "Internal." not in pydoc.render_doc(type(obj))


def test_every_class_that_saves_has_an_example():
    classes = {
        name for name in hc.__all__ if isinstance(c := getattr(hc, name), type) and issubclass(c, saving.Saveable)
    }
    assert classes - {type(obj).__name__ for obj in examples().values()} == {"Calibrator", "Forecaster"}


@settings(max_examples=300)
@given(st.data())
def test_a_damaged_file_is_refused_or_unharmed(data):
    text = files()[data.draw(st.sampled_from(sorted(files())))]
    place, cut = data.draw(st.integers(0, len(text) - 1)), data.draw(st.sampled_from([0, 1, 9, 10**9]))
    damaged = text.encode()[:place] + data.draw(st.binary(max_size=2) | st.just(b"7")) + text.encode()[place + cut :]
    try:
        loaded = saving.loads(damaged, "m.json")
    except hc.InputError as error:
        loaded = error
    assert "m.json" in str(loaded) if isinstance(loaded, Exception) else saving.dumps(loaded) == text


def places(tree):
    for key in tree if isinstance(tree, dict) else sorted({0, len(tree) - 1} if tree else ()):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from places(tree[key])


# The names come from the fixture, since making the examples while tests are collected compiles in every worker.
@pytest.mark.slow
@pytest.mark.parametrize("name", list(stored_models(saving.VERSION)))
def test_an_edit_with_a_new_checksum_is_refused_or_still_sound(name):
    document = json.loads(files()[name])
    for parent, key in list(places(document["object"])):
        original = parent[key]
        for parent[key] in (None, -1, 0, 0.5, 7, 1e9, "x", [], {}):
            document["sha256"] = saving._checksum(saving._canonical(document["object"]))
            try:
                obj = saving.loads(json.dumps(document), "m.json")
                result = use(obj)
            except hc.InputError:
                continue
            most = 1 if isinstance(obj, hc.Forecaster | hc.Calibrator) else np.inf
            assert ((result >= 0) & (result <= most)).all(), (key, parent[key])
        parent[key] = original


def test_a_newer_version_says_to_upgrade():
    with pytest.raises(hc.InputError, match="upgrade"):
        saving.loads(files()["Platt"].replace(f'"version":{saving.VERSION}', '"version":99'), "m.json")


def huge_file(path):
    with path.open("wb") as file:
        file.truncate(limits.MODEL_FILE_BYTES + 1)
    return hc.load(path)


@pytest.mark.parametrize(
    "call",
    [
        huge_file,
        lambda _: hc.calibration_error([1], [0.5], bins=10**12),
        lambda _: hc.Histogram(bins=10**12),
        lambda _: hc.FosterHart(grid=10**12),
        lambda _: hc.Recalibrator(cells=10**12),
        lambda _: hc.SimplexHedger(n_classes=10_000, grid=10_000),
        lambda _: hc.TreeCal(n_classes=10**12),
        lambda _: hc.TreeCal(n_classes=3, depth=10**12),
        lambda _: hc.MulticlassRecalibrator(n_classes=10**12),
        lambda _: hc.brier_score([0], np.full((1, 20_000), 1 / 20_000)),
        lambda _: hc.audit(np.zeros(20_000), np.zeros(20_000), groups=np.arange(20_000)),
        lambda _: hc.Recalibrator(groups="id").replay(np.zeros(20_000), np.zeros(20_000), groups=np.arange(20_000)),
    ],
)
def test_past_a_limit_the_refusal_names_it(call, tmp_path):
    with pytest.raises(hc.InputError, match="limit"):
        call(tmp_path / "m.json")
