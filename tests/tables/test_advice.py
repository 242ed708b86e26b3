"""Each refusal or warning that gives advice, with that advice followed, and the number that results."""

import ast
import math
import re
import shlex
import tarfile
from datetime import timedelta
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pytest
import xarray

import hedgecast as hc
from hedgecast.decide import rent_or_buy
from tests.tables.test_shapes import write

ONE = "--prob p --outcome y"
THREE = "--prob a --prob b --prob c --outcome y"
TIMED = f"{ONE} --issued-at t"
MARCH = "2024-03-01T00:00:00"
CLICKS = "p,y/.2,ignored/.7,clicked/.6,bought"
FIRST = "first_issued_at"

# A file, the options that fail, what the message must advise, the options once that is followed, and the result.
ADVICE = [
    ("p,y/20,0/70,1", ONE, "--scale percent for percentages, or --scale odds", "+--scale percent", 0.065),
    ("p,y/5,0/1.25,1", ONE, "--scale odds for decimal odds", "+--scale odds", 0.04),
    (
        "p,y/-0.10536,1/-1.60944,0",
        ONE,
        "--scale logprob for logarithms of probabilities, or --scale logit",
        "+--scale logprob",
        0.025,
    ),
    ("p,y/-1.38629,0/1.38629,1", ONE, "are: --scale logit for log odds.", "+--scale logit", 0.04),
    ("a,b,c,y/-1,-1,-1,a", f"{THREE} --scale logprob", "pass --scale logit", f"{THREE} --scale logit", 2 / 3),
    ("p,y/.2,miss/.7,hit", ONE, "--positive", "+--positive hit", 0.065),
    (CLICKS, f"{ONE} --positive clicked", "means yes with --positive", "+--positive bought", 0.29 / 3),
    (
        CLICKS,
        f"{ONE} --positive clicked --negative ignored",
        "means yes with --positive",
        "+--positive bought",
        0.29 / 3,
    ),
    ("p,y/.2,miss/.7,miss", f"{ONE} --positive hit", "--negative", "+--negative miss", 0.265),
    ("p,y/.2,0/.7,0.5", ONE, "--ties half", "+--ties half", 0.04),
    ("p,y/.2,0/.7,0.5", ONE, "--ties drop", "+--ties drop", 0.04),
    ("p,y/.2,0/.7,1/x,1", ONE, "--drop-bad", "+--drop-bad", 0.065),
    ("p,n,y/.01,10000,300/.05,10000,1500", ONE, "--trials", "+--trials n", 0.0835),
    (
        "p,n,y/.5,30,1/.5,30,0" + "".join(f"/.5,30,{n}" for n in range(5, 23)),
        f"{ONE} --drop-bad",
        "--trials",
        "+--trials n",
        0.25,
    ),
    ("a,b,c,y/.5,.3,.2,H/.3,.3,.4,A", THREE, "--classes", "+--classes H,D,A", 0.46),
    ("a,b,c,y/.5,.3,.2,1/.3,.4,.3,2", THREE, "--classes 0,1,2 or --classes 1,2,3", "+--classes 1,2,3", 0.46),
    (
        'p,y,w/.2,0,"1,000"/.7,1,3',
        f"{ONE} --weight w",
        "--decimal point or --decimal comma",
        "+--decimal comma",
        0.0775,
    ),
    (
        "p,y,t/.2,0,01-03-2024/.7,1,02-03-2024",
        TIMED,
        "--date-order dmy or --date-order mdy",
        "+--date-order dmy",
        MARCH,
    ),
    ("p,y,t/.2,0,1709251200/.7,1,1709337600", f"{TIMED} --period day", "--time-unit", "+--time-unit s", MARCH),
    (
        "p,y,t/.2,0,1709251200000/.7,1,1709337600000",
        f"{TIMED} --time-unit s",
        "pass --time-unit ms",
        f"{TIMED} --time-unit ms",
        MARCH,
    ),
    (
        "p,y,t/.2,0,1709251200/.7,1,1709337600",
        f"{TIMED} --time-unit ms",
        "pass --time-unit s",
        f"{TIMED} --time-unit s",
        MARCH,
    ),
    (
        "p,y,t/.2,0,45352/.7,1,45353.75",
        f"{TIMED} --time-unit s",
        "pass --time-unit excel",
        f"{TIMED} --time-unit excel",
        MARCH,
    ),
    (
        "0.2,0/0.7,1",
        ONE,
        "no header. Add one, or use --query",
        f"{ONE} --query \"FROM read_csv('a.csv', names = ['p', 'y'])\"",
        0.065,
    ),
    (
        '{"m": {"p": 0.2}, "y": 0}/{"m": {"p": 0.7}, "y": 1}',
        ONE,
        "nested, or must be worked out from others, use --query",
        f"{ONE} --query \"SELECT m.p, y FROM read_json('a.csv')\"",
        0.065,
    ),
    (
        "k,p,y/p,0.2,0/p,0.7,1/q,31,0/q,45,0/q,60,0",
        ONE,
        "only some rows are forecasts, use --query",
        f"{ONE} --query \"FROM 'a.csv' WHERE k = 'p'\"",
        0.065,
    ),
    (
        "p,y/0.2,0/0.7,1/0.1,open/0.1,soon/0.1,new",
        f"{ONE} --positive 1 --negative 0 --drop-bad",
        "meant to count, use --query",
        f"{ONE} --query \"FROM 'a.csv' WHERE y IN ('0', '1')\"",
        0.065,
    ),
    ("id,p/1,.2/2,.7", ONE, "see --outcomes", "+--outcomes b.csv --key id", 0.065),
]


