import html
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from playwright.sync_api import sync_playwright

import hedgecast as hc
from hedgecast import report
from hedgecast.decide import rent_or_buy, triage

ODD = ["</text></svg><script>alert(1)</script>", r"$\frac{$ and $x$", "名前\x1b[31m", "w" * 5000, "_hidden"]
LONG = "東京都千代田区丸の内一丁目\u3000" * 5
CREW = hc.Decision.from_costs({ODD[0]: [0, 4], "reserve": [1, 1]})


SMALLEST_TEXT = """Math.min(...[...document.querySelectorAll('svg text')].map(
    text => parseFloat(getComputedStyle(text).fontSize) * Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b)))"""
DARKEST_STROKE = """Math.min(...[...document.querySelectorAll('svg path, svg use')]
    .map(line => getComputedStyle(line).stroke)
    .filter(stroke => stroke.startsWith('rgb')).map(stroke => Math.max(...stroke.match(/\\d+/g).slice(0, 3))))"""
NARROWEST_PLOT = "Math.min(...[...document.querySelectorAll('#patch_2')].map(box => box.getBoundingClientRect().width))"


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
        "quantiles": lambda: hc.audit(p + y, np.c_[p, p + 1], levels=[0.1, 0.9], groups=groups, times=days),
        "stream of quantiles": lambda: hc.backtest(hc.QuantileRecalibrator(), p, p + y, series=groups, delay=5),
        "one row": lambda: hc.audit([1], [1.0]),
        "many groups": lambda: hc.Summary().update(y, p, groups=np.arange(3000)).audit(),
        "stream": lambda: hc.backtest(hc.Recalibrator(groups="g", decision=CREW, seed=0), p, y, groups=groups, delay=5),
        "stream of classes": lambda: hc.backtest(hc.MulticlassRecalibrator(seed=0), vectors, classes, delay=0),
        "short stream": lambda: hc.backtest(hc.FosterHart(seed=0), [0.0, 1.0], [0, 1], delay=5),
        "rent or buy": lambda: rent_or_buy.backtest(rng.lognormal(2 * p), models, price=3),
        "live": lambda: rent_or_buy.backtest_live(hc.LiveRentOrBuy(price=3, seed=0), p, rng.lognormal(2 * p)),
        "queue": lambda: triage.backtest_queue(y, p, hc.Triage(reveal=0.3, high=5), issued_at=1.1 * np.arange(3000)),
        "compare": lambda: hc.compare(y, models, decision=CREW, times=days, seed=0),
        "long names": lambda: hc.audit(y, p, groups=np.char.add(LONG, (np.arange(3000) % 9).astype(str))),
        "triage": lambda: triage.backtest(y, models, hc.Triage(reveal=0.3, high=5)),
    }


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.mark.slow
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
    assert " ".join(page.inner_text(".headline").lower().split()[:2]) == " ".join(
        result.verdict.lower().replace(".", "", 1).split()[:2]
    )
    assert all(len(figure.get_attribute("aria-label")) > 30 for figure in page.locator("figure [role=img]").all())
    assert page.evaluate(SMALLEST_TEXT) >= 11
    assert page.evaluate(NARROWEST_PLOT) >= 150
    page.emulate_media(color_scheme="dark")
    assert page.evaluate(DARKEST_STROKE) > 40, "a line would vanish on the dark paper"
    assert page.evaluate("getComputedStyle(document.querySelector('svg text')).fill") == "rgb(232, 232, 232)"
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 700, "height": 1000})  # A4, less its margins.
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    page.emulate_media(media="screen")
    page.set_viewport_size({"width": 1280, "height": 800})
    opening = [".headline", ".figures li", "header svg", ".step h2 + p"]
    assert all(
        box.bounding_box()["y"] + box.bounding_box()["height"] <= 800
        for part in opening
        for box in page.locator(part).all()
    )
    assert [page.locator(part).count() for part in opening] in ([1, 2, 1, 1], [1, 3, 1, 1])
    page.close()


