"""Kernels as plain Python: the same bits as their machine code, and when each way is taken."""

import contextlib
import importlib
import json
import math
import os
import pkgutil
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import hedgecast as hc
from hedgecast import jit, precompiling, progress, saving
from hedgecast.decide import rent_or_buy, triage
from hedgecast.jit import kernel
from hedgecast.online.kernels import tokens
from hedgecast.stream.fairness import sums
from tests.both_ways import KERNEL, assert_same_both_ways, both_ways
from tests.hiding import BY_AMOUNT, hiding
from tests.stored import FEATURES, MODELS, P, Y, examples, use

EDGES = [0.0, -0.0, 1.0, -2.5, 1e-320, 800.0, 1e308, math.inf, -math.inf, math.nan]


@kernel
def arithmetic(a, b):
    return a / b, a**2, math.exp(a), math.log(a), math.sqrt(a), math.hypot(a, b), min(a, b), max(a, b)


@kernel
def over_an_array(values):
    squares = np.empty_like(values)
    for place in range(len(values)):
        squares[place] = values[place] ** 2
    return values.sum(), np.exp(values), squares


def test_where_python_would_raise_or_round_otherwise(rng):
    for a in EDGES:
        for b in EDGES:
            assert_same_both_ways(arithmetic, a, b)
    assert_same_both_ways(over_an_array, rng.normal(size=50_000))


def test_integers_overflow_alike():
    for value in (0, -1, 2**63 - 1, -(2**63), 0x5DEECE66D):
        assert_same_both_ways(tokens.key_of, 39, 2, value)


def live(forecaster, scores, **inputs):
    """Single steps, of which some are answered at once, some late, and some never."""
    for row, score in enumerate(scores):
        own = {name: {column: values[row] for column, values in each.items()} for name, each in inputs.items()}
        forecaster.distribution(score, **own)
        forecaster.forecast(score, **own)
        if row % 5 > 1:
            forecaster.observe(row - row % 2 * 2, int(Y[row]))


def use_every_kernel():
    for obj in examples().values():
        use(obj)
    precompiling._for_batches()
    amounts = {"data": {"amount": 50 * P}}
    for waiting in ({"expire_after": 9}, {"settle_after": 9, "on_expiry": 0}):
        options = {"decision": hiding(BY_AMOUNT), "explore": 0.3, "seed": 0} | waiting
        live(hc.Recalibrator(**options), P, **amounts)
        live(hc.MulticlassRecalibrator(**options), P, **amounts)
        live(hc.Recalibrator(features=list(FEATURES), models=2, **options), MODELS[:14], features=FEATURES, **amounts)
    hc.Recalibrator().fit(P, Y)
    hc.MulticlassRecalibrator().fit(P, Y)
    hc.Recalibrator(features=list(FEATURES)).fit(P, Y, features=FEATURES)
    live(hc.Recalibrator(seed=0), P)
    overdue = hc.Recalibrator(seed=0)
    for row in range(4):
        overdue.forecast(0.5, at=row, settle_at=row + 1)
    sums.note_all_answered(overdue.stream.watch.sums, np.arange(2))
    live(hc.Rounder(grid=5), P)
    rounder = hc.Rounder(grid=5)
    for score in P[:3]:
        rounder.observe(rounder.forecast(score).id, 1)
    for forecaster in (hc.FosterHart(), hc.TreeCal(n_classes=2), hc.SimplexHedger(n_classes=2, grid=3)):
        for outcome in Y[:9]:
            forecaster.distribution()
            forecaster.observe(forecaster.forecast().id, int(outcome))
    time_outs = hc.LiveRentOrBuy(price=3, seed=0)
    for score in P:
        time_outs.observe(time_outs.start(score).id, score / 10)
    mixed = np.random.default_rng(0).permutation(P)
    rent_or_buy.backtest(9 * mixed, mixed, price=3)
    triage.backtest_queue(Y, P, hc.Triage(reveal=0.3, high=5), issued_at=np.arange(60.0), lengths=P)


def with_their_callees(kernels):
    found = set(kernels)
    for each in kernels:
        names = (each.py_func.__globals__.get(name) for name in each.py_func.__code__.co_names)
        found |= with_their_callees({callee for callee in names if isinstance(callee, KERNEL)})
    return found


def all_kernels():
    found = set()
    for module in pkgutil.walk_packages(hc.__path__, "hedgecast."):
        source = Path(module.module_finder.path, module.name.rpartition(".")[2] + ".py")
        if source.exists() and "from hedgecast.jit import" in source.read_text(encoding="utf-8"):
            found |= {each for each in vars(importlib.import_module(module.name)).values() if isinstance(each, KERNEL)}
    return found


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_every_kernel_gives_the_same_bits_either_way():
    with both_ways() as called:
        use_every_kernel()
    kernels = all_kernels()
    never_interpreted = with_their_callees({each for each in kernels if each.is_always_compiled})
    missed = kernels - with_their_callees(called) - never_interpreted
    assert sorted(f"{each.__module__}.{each.__name__}" for each in missed) == []


@pytest.mark.parametrize("decision", [None, hiding()], ids=["plain", "hiding"])
def test_a_batch_may_go_over_to_machine_code_at_any_step(decision, monkeypatch):
    def replayed():
        f = hc.Recalibrator(decision=decision, seed=0)
        return f.replay(P, Y, delay=5).tolist(), saving.dumps(f)

    expected = replayed()
    for slices in (1, 3, 100):
        turns = iter([True] * slices)
        monkeypatch.setattr(KERNEL, "should_interpret", lambda *_, turns=turns: next(turns, False))
        assert replayed() == expected
        assert slices == 100 or not any(turns)


