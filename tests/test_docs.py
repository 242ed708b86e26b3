"""The code in the README, the docs and examples/ runs, and the reference pages and links are current."""

import http.client
import json
import re
import runpy
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import hedgecast as hc
from scripts.update_docs import command_line, with_outputs

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def with_code():
    for page in filter(blocks, PAGES):
        marks = []
        if any("pyspark" in code for _, code in blocks(page)):
            marks.append(pytest.mark.spark)
        if page.name.startswith("guide-"):
            marks.append(pytest.mark.slow)
        yield pytest.param(page, id=page.name, marks=marks)


@pytest.mark.parametrize("page", list(with_code()))
def test_a_page_runs_from_top_to_bottom(run, page, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    # Digits may differ a little between machines, and with them the width of a table.
    written, stored = (re.sub(r"[-\d.,─\s]+", " ", text) for text in (with_outputs(page), page.read_text("utf-8")))
    assert written == stored, "run `make docs-update`"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_the_reference_is_current():
    assert (ROOT / "docs" / "cli.md").read_text(encoding="utf-8") == command_line(), "run `make docs-update`"
    api = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = re.findall(r"^::: .*\.(\w+)$", api, re.MULTILINE)
    assert set(hc.__all__) <= set(listed)


def test_the_shapley_example():
    example = runpy.run_path(str(ROOT / "examples" / "shapley.py"))
    assert example["calibrated"].distance < 0.02 < 0.15 < example["cycling"].distance


def test_the_service_example(tmp_path):
    costs = hc.Decision.from_costs({"allow": [0, "amount"], "block": [5, 5]}, hides="block")
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator(decision=costs, seed=0))
    command = [sys.executable, ROOT / "examples" / "service.py", book.path, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().split()[-1])

            def post(route, **call):
                with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    connection.request("POST", route, json.dumps(call))
                    response = connection.getresponse()
                    return response.status, json.load(response)

            answers = [post("/forecast", key=key, score=0.3, data={"amount": 2 + 98 * (key == "b")}) for key in "abc"]
            assert answers[1] == post("/get", key="b") == (200, vars(book.get("b")))
            assert [(each["action"], each["propensity"]) for _, each in answers[:2]] == [("allow", 1), ("block", 0.02)]
            assert post("/override", key="c", action="block") == (200, {"changed": 1})
            assert [post("/observe", key="a", y=y)[0] for y in (1, 1, 0)] == [200, 200, 400]
        finally:
            server.kill()
    assert book.status().forecaster.resolved == 1
