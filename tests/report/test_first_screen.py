"""What each command's page opens with, and the commands that it prints."""

import html
import re
import shlex
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import typer

import hedgecast as hc
from hedgecast.cli import app

ROWS = 20_000
CREW = '--cost "no reserve=0,4" --cost "book a crew=1,1"'
LOG = "'my log.csv'"


class Page(NamedTuple):
    tone: str
    headline: str
    figures: list
    step: str
    commands: list
    whole: str


def plain(markup):
    return html.unescape(re.sub("<[^>]+>", "", markup))


@pytest.fixture
def log(run, rng):
    p = rng.random(ROWS)
    shop = rng.integers(4, size=ROWS)
    rows = pd.DataFrame({"the p": p, "noise": rng.random(ROWS), "shop": shop, "key": np.arange(ROWS), "n": 1})
    rows["right"] = 1 * (rng.random(ROWS) < p)
    rows["wrong"] = 1 * (rng.random(ROWS) < p**2)
    rows["by shop"] = 1 * (rng.random(ROWS) < np.where(shop, p, p**3))
    rows["reversed"] = 1 - rows["right"]
    rows["day"] = np.datetime64("2024-01-01") + np.arange(ROWS) // 100
    rows["drifting"] = 1 * (rng.random(ROWS) < p ** np.linspace(0.5, 2, ROWS))
    rows["minutes"] = rng.lognormal(1 + 2 * p)
    rows["long"] = rng.lognormal(3, 2, ROWS)
    rows["at"] = rng.exponential(20, ROWS).cumsum()
    rows["a"] = p / 2
    rows["b"] = p / 2
    rows["c"] = 1 - p
    rows["class"] = np.where(rows["wrong"], rng.choice(["a", "b"], ROWS), "c")
    rows.to_csv("my log.csv", index=False)
    return rows


@pytest.fixture
def page(run, log):
    def made_by(line, **options):
        run(*shlex.split(line), "--html", "page.html", **options)
        text = Path("page.html").read_text(encoding="utf-8")
        tone, headline = re.search(r'<p class="headline (\w+)">(.*)</p>', text).groups()
        figures = re.findall("<li><b>(.*?)</b>", text)
        step = re.search("<h2>What to do</h2>\n(.*)", text)[1]
        commands = list(map(plain, re.findall('<p class="command">(.*?)</p>', text)))
        return Page(tone, plain(headline), figures, plain(step), commands, plain(text))

    return made_by


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "tone", "expected"),
    [
        ("audit --outcome wrong --issued-at day --tolerance 0.02", "alarm", ["fit"]),
        ("audit --outcome drifting --issued-at day --period month " + CREW, "alarm", ["backtest"]),
        ("audit --outcome 'by shop' --groups shop --weight n", "alarm", ["backtest"]),
        ("audit --outcome wrong --trials n", "alarm", ["fit"]),
        ("audit --outcome right", "good", []),
        ("fit --outcome wrong --out 'a model.json' --method platt --positive 1", "good", ["apply"]),
        ("fit --outcome drifting --out m.json --issued-at day", "alarm", ["backtest"]),
        ("fit --outcome right --out m.json", "good", []),
        ("backtest --outcome wrong --issued-at day --delay 2d " + CREW, "good", ["fit", "ledger"]),
        ("compare --prob noise --outcome wrong", "good", ["fit"]),
        ("decide --outcome reversed " + CREW, "alarm", ["audit"]),
        ("decide " + CREW, "doubt", []),
        ("decide --outcome right " + CREW, "good", ["audit"]),
        ("fit --outcome right --out m.json --method histogram --bins 2", "doubt", []),
        ("triage --outcome right --reveal 0.1 --high 10 --queue-size 20", "good", []),
    ],
)
def test_each_page_has_its_conclusions_tone_and_every_printed_command_runs(run, page, line, tone, expected):
    name, rest = line.split(" ", 1)
    found = page(f"{name} {LOG} --prob 'the p' {rest}")
    assert found.tone == tone
    assert [command.split()[1] for command in found.commands] == expected
    for command in found.commands:
        program, *words = shlex.split(command)
        assert program == "hedgecast"
        assert "noise" not in words
        run(*words)