def in_a_new_process(program, **environment):
    preamble = (
        "import json, os, sys, threading\nimport numpy as np\nimport hedgecast as hc\nfrom hedgecast import jit\n"
    )
    command = [sys.executable, "-c", preamble + textwrap.dedent(program)]
    return json.loads(subprocess.check_output(command, env=os.environ | environment, timeout=300))


def test_small_work_never_imports_the_compiler():
    program = """
        jit.IMPORT_PRICE = 100  # So that a busy machine changes nothing.
        f = hc.Recalibrator(features="shop", seed=0)
        found = f.replay([0.2, 0.7] * 20, [1, 0] * 20, features={"shop": list("ab") * 20})
        print(json.dumps([found.tolist(), f.forecast(0.3, features={"shop": "a"}).p, "numba" in sys.modules]))
    """
    f = hc.Recalibrator(features="shop", seed=0)
    found = f.replay([0.2, 0.7] * 20, [1, 0] * 20, features={"shop": list("ab") * 20})
    assert in_a_new_process(program) == [found.tolist(), f.forecast(0.3, features={"shop": "a"}).p, False]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_live_calls_go_on_while_another_thread_compiles_and_a_fork_waits_for_it():
    program = """
        jit.IMPORT_PRICE = 0
        jit.ALGORITHM_PRICE = 0.02
        f = hc.Recalibrator(seed=0)
        issue = f.algorithm.kernels.issue
        may_finish = threading.Event()
        compile_it = issue.compile
        issue.compile = lambda args: may_finish.wait() and compile_it(args)
        found = []
        while issue._compiler is None:
            found.append(f.forecast(0.3).p)
        found += [f.forecast(0.3).p for _ in range(5)]
        was_compiled = issue.is_compiled
        may_finish.set()
        if not os.fork():
            os._exit(not issue.is_compiled)
        found.append(f.forecast(0.3).p)
        print(json.dumps([found, was_compiled, os.wait()[1]]))
    """
    found, was_compiled, childs_status = in_a_new_process(program)
    f = hc.Recalibrator(seed=0)
    assert (found, was_compiled, childs_status) == ([f.forecast(0.3).p for _ in found], False, 0)


def test_a_failure_to_compile_in_the_background_is_left_for_the_next_call_to_meet():
    own = KERNEL(tokens.key_of.py_func, lean=True)
    own._compile_if_due(("no", "such", "types"), price=0)
    assert (own.is_always_compiled, own.is_compiled) == (True, False)


def test_a_source_that_has_changed_since_its_import_is_not_run(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for name in ("kept", "replaced"):
        (tmp_path / f"{name}.py").write_text("from hedgecast.jit import kernel\n@kernel\ndef one():\n    return 1\n")
    kept, replaced = map(importlib.import_module, ("kept", "replaced"))
    (tmp_path / "replaced.py").write_text("def one():\n    return 22\n")
    assert (kept.one.interpret(), replaced.one.as_python) == (1, None)


def test_a_wide_record_is_still_a_live_call():
    wide = np.zeros(50_000)
    assert jit._likely_rent(((), wide, 0.5)) == jit.LIVE_CALL < jit._likely_rent(((), wide[None], 0.5))


def test_after_precompiling_a_forecaster_needs_nothing_more():
    program = """
        import gc
        f = hc.Recalibrator(settle_after=3, seed=0)
        hc.precompile(f)
        kernels = [each for each in gc.get_objects() if isinstance(each, type(f.algorithm.kernels.issue))]
        def ready():
            return sum(len(each.for_python.signatures) for each in kernels if each.is_compiled)
        before = ready(), f.status().issued
        for row in range(20):
            f.distribution(0.3)
            f.observe(f.forecast(0.3).id, row % 2)
        f.replay([0.3] * 20, [1] * 20, delay=2)
        print(json.dumps([before, ready(), [each.__name__ for each in kernels if each.rent]]))
    """
    (before, issued), after, interpreted = in_a_new_process(program)
    assert (issued, after, interpreted) == (0, before, [])
    with pytest.raises(hc.InputError, match="takes forecasters"):
        hc.precompile(hc.Platt())


@pytest.mark.slow
def test_the_command_fills_the_cache_or_says_that_there_is_none(run, monkeypatch):
    assert "in the cache" in run("compile").stdout
    assert hc.MulticlassRecalibrator(n_classes=3).algorithm.kernels.issue.is_compiled
    monkeypatch.setattr(jit, "has_cache", lambda: False)
    assert "NUMBA_CACHE_DIR" in run.error("compile")


def test_code_that_is_ready_does_not_wait_for_another_kernels_compiling():
    from numba.core.compiler_lock import global_compiler_lock

    arguments = (0, 0, 1.0)
    tokens.key_of.compile(arguments)
    asking = threading.Thread(target=tokens.key_of.compile, args=(arguments,))
    with global_compiler_lock:
        asking.start()
        asking.join(30)
        assert not asking.is_alive()


def test_training_says_that_it_is_at_work(rng):
    waits = []
    x = rng.normal(size=400)
    listening = progress.wait_listener.set(lambda doing: contextlib.nullcontext(waits.append(doing)))
    try:
        hc.RentOrBuy(price=1).fit(None, np.exp(x), features={"x": x})
    finally:
        progress.wait_listener.reset(listening)
    assert "Training" in waits