def one_line(text):
    return " ".join(text.split())


def audit(run, options, how="json"):
    return getattr(run, how)("audit", *["a.csv"] * ("--query" not in options), *shlex.split(options))


@pytest.mark.parametrize(("text", "options", "advice", "followed", "right"), ADVICE, ids=[case[2] for case in ADVICE])
def test_following_the_advice_gives_the_right_number(run, text, options, advice, followed, right):
    write("a.csv", text)
    write("b.csv", "id,y/2,1/1,0")
    assert advice in one_line(audit(run, options, "error"))
    found = audit(run, f"{options} {followed[1:]}" if followed.startswith("+") else followed)
    assert found[FIRST] == right if isinstance(right, str) else found["brier"] == pytest.approx(right, abs=1e-5)


def test_a_label_that_may_mean_yes_is_not_simply_to_be_dropped(run):
    write("a.csv", CLICKS)
    assert "only if chance picked them" in one_line(audit(run, f"{ONE} --positive clicked --negative ignored", "error"))


def test_bad_cells_of_several_kinds_do_not_add_up_to_most_of_a_file(run):
    write("a.csv", "p,y,w/.2,0,1/.7,1,1/x,1,1/x,1,1/.5,1,-1/.5,1,-1")
    assert "most rows have a bad cell" in one_line(audit(run, f"{ONE} --weight w --drop-bad", "error"))


def test_trials_are_refused_as_weights(run):
    write("a.csv", "p,n,y" + "/.01,100,1" * 7 + "/.01,100,0")
    assert "pass --trials n in place of --weight" in one_line(
        run.error("audit", "a.csv", *ONE.split(), "--weight", "n")
    )
    assert audit(run, f"{ONE} --trials n")["base_rate"] == pytest.approx(0.00875)
    write("a.csv", "p,n,y/.01,2.5,1/.01,100,0")
    assert "--trials" not in run("audit", "a.csv", *ONE.split(), "--weight", "n").stderr


def test_a_file_of_only_the_yeses_is_refused(run):
    write("a.csv", "id,p/1,.2/2,.7/3,.6")
    apart = ["audit", "a.csv", *ONE.split(), "--outcomes", "b.csv", "--key", "id"]
    for outcomes, labels, is_refused in (
        ("1/3,1", "", True),
        ("a/3,b", "--positive a --positive b", True),
        ("1/3,0", "", False),
    ):
        write("b.csv", f"id,y/2,{outcomes}")
        if is_refused:
            assert "lists only the yeses" in one_line(run.error(*apart, *labels.split()))
        else:
            assert run.json(*apart)["rows"] == 2