def test_the_commands_for_several_classes_run(run, page):
    columns = f"{LOG} --prob a --prob b --prob c --outcome class"
    commands = [*page(f"audit {columns}").commands, *page(f"backtest {columns} --delay 0").commands]
    for command in commands:
        run(*shlex.split(command)[1:])
    assert len(hc.Ledger("my-log.db").forecast("k", [0.2, 0.3, 0.5]).p) == 3


def test_no_command_is_printed_for_a_file_that_cannot_be_read_again(page):
    text = Path("my log.csv").read_text(encoding="utf-8")
    assert page("audit - --prob 'the p' --outcome wrong", stdin=text).commands == []


def test_every_command_and_option_that_any_advice_names_exists():
    program = typer.main.get_command(app)
    source = "".join(path.read_text(encoding="utf-8") for path in Path(hc.__file__).parent.glob("views/*.py"))
    mentions = set(re.findall(r"`hedgecast ([^`]*)`", source))
    assert len(mentions) > 8
    for mention in mentions:
        command = program
        for word in re.sub(r"(--[a-z-]+) [A-Z{]\S*", r"\1", mention).split():  # An option may have a value.
            if word.startswith("--"):
                assert any(word in param.opts for param in command.params), mention
            else:
                command = command.commands[word]


@pytest.mark.slow
def test_a_ledgers_alarm_does_not_look_like_its_all_clear(run, page, log):
    log["shifted"] = log["right"] * (log["key"] < ROWS - 3000)
    log.to_csv("my log.csv", index=False)
    found = {}
    issuing = ["--issued-at", "day", "--out", "out.csv"]
    for outcome in ("right", "shifted"):
        run("ledger", "init", outcome, "--seed", 0)
        run("ledger", "forecast", outcome, "my log.csv", "--prob", "the p", "--key", "key", *issuing)
        run("ledger", "observe", outcome, "my log.csv", "--key", "key", "--outcome", outcome, "--known-at", "day")
        found[outcome] = page(f"ledger status {outcome}")
    assert (found["right"].tone, found["shifted"].tone) == ("good", "alarm")
    assert not re.search(r"\d\.\d{7}", found["shifted"].headline)
    (acknowledge,) = found["shifted"].commands
    assert "The alarm is off" in run(*shlex.split(acknowledge)[1:]).stdout
    assert not hc.Ledger("shifted").status().alarm.on
    hc.Ledger("shifted").forecast("next", 0.5, at=np.datetime64("2024-07-20"))
    assert not run(*shlex.split(acknowledge)[1:]).stderr
    assert "from about" in found["shifted"].headline
    assert "from about" not in page("ledger status shifted").headline


@pytest.mark.parametrize("counting", ["", "--weight w", "--trials w"])
def test_a_decisions_page_has_the_rule_the_total_and_both_savings(page, log, rng, counting):
    log["w"] = rng.integers(1, 4, ROWS) if counting else 1
    log["yeses"] = log["right"] * (log["w"] if "trials" in counting else 1)
    log.assign(yeses=log["yeses"].where(log["key"] >= 100)).to_csv("my log.csv", index=False)
    found = page(f"decide {LOG} --prob 'the p' --outcome yeses {CREW} {counting}")
    known = log[100:]
    idle = 4 * (known["w"] * known["right"]).sum()
    always = known["w"].sum()
    own = (known["w"] * np.where(known["the p"] >= 0.25, 1, 4 * known["right"])).sum()
    assert [figure.split()[0] for figure in found.figures] == [f"{each:,}" for each in (own, idle - own, always - own)]
    assert "'book a crew' from a probability of 25%" in found.step


