"""Write docs/api.md from the docstrings, and docs/cli.md from the commands' own help. Run it with `make docs`."""

import dataclasses
import importlib
import inspect
import re
from pathlib import Path
from typing import get_args

import typer

import hedgecast
from hedgecast.cli import app

DOCS = Path(__file__).parents[1] / "docs"
NOTE = "<!-- Written by `make docs`. Edit the source, not this page. -->"
TOPICS = {
    "measure": "Measure",
    "calibrate": "Calibrate",
    "online": "Stream",
    "ledger": "Ledger",
    "decide": "Decide",
    "saving": "Saving",
    "tables": "Example data",
    "inputs": "Errors",
}
MODULES = [
    "calibrate.sklearn",
    "decide.rent_or_buy",
    "decide.triage",
    "online.adversaries",
    "online.algorithm",
    "online.games",
    "report",
    "tables.spark",
]


def section(found):
    """A NumPy-style section as a list."""
    items = re.findall(r"^(\S.*)((?:\n +.*)*)", found[2], flags=re.MULTILINE)
    lines = [f"- `{head}` {' '.join(body.split())}".rstrip() for head, body in items]
    return f"{found[1]}:\n\n" + "\n".join(lines) + "\n"


def is_ours_and_public(member):
    """scikit-learn adds methods of its own to a class, and some of ours are only for the package's other files."""
    function = getattr(member, "__func__", getattr(member, "fget", member))
    text = getattr(function, "__doc__", None) or "Internal."
    return (
        inspect.isfunction(function)
        and function.__module__.startswith("hedgecast")
        and not text.startswith("Internal.")
    )


def prose(obj):
    """The docstring, with its examples fenced."""
    text = inspect.cleandoc(obj.__doc__ or "")
    if dataclasses.is_dataclass(obj) and text.startswith(f"{obj.__name__}("):
        return ""
    text = re.sub(r"^(Parameters|Attributes|Returns|Raises|Warns)\n-+\n((?:.+\n?)+)", section, text, flags=re.MULTILINE)
    text = text.replace("Examples\n--------\n", "")
    return re.sub(r"^>>> .*(\n.+)*", lambda found: f"```pycon\n{found[0]}\n```", text, flags=re.MULTILINE)


def signature(obj):
    found = inspect.signature(obj)
    bare = [p.replace(annotation=p.empty) for name, p in found.parameters.items() if name != "self"]
    return str(found.replace(parameters=bare, return_annotation=found.empty))


def members(cls, documented):
    """Its own public methods, and those from bases that have no entry of their own."""
    seen = set()
    for base in cls.__mro__:
        if base.__module__.startswith("hedgecast") and (base is cls or base not in documented):
            for name, member in vars(base).items():
                if not name.startswith("_") and name not in seen and is_ours_and_public(member):
                    seen.add(name)
                    bound = getattr(cls, name)
                    call = "" if isinstance(member, property) else signature(bound)
                    yield f"**`.{name}{call}`** {prose(bound)}".strip()


def entry(name, obj, documented):
    if not callable(obj):
        return [f"### {name}", f"`{obj!r}`"]
    if dataclasses.is_dataclass(obj):
        fields = ", ".join(f"`{field.name}`" for field in dataclasses.fields(obj) if not field.name.startswith("_"))
        head = f"Fields: {fields}."
    else:
        unmade = inspect.isclass(obj) and (inspect.isabstract(obj) or issubclass(obj, Exception) or name == "Adversary")
        head = "" if unmade else f"`{name}{signature(obj)}`"
    return [f"### {name}", head, prose(obj), *(members(obj, documented) if inspect.isclass(obj) else ())]


def results(objects):
    """The dataclasses that these return, and those within them."""
    found, pending = {}, list(objects)
    while pending:
        obj = pending.pop()
        methods = [m for n, m in vars(obj).items() if not n.startswith("_")] if inspect.isclass(obj) else [obj]
        kinds = [getattr(method, "__annotations__", {}).get("return") for method in methods]
        kinds += [f.type for f in dataclasses.fields(obj) if f.name[0] != "_"] if dataclasses.is_dataclass(obj) else []
        for kind in kinds:
            kinds += getattr(kind, "__args__", ())
            if dataclasses.is_dataclass(kind) and kind not in objects and kind.__name__ not in found:
                found[kind.__name__] = kind
                pending.append(kind)
    return sorted(found.items())


def api():
    top = {name: getattr(hedgecast, name) for name in dir(hedgecast)}
    modules = [importlib.import_module(f"hedgecast.{name}") for name in MODULES]
    everything = [*top.values(), *(getattr(module, name) for module in modules for name in module.__all__)]
    parts = [
        "# API",
        NOTE,
        "These names are the public interface, and anything else may change. Those before the first module heading "
        "come with `import hedgecast as hc`. [Conventions](audit.md#conventions) apply to all.",
    ]
    for package, title in TOPICS.items():
        parts.append(f"## {title}")
        for name, obj in top.items():
            parts += entry(name, obj, everything) if obj.__module__.split(".")[1] == package else []
    for module in modules:
        parts += [f"## `{module.__name__}`", prose(module)]
        parts += [part for name in module.__all__ for part in entry(name, getattr(module, name), everything)]
    parts += ["## Results", "Frozen dataclasses that the calls above return. Read their fields; do not import them."]
    parts += [part for name, kind in results(everything) for part in entry(name, kind, everything)]
    return "\n\n".join(filter(None, parts)) + "\n"


def commands(group, prefix):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def row(option):
    kind = option.type_descriptor.annotation
    choices = [choice for part in (kind, *get_args(kind)) for choice in get_args(part) if isinstance(choice, str)]
    value = "" if option.is_flag else f" {' / '.join(choices) or option.metavar}"
    default = "required" if option.required else f"`{option.default}`" if option.default not in (None, "") else ""
    return f"| `{option.opts[0]}{value}` | {option.help} | {'' if option.is_flag else default} |"


def cli():
    found = dict(commands(typer.main.get_command(app), "hedgecast"))
    head, shared = "| Option | Meaning | Default |\n|---|---|---|", {}
    parts = [
        "# Command line",
        NOTE,
        "Every command takes `--json`. Results go to standard output, and progress and warnings to standard error. "
        "Bad input exits with 2 and one message, and `audit --fail-above` with 1. "
        "[Files](files.md) says what FILE may be.",
    ]
    for name, command in found.items():
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        options = [p for p in command.params if p.param_type_name == "option" and p.opts != ["--json"]]
        for option in (p for p in options if p.rich_help_panel):
            shared.setdefault(option.rich_help_panel, {}).setdefault(option.name, row(option))
        own = [row(p) for p in options if not p.rich_help_panel]
        panels = dict.fromkeys(p.rich_help_panel for p in options if p.rich_help_panel)
        links = ", ".join(f"[{panel.lower()}](#{panel.lower().replace(' ', '-')})" for panel in panels)
        parts += [f"## {name}", f"`{' '.join([name, *arguments])}`: {command.help}"]
        parts += ["\n".join([head, *own]) * bool(own), f"Also the options for {links}." * bool(links)]
    for panel, rows in shared.items():
        parts += [f"## {panel}", "\n".join([head, *rows.values()])]
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    for page in (api, cli):
        (DOCS / f"{page.__name__}.md").write_text(page(), encoding="utf-8")
