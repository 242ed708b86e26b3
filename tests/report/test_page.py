import shutil

import numpy as np
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import hedgecast as hc
from hedgecast import report
from hedgecast.decide import rent_or_buy, triage

ODD = ["</text></svg><script>alert(1)</script>", r"$\frac{$ and $x$", "名前\x1b[31m", "w" * 5000, "_hidden"]
CREW = hc.Decision.from_costs({ODD[0]: [0, 4], "reserve": [1, 1]})


def results():
    rng = np.random.default_rng(0)
    p, groups, vectors = rng.random(3000), rng.choice(ODD, 3000), rng.dirichlet(np.ones(4), 3000)
    y, rare, classes = rng.random(3000) < p**2, rng.beta(0.5, 400, 100_000), rng.integers(4, size=3000)
    models = dict(zip(ODD, (p, p**2, 1 - p, p / 2, p / 3), strict=True))
    days = np.datetime64("2024-01-01") + np.arange(3000) // 10
    return {
        "audit": lambda: hc.audit(y, p, groups=groups, times=days, decision=CREW),
        "rare": lambda: hc.audit(rng.random(100_000) < 2 * rare, rare),
        "classes": lambda: hc.audit(classes, vectors),
        "one row": lambda: hc.audit([1], [1.0]),
        "many groups": lambda: hc.Summary().update(y, p, groups=np.arange(3000)).audit(),
        "stream": lambda: hc.backtest(hc.Recalibrator(groups="g", decision=CREW, seed=0), p, y, groups=groups, delay=5),
        "stream of classes": lambda: hc.backtest(hc.MulticlassRecalibrator(seed=0), vectors, classes, delay=0),
        "short stream": lambda: hc.backtest(hc.FosterHart(seed=0), [0.0, 1.0], [0, 1], delay=5),
        "rent or buy": lambda: rent_or_buy.backtest(rng.lognormal(2 * p), models, price=3),
        "triage": lambda: triage.backtest(y, models, hc.Triage(reveal=0.3, high=5)),
    }


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.parametrize("name", results())
def test_the_page_is_small_silent_and_fits_a_phone(browser, name, tmp_path):
    result, path, events = results()[name](), tmp_path / "report.html", []
    assert result.to_html(path, title=ODD[0]) == path.read_text(encoding="utf-8")
    assert path.stat().st_size < 300_000
    page = browser.new_page(viewport={"width": 390, "height": 800})
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: request.url == path.as_uri() or events.append(request.url))
    page.goto(path.as_uri())
    assert events == []
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("script").count() == 0 < page.locator("svg").count()
    assert page.inner_text("h1") == ODD[0]
    assert page.inner_text(".verdict").startswith(result.verdict[:20])
    page.close()


def test_users_text_stays_text_in_plots_and_notebooks():
    audit = results()["audit"]()
    assert r">$\frac{$ and $x$</text>" in audit.to_html()
    assert "<script>" not in audit.to_html() + audit._repr_html_()
    assert "\x1b" not in repr(audit)


@pytest.mark.parametrize("name", report.__all__)
def test_each_plot_draws_on_the_axes_that_it_is_given(name):
    kinds = {"brier": "stream", "error": "stream", "models": "triage", "strategies": "triage", "rules": "rent or buy"}
    result, ax = results()[kinds.get(name.removeprefix("plot_"), "audit")](), Figure().subplots()
    assert getattr(report, name)(result, ax=ax) is ax
    assert ax.has_data()


def test_rare_events_get_a_logit_axis():
    scales = [
        report.plot_reliability(results()[name](), ax=Figure().subplots()).get_xscale() for name in ("rare", "audit")
    ]
    assert scales == ["logit", "linear"]


def test_a_backtest_is_a_replay_of_a_copy(rng):
    f, p = hc.Recalibrator(seed=0), rng.random(5000)
    y = rng.random(5000) < p**2
    found = hc.backtest(f, p, y, delay=0)
    assert found.after.brier == hc.brier_score(y, f.replay(p, y))
    with pytest.raises(hc.InputError, match="has 3 classes"):
        hc.backtest(hc.TreeCal(n_classes=3), p, y)
    last, cells = found.history[-1], np.digitize(p, f.edges)
    assert (last.rows, last.error_after, last.bound) == (5000, f.status().error, f.status().bound)
    assert last.error_before == pytest.approx(np.abs(np.bincount(cells, y - p)).sum() / 5000)