def test_a_decision_with_a_capacity_gains_and_is_not_compared_with_what_it_cannot_do(page, log):
    table = "--utility skip=0,0 --utility call=-1,5 --capacity call=10 --issued-at day"
    found = page(f"decide {LOG} --prob 'the p' --outcome right {table}")
    called = log.sort_values("the p").groupby("day").tail(10)
    assert found.figures[0] == f"{(6 * called['right'] - 1).sum():,}"
    assert "at most 10 rows each day" in found.step
    unlimited = (6 * log["right"] - 1)[log["the p"] >= 1 / 6].sum()
    assert f"With no capacity limit, it would do {unlimited - (6 * called['right'] - 1).sum():,}" in found.headline
    assert "Always call" not in found.whole
    assert "Gain per row" in found.whole


def test_the_cap_is_named_when_it_is_what_prevents_a_saving(run, page):
    line = f"rent-or-buy {LOG} --duration long --unit minutes --price 1"
    capped = page(f"{line} --max-ratio 2")
    assert "cap prevents" in capped.headline
    assert capped.step.startswith("Buy at 1 minute.")
    assert "The learned rule, from" not in run(*shlex.split(line), "--max-ratio", 2).stdout
    assert page(line).tone == "good"


def test_advice_among_several_models_says_which_it_is_for(page):
    for line in (
        "rent-or-buy --duration minutes --price 10 --score noise --score 'the p'",
        "triage --outcome right --reveal 0.3 --high 5 --prob noise --prob 'the p'",
    ):
        found = page(f"{line} {LOG}")
        assert "With 'the p'" in found.headline
        assert found.step.startswith("With 'the p'")


def test_a_real_queues_page_gives_a_rule_that_can_be_built_and_its_worth(page):
    queue = "--length minutes --issued-at at --max-wait 5000"
    found = page(f"triage {LOG} --prob 'the p' --outcome right --reveal 0.3 --high 5 {queue}")
    rule = eval(re.search(r"TriageQueue\(.*\)", found.step)[0], {"Triage": hc.Triage, "TriageQueue": hc.TriageQueue})
    assert rule.max_wait == 5000
    assert "What it is worth" in found.whole


def test_an_audit_prices_a_repair_where_costs_vary_by_row(log):
    decision = hc.Decision.from_costs({"keep": [0, "long"], "sell": [10, 0]})
    y = log["wrong"]
    repaired = hc.Isotonic().fit(log["the p"], y).predict(log["the p"])
    before, after = (decision.review(y, p, data=log) for p in (log["the p"], repaired))
    found = hc.audit(y, log["the p"], decision=decision, data=log).decision
    assert found.avoidable == pytest.approx(before.cost - after.cost, rel=0.01)
    assert found.avoidable > 2 * before.swap_regret


def test_doing_nothing_is_the_action_that_is_always_free(page, log):
    found = page(f"decide {LOG} --prob 'the p' --outcome right --utility lend=1,-4 --utility refuse=0,0")
    assert "do nothing ('refuse'" in found.whole
    assert "('lend'" not in found.whole


def test_the_rule_under_a_capacity_names_every_action(page):
    table = "--cost skip=0,4 --cost call=1,1 --cost block=2,0 --capacity call=100"
    found = page(f"decide {LOG} --prob 'the p' --outcome right {table}")
    assert all(name in found.step for name in ("'skip'", "'call'", "'block'"))


def test_a_group_whose_gaps_cancel_is_not_shown_by_its_mean(page, log, rng):
    log["flat"] = 1 * (rng.random(ROWS) < np.where(log["shop"], log["the p"], 0.5))
    log.to_csv("my log.csv", index=False)
    found = page(f"audit {LOG} --prob 'the p' --outcome flat --groups shop")
    assert re.fullmatch(r"2\d points off", found.figures[0])


def test_triage_does_not_credit_a_useless_model_with_what_setting_aside_gains(page, log):
    log.assign(same=0.5).to_csv("my log.csv", index=False)
    found = page(f"triage {LOG} --prob same --outcome right --reveal 0.1 --high 10 --queue-size 20")
    assert found.tone == "doubt"
    assert "shows no gain" in found.headline