def test_an_archive_and_another_encoding(run):
    Path("a.csv").write_text("p,y,é\n.2,0,a\n.7,1,b\n", encoding="cp1252")
    with tarfile.open("a.tar.gz", "w:gz") as archive:
        archive.add("a.csv")
    assert "is a tar archive: unpack it" in one_line(run.error("audit", "a.tar.gz", *ONE.split()))
    assert "--encoding (such as cp1252" in one_line(audit(run, ONE, "error"))
    assert audit(run, f"{ONE} --encoding cp1252")["brier"] == pytest.approx(0.065)


@pytest.mark.parametrize(
    "spelled", ["20240301T000000Z", "20240301T000000.000 GMT", "20240301T0100+0100", "20240301t000000"]
)
def test_the_basic_form_of_a_time(run, spelled):
    write("a.csv", f"p,y,t/.2,0,{spelled}/.7,1,2024-03-02 10:20:30/.7,1,20240303T102030Z")
    found = audit(run, TIMED)
    assert (found[FIRST], found["last_issued_at"]) == (MARCH, "2024-03-03T10:20:30")


CHANCES = np.array(
    [[0.5, 0.3, 0.2], [0.3, 0.3, 0.4]]
)  # With the first class and then the last, the Brier score is 0.46.
MISORDERED = [
    (["p_0", "p_1", "p_2"], [2, 0, 1], [0, 2], None),
    (["P(1)", "P(2)", "P(3)"], [2, 0, 1], [1, 3], None),
    (["prob_cat", "prob_dog", "prob_owl"], [2, 0, 1], ["cat", "owl"], ["cat", "dog", "owl"]),
    (["HomeProb", "DrawProb", "AwayProb"], [2, 1, 0], ["home", "away"], ["home", "draw", "away"]),
]


@pytest.mark.parametrize(("names", "order", "y", "classes"), MISORDERED, ids=[case[0][0] for case in MISORDERED])
def test_prefixed_names_are_matched_or_their_order_is_refused(run, names, order, y, classes):
    frame = pd.DataFrame(CHANCES, columns=names).iloc[:, order]
    with pytest.raises(hc.InputError, match=r"pass p\[") as refusal:
        hc.brier_score(y, frame, classes=classes)
    advised = ast.literal_eval(str(refusal.value).partition("pass p[")[2][:-1])
    assert hc.brier_score(y, frame[advised], classes=classes) == pytest.approx(0.46)

    frame.assign(y=y).to_csv("a.csv", index=False)

    def options(columns, listed=classes):
        return shlex.join(
            [
                *(f"--prob={name}" for name in columns),
                "--outcome=y",
                *[f"--classes={','.join(listed or ())}"] * bool(listed),
            ]
        )

    advised = ast.literal_eval(one_line(audit(run, options(frame), "error")).partition("in the order ")[2])
    assert audit(run, options(advised))["brier"] == pytest.approx(0.46)
    if classes:
        assert hc.brier_score(y, frame) == audit(run, options(frame, None))["brier"] == pytest.approx(0.46)


@pytest.mark.parametrize(
    "names",
    [["prob.1", "prob.0"], ["p_yes", "p_no"], sorted(f"proba_{k}" for k in range(12))],
    ids=lambda names: names[0],
)
def test_no_function_or_command_lets_the_order_overrule_the_names(run, names):
    frame = pd.DataFrame(np.full((2, len(names)), 1 / len(names)), columns=names)
    decision = hc.Decision(np.eye(len(names)))
    for call in (
        hc.audit,
        lambda y, p: hc.Isotonic().fit(p, y),
        lambda y, p: decision.act(p),
        lambda y, p: hc.MulticlassRecalibrator().replay(p, y),
    ):
        with pytest.raises(hc.InputError, match="by position"):
            call([0, 1], frame)
    frame.assign(y=[0, 1]).to_csv("a.csv", index=False)
    assert "read by position" in one_line(
        run.error("audit", "a.csv", *(f"--prob={name}" for name in names), "--outcome=y")
    )


def test_a_second_model_in_another_order_is_refused(run):
    write("a.csv", "old_h,old_d,old_a,new_h,new_d,new_a,y/.5,.3,.2,.5,.3,.2,h/.3,.3,.4,.3,.3,.4,a")
    compare = ["compare", "a.csv", "--outcome", "y", "--model", "old=old_h,old_d,old_a", "--model"]
    assert "give ['new_h', 'new_d', 'new_a']" in one_line(run.error(*compare, "new=new_a,new_d,new_h"))
    assert [model["brier"] for model in run.json(*compare, "new=new_h,new_d,new_a")["models"]] == pytest.approx(
        [0.46] * 2
    )


