"""The built manual: its API agrees with the code, and its search finds things from the disk."""

import inspect
import pkgutil
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

pytestmark = pytest.mark.site
ROOT = Path(__file__).parents[1]
SITE = ROOT / "site"

# For each documented object: its name, its prose, and the first line of each entry under "Parameters".
DOCUMENTED = """() => [...document.querySelectorAll('.doc-object')].map(object => {
    const own = selector => [...object.querySelectorAll(selector)].filter(e => e.closest('.doc-object') === object);
    const title = own('.doc-section-title').find(e => e.textContent === 'Parameters:');
    const entries = title ? [...title.parentElement.nextElementSibling.children] : [];
    return {
        name: own('.doc-heading')[0].id,
        prose: own('.doc-contents p').map(e => e.textContent).join('\\n'),
        parameters: entries.map(e => e.textContent.split('–')[0].replace(/\\s+/g, ' ').trim()),
    };
})"""


@pytest.fixture(scope="module")
def tab():
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program).new_page()


@pytest.fixture(scope="module")
def documented(tab):
    found = []
    for page in SITE.glob("api/*.html"):
        tab.goto(page.as_uri())
        found += tab.evaluate(DOCUMENTED)
    return found


def test_each_argument_is_shown_with_its_own_default(documented):
    wrong = []
    for each in (each for each in documented if each["parameters"]):
        function = pkgutil.resolve_name(each["name"])
        signature = inspect.signature(function).parameters
        shown = {re.match(r"\**(\w+)", entry)[1]: entry for entry in each["parameters"]}
        wrong += [(each["name"], name) for name in shown.keys() ^ (signature.keys() - {"self"})]
        for name in shown.keys() & signature.keys():
            written = re.search(r"default: (.*?) ?\)$", shown[name])
            default = eval(written[1], vars(inspect.getmodule(function))) if written else inspect.Parameter.empty
            if default != signature[name].default and not shown[name].startswith("*"):
                wrong.append((each["name"], shown[name]))
    assert not wrong
    assert sum(len(each["parameters"]) for each in documented) > 900


def test_an_argument_that_shares_a_line_keeps_its_own_type(documented):
    (score,) = (each for each in documented if each["name"].endswith(".brier_score"))
    types = dict(re.match(r"(\w+) \( ?(\w+)", entry).groups() for entry in score["parameters"])
    assert [types[name] for name in ("sample_weight", "scale", "ties")] == ["ArrayLike", "Scale", "Ties"]


def test_no_docstring_is_garbled(documented):
    garbled = [each["name"] for each in documented if re.search(r"-----|^\w+ : |>>>", each["prose"], re.MULTILINE)]
    assert not garbled
    assert not any("array - like" in page.read_text(encoding="utf-8") for page in SITE.glob("api/*.html"))


def test_the_generator_warns_of_no_docstring(documented, caplog):
    griffe = pytest.importorskip("griffe")
    package = griffe.load("hedgecast", search_paths=[ROOT / "src"])
    for each in documented:
        if docstring := package[each["name"].removeprefix("hedgecast.")].docstring:
            docstring.parse("numpy")
    assert not caplog.messages


def test_no_page_is_huge():
    assert max(page.stat().st_size for page in SITE.rglob("*.html")) < 400_000


@pytest.mark.parametrize(
    ("words", "page"),
    [
        ("ECE", "audit"),
        ("repeated events", "audit"),
        ("--cluster", "audit"),
        ("cluster-robust", "audit"),
        ("e-process", "audit"),
        ("ski rental", "decide"),
        ("censored", "decide"),
        ("delayed feedback", "stream"),
        ("selective labels", "hiding"),
        ("propensity", "hiding"),
        ("undo", "ledger"),
        ("undo a wrong outcome", "ledger"),
        ("Recalibrator", "api/stream"),
        ("VennAbers", "api/calibrate"),
    ],
)
def test_the_search_works_from_the_disk_and_puts_the_manual_first(tab, words, page):
    fetched = []
    tab.on("request", lambda request: fetched.append(request.url))
    tab.goto((SITE / "index.html").as_uri())
    tab.locator(".md-search__button").click()
    tab.get_by_role("combobox").fill(words)
    first = tab.locator('ol a[href*="?h="]').first
    assert first.evaluate("link => link.href").startswith((SITE / f"{page}.html").as_uri())
    assert all(url.startswith("file:") for url in fetched)
