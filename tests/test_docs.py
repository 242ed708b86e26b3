"""The code in the README, the docs and examples/ runs, and the reference pages and links are current."""

import http.client
import json
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import hedgecast as hc

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page):
    return re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def with_code():
    for page in filter(blocks, PAGES):
        yield pytest.param(page, id=page.name, marks=[pytest.mark.spark] * any("pyspark" in c for _, c in blocks(page)))


@pytest.mark.parametrize("page", list(with_code()))
def test_a_page_runs_from_top_to_bottom(run, page, monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    names = {}
    for language, code in blocks(page):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            continue
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines()):
            assert program == "make" or (program == "hedgecast" and run(*arguments).stdout)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("name", ["cli", pytest.param("api", marks=pytest.mark.spark)])
def test_the_reference_is_current(name):
    written = runpy.run_path(str(ROOT / "scripts" / "make_reference.py"))[name]()
    assert (ROOT / "docs" / f"{name}.md").read_text(encoding="utf-8") == written, "run `make docs`"


def test_the_shapley_example():
    example = runpy.run_path(str(ROOT / "examples" / "shapley.py"))
    assert example["calibrated"].distance < 0.02 < 0.15 < example["cycling"].distance


def test_the_service_example(tmp_path):
    book = hc.Ledger.create(tmp_path / "a.db", hc.Recalibrator())
    command = [sys.executable, ROOT / "examples" / "service.py", book.path, "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = int(server.stdout.readline().split()[-1])

            def post(route, **call):
                with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
                    connection.request("POST", route, json.dumps(call))
                    response = connection.getresponse()
                    return response.status, json.load(response)

            assert post("/forecast", key="a", score=0.3) == (200, {"p": book.forecast("a", 0.3).p})
            assert [post("/observe", key="a", y=y)[0] for y in (1, 1, 0)] == [200, 200, 400]
        finally:
            server.kill()
    assert book.status().forecaster.resolved == 1