def test_labelled_arrays_that_are_out_of_order():
    p = xarray.DataArray([0.2, 0.7, 0.6], {"time": [1, 2, 3]})
    y = xarray.DataArray([1, 1, 0], {"time": [3, 2, 1]})
    for other in (y, y.to_series()):
        with pytest.raises(hc.InputError, match="reindex_like"):
            hc.brier_score(other, p)
    assert hc.brier_score(y.reindex_like(p), p) == hc.brier_score(pd.Series([0, 1, 1]), p) == pytest.approx(0.29 / 3)
    classes = xarray.DataArray(CHANCES[:, ::-1], {"time": [1, 2], "class": [2, 1, 0]})
    with pytest.raises(hc.InputError, match="by position"):
        hc.brier_score([0, 2], classes)


def test_log_probabilities_give_what_their_probabilities_do(run, rng):
    p = rng.dirichlet([1, 1, 1], 200)
    p[0] = 0.5, 0.5, 0
    y = rng.integers(2, size=200)
    with np.errstate(divide="ignore"):
        logs = np.log(p)
    for make in (hc.Recalibrator, hc.MulticlassRecalibrator):
        own = np.s_[:, 2] if make is hc.Recalibrator else np.s_[:]
        f, plain = make(scale="logprob", seed=0), make(seed=0)
        assert f.replay(logs[own], y) == pytest.approx(plain.replay(p[own], y))
        assert f.forecast(logs[own][0]).p == pytest.approx(plain.forecast(p[own][0]).p)
    assert hc.brier_score(y, logs.round(2), scale="logprob") == pytest.approx(hc.brier_score(y, p), abs=0.002)
    fitted = hc.Platt(scale="logprob").fit(logs[:, 2], y)
    assert fitted.predict(logs[:5, 2]) == pytest.approx(hc.Platt().fit(p[:, 2], y).predict(p[:5, 2]))

    pd.DataFrame(logs, columns=list("abc")).assign(y=y).to_csv("a.csv", index=False)
    assert audit(run, f"{THREE} --scale logprob")["brier"] == pytest.approx(hc.brier_score(y, p))
    in_sql = duckdb.sql(f"SELECT {hc.to_sql(fitted, 'c')} FROM 'a.csv' LIMIT 5").fetchall()
    assert np.ravel(in_sql) == pytest.approx(fitted.predict(logs[:5, 2]))
    hc.save(fitted, "m.json")
    write("b.csv", "p/0/0.5")
    run("apply", "m.json", "b.csv", "--prob", "p", "--scale", "probability", "--out", "out.csv")
    assert pd.read_csv("out.csv").calibrated.tolist() == pytest.approx(fitted.predict([-math.inf, math.log(0.5)]))


def test_a_delay_that_is_a_length_of_time(run, rng):
    issued = pd.Series(pd.date_range("2025-01-01", periods=600, freq="4h"))
    log = pd.DataFrame({"p": rng.random(600), "q": rng.random(600), "y": rng.integers(2, size=600), "t": issued})
    log.assign(known=issued + timedelta(hours=180), length=rng.exponential(9, 600), n=range(600)).to_csv("a.csv")
    rule = "--duration length --price 9 --score p --issued-at t"
    for command in (f"backtest {TIMED}", f"rent-or-buy {rule}", f"rent-or-buy {rule} --live"):
        by_column = run.json(*command.split(), "a.csv", "--known-at", "known")
        assert run.json(*command.split(), "a.csv", "--delay", "180h") == by_column
    compare = f"compare a.csv {TIMED} --prob q --cost a=0,4 --cost b=1,1 --delay".split()
    assert run.json(*compare, "30d") == run.json(*compare, "180") != run.json(*compare, "0")
    assert "--time-unit" in run.error("backtest", "a.csv", *ONE.split(), "--issued-at", "n", "--delay", "7d")
    replays = (
        hc.Recalibrator(seed=0).replay(log.p, log.y, issued_at=issued, **late)
        for late in ({"delay": timedelta(7)}, {"known_at": issued + timedelta(7)})
    )
    assert np.array_equal(*replays)


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("decimals", [3, -1])
def test_a_history_that_is_sorted_by_duration_is_refused(run, rng, order, decimals):
    lengths = rng.exponential(9, 400).round(decimals)
    with pytest.raises(hc.InputError, match="sorted by duration"):
        rent_or_buy.backtest(np.sort(lengths)[::order], None, price=9)
    pd.DataFrame({"length": lengths, "t": range(400)}).sort_values("length")[::order].to_csv("a.csv")
    command = ["rent-or-buy", "a.csv", "--duration", "length", "--price", "9"]
    assert re.search("sorted by duration.*--issued-at", one_line(run.error(*command, "--live")))
    followed = run.json(*command, "--issued-at", "t")
    assert followed["rules"] == rent_or_buy.backtest(lengths, None, price=9).to_dict()["rules"]


