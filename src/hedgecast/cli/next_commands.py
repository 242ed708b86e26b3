"""The commands that a page's advice names, written out in full for the user's own file and columns."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

# What was typed, by option, or by name for an argument. A flag has no values.
Given: TypeAlias = Mapping[str, Sequence[str]]

NAMED = re.compile(r"`hedgecast ([a-z][a-z -]*)`")
# These mean something else to the next command, or would have it write over what this one wrote.
NOT_CARRIED = {"--out", "--html", "--json", "--details", "--save", "--prefix", "--method", "--model", "--reason"}
STAND_IN_DELAY = "1000"  # Rows, for a backtest, which refuses to run without one. The page says to replace it.
# Without these, the next command would misread the file.
ESSENTIAL = {"--trials", "--weight"}
QUANTITIES = {"--quantiles", "--quantile", "--point"}


def given_in(context: Any) -> Given:
    """What the user typed for the command that is running."""
    given = {}
    for param in context.command.params:
        if context.get_parameter_source(param.name).name == "COMMANDLINE":
            value = context.params[param.name]
            values = value if isinstance(value, list | tuple) else [value]
            given[param.opts[0]] = [] if value is True else list(map(str, values))
    return given


def commands_for(advice: str, given: Given, program: Any) -> list[str]:
    """Each command in the advice for which nothing is needed that the user has not given. `program` holds them all."""
    found = []
    for mention in NAMED.findall(advice):
        name, *flags = re.split(r" (?=--)", mention)
        command = program
        for word in name.split():
            command = command.commands[word]
        if line := _written_out(name, command, flags, given):
            found.append(line)
    return list(dict.fromkeys(found))


def _written_out(name: str, command: Any, flags: list[str], given: Given) -> str | None:
    accepted = {param.opts[0]: param for param in command.params}
    chosen = {option: given[option] for option in given if option in accepted and option not in NOT_CARRIED}
    if name == "apply":  # The saved model knows its scale.
        chosen.pop("--scale", None)
    chosen |= _additions(name, given)
    needed = {option for option, param in accepted.items() if param.required} | {*flags}
    if name in ("audit", "backtest"):
        needed.add(next(iter(QUANTITIES & given.keys()), "--prob"))
    if name == "backtest" and QUANTITIES & given.keys() and "--groups" in chosen:
        chosen["--series"] = [*chosen.get("--series", ()), *chosen.pop("--groups")]
    if "--outcome" in accepted:
        needed |= ESSENTIAL & given.keys()
    if name == "backtest" and not chosen.keys() & {"--delay", "--known-at", "--settle-at", "--settle-after"}:
        chosen["--delay"] = [STAND_IN_DELAY]
    if "file" in accepted and "--query" not in given:
        needed.add("file")
    # Standard input cannot be read again, and a URL may hold a password.
    sources = [*chosen.get("file", ()), *chosen.get("ledger", ()), *chosen.get("--outcomes", ())]
    if not needed <= chosen.keys() or any(source == "-" or "://" in source for source in sources):
        return None
    words = ["hedgecast", *name.split()]
    for option in sorted(filter(chosen.__contains__, accepted), key=lambda each: each.startswith("--")):
        values = chosen[option]
        if option.startswith("--"):
            values = [word for value in values for word in (option, value)] or [option]
        words += values
    return shlex.join(words)


def _additions(name: str, given: Given) -> Given:
    """What a command needs and this one was not given, such as a name for what it writes."""
    stem = re.sub(r"\W+", "-", Path(given.get("file", [""])[0]).name.partition(".")[0]).strip("-") or "rows"
    if name == "fit":
        return {"--out": [f"{stem}-calibrator.json"]}
    if name == "apply":
        return {"model": given["--out"], "--out": [f"{stem}-calibrated.csv"]}
    if name == "ledger acknowledge":
        return {"--reason": ["looked into"]}
    if name == "ledger init":
        classes = len(given.get("--prob", ()))
        models = 1 + len(given.get("--model", ()))
        sizes = {"--n-classes": classes} if classes > 2 else {"--models": models} if models > 1 else {}
        method = {"--method": given["--method"]} if "--method" in given else {}
        return {"ledger": [f"{stem}.db"], **method, **{option: [str(size)] for option, size in sizes.items()}}
    return {}