def test_a_charts_shortened_rows_differ_and_have_the_same_numbers_in_its_table(rng):
    p = rng.random(3000)
    y = rng.random(3000) < p
    models = {f"{'gradient_boosting_' * 4}v{i}{'_retrained_weekly' * 4}": p ** (1 + i / 4) for i in (3, 1, 0, 5, 2, 4)}
    page = hc.compare(y, models, seed=0).to_html()
    in_chart = re.findall(r">(\d)\. …[^<]*v(\d)[^<]*</text>", page)
    in_table = re.findall(r'<td data-name="Model">(\d)\. [^<]*v(\d)', page)
    assert in_chart == in_table == [(str(i + 1), str(i)) for i in range(6)]


def test_a_shortened_name_is_unlike_that_of_any_other_group(rng):
    names = np.array([f"{'north ' * 30}shop {i}{' by the river' * 20}" for i in range(30)])
    p = rng.random(30_000)
    shop = rng.integers(30, size=30_000)
    found = hc.audit(rng.random(30_000) < np.where(shop == 17, p**4, p), p, groups=names[shop])
    assert "shop 17" in found.verdict
    assert "shop 17" in re.search(r'<p class="headline.*', found.to_html())[0]


def test_long_names_stay_apart_and_unescaped():
    found = results()["long names"]()
    verdict = " ".join([found.verdict, *found.details])
    assert len(set(re.findall(r"group '([^']*)' are", verdict))) >= 3
    assert "\\u3000" not in verdict


def test_each_commands_page_says_what_was_judged_what_it_is_worth_and_what_to_set(run, rng):
    p = rng.random(4000)
    log = pd.DataFrame({"p": p, "q": p**2, "y": np.where(p < 0.01, np.nan, rng.random(4000) < p**2)})
    log.assign(day=np.datetime64("2024-01-01") + np.arange(4000) // 20, gap=rng.lognormal(3, 2, 4000)).to_csv("a.csv")
    judged = ["a.csv", "--prob", "p", "--outcome", "y"]
    expected = {
        ("audit", *judged, "--issued-at", "day"): ["2024-01-01 to 2024-07-18", "with no outcome yet", "Take care"],
        ("fit", *judged, "--out", "m.json"): ["hedgecast apply m.json", "leave it alone"],
        ("fit", "a.csv", "--prob", "q", "--outcome", "y", "--out", "m.json"): ["nothing to apply", "No correction"],
        ("compare", *judged, "--prob", "q"): ["Use 'q'"],
        ("triage", *judged, "--reveal", 0.3, "--high", 5): ["above 0.1071", "reveal=0.3"],
        ("rent-or-buy", "a.csv", "--duration", "gap", "--price", 1, "--max-ratio", 2.2): [
            "buy at a duration of 0.8333"
        ],
    }
    for command, phrases in expected.items():
        run(*command, "--html", "page.html")
        page = html.unescape(re.sub("</?span[^>]*>", "", Path("page.html").read_text(encoding="utf-8")))
        assert [phrase for phrase in ["a.csv", "4,000 read", "What it is worth", *phrases] if phrase not in page] == []
        assert "did best here" not in page


def test_the_cost_plot_is_in_the_users_units():
    result = results()["audit"]()
    thresholds, costs = report.plot_costs(result, ax=Figure().subplots()).lines[0].get_data()
    assert np.interp(0.25, thresholds, costs) == pytest.approx(result.decision.cost, abs=0.005)


def test_users_text_stays_text_in_plots_and_notebooks():
    audit = results()["audit"]()
    assert r" $\frac{$ and $x$</text>" in audit.to_html()
    assert "<script>" not in audit.to_html() + audit._repr_html_()
    assert "\x1b" not in repr(audit)


@pytest.mark.parametrize("name", [name for name in report.__all__ if name.startswith("plot_")])
def test_each_plot_draws_on_the_axes_that_it_is_given(name):
    kinds = {"brier": "stream", "error": "stream", "models": "triage", "strategies": "triage", "rules": "rent or buy"}
    kinds |= {"coverage": "quantiles", "fan": "stream of quantiles"}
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


def test_the_advice_gives_the_threshold_and_does_not_pass_over_bad_groups(rng):
    p = rng.random(30_000)
    shop = rng.integers(30, size=30_000)
    y = rng.random(30_000) < np.where(shop < 3, p**4, p)
    crew = hc.Decision.from_costs({"wait": [0, 4], "call": [1, 1]})
    step = hc.backtest(hc.Recalibrator(groups="shop", decision=crew), p, y, groups=shop, delay=0).next_step
    assert "'call' from a probability of 0.25" in step
    assert "Some groups are still miscalibrated" in step