@pytest.mark.parametrize(
    ("names", "y"), [("0 2 5", [0, 2]), ("-1 0 1", [-1, 0]), ("-1 0 1", [0, 1]), ("1 X 2", [1, 2])]
)
def test_small_numbers_are_matched_to_prefixed_names_too(run, names, y):
    names = names.split()
    frame = pd.DataFrame(
        0.1 + 0.7 * np.eye(3)[[names.index(str(each)) for each in y]], columns=[f"p_{n}" for n in names]
    )
    frame.assign(y=y).to_csv("a.csv", index=False)
    found = audit(run, shlex.join([*(f"--prob={name}" for name in frame), "--outcome=y"]))
    assert (hc.brier_score(y, frame), found["brier"]) == pytest.approx((0.06, 0.06))


def test_two_named_columns_that_could_be_read_either_way_are_refused(run):
    frame = pd.DataFrame([[0.9, 0.1]] * 2, columns=["p_1", "p_2"])
    frame.assign(y=1, n=5).to_csv("a.csv", index=False)
    two = "--prob p_1 --prob p_2 --outcome y"
    assert "--classes 0,1 or --classes 1,2" in one_line(audit(run, two, "error"))
    assert "--trials takes one --prob" in one_line(audit(run, f"{two} --trials n", "error"))
    with pytest.raises(hc.InputError, match=r"classes=\[1, 2\] if it is the first"):
        hc.brier_score([1, 1], frame)
    advised = hc.brier_score([1, 1], frame, classes=[1, 2]), audit(run, f"{two} --classes 1,2")["brier"]
    assert advised == pytest.approx((0.01, 0.01))
    with pytest.raises(hc.InputError, match="'spam' is the first"):
        hc.brier_score(["spam", "ham"], frame.set_axis(["p_spam", "p_ham"], axis=1), pos_label="spam")
    with pytest.raises(hc.InputError, match="only the column for yes"):
        hc.brier_score(hc.counts([1, 1], of=[5, 5]), frame.set_axis(["yes", "no"], axis=1))


def test_bad_rows_that_hold_most_of_the_outcomes_or_trials_are_not_dropped(run):
    write("a.csv", "id,p" + "".join(f"/{key},.5" for key in range(100)))
    write("b.csv", "id,y/0,1/1,0" + "".join(f"/{key},{key}" for key in range(5, 23)))
    assert "most of the outcomes" in one_line(audit(run, f"{ONE} --outcomes b.csv --key id --drop-bad", "error"))
    write("a.csv", "p,y,n/.1,1000,10000/.2,2000,10000/.3,1000001,1000000")
    assert "most of the trials" in one_line(audit(run, f"{ONE} --trials n --drop-bad", "error"))
    write("a.csv", "p,y,n/.1,1000,10000/.2,2000,10000/.3,11,10")
    assert audit(run, f"{ONE} --trials n --drop-bad")["rows"] == 20_000


def test_one_count_of_yeses_is_not_given_to_several_rows_of_trials(run):
    write("a.csv", "id,slot,p,n/1,a,.01,100/1,b,.03,100")
    write("b.csv", "id,slot,y/1,a,4")
    options = f"{ONE} --trials n --outcomes b.csv --key id"
    assert "give a second --key" in one_line(audit(run, options, "error"))
    assert audit(run, f"{options} --key slot")["base_rate"] == pytest.approx(0.04)
