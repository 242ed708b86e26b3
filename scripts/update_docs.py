"""Rewrite the parts of the docs that come from running the product: `make docs-update`.

Those are docs/cli.md, each `output` block, which shows what the code before it prints, and the guides' pictures.
"""

import contextlib
import io
import re
import shlex
import shutil
import tempfile
from pathlib import Path
from typing import get_args

import typer
from typer.testing import CliRunner

from hedgecast.cli import app

DOCS = Path(__file__).parents[1] / "docs"
NOTE = "<!-- Written by `make docs-update`. Edit the source, not this page. -->"
BLOCK = re.compile(r"^```(python|sh|output)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def with_outputs(page):
    """Run a page's code in the current folder, and return its text with fresh outputs."""
    names = {}
    printed = io.StringIO()

    def run(block):
        language, code = block.groups()
        if language == "output":
            return f"```output\n{printed.getvalue().strip()}\n```".replace(f"{Path.cwd()}/", "")
        printed.seek(0)
        printed.truncate()
        if language == "python":
            with contextlib.redirect_stdout(printed):
                exec(compile(code, page.name, "exec"), names)
        for program, *arguments in (shlex.split(line, comments=True) for line in code.splitlines() if language == "sh"):
            assert program in ("make", "hedgecast"), program
            if program == "hedgecast":
                result = CliRunner().invoke(app, arguments, catch_exceptions=False)
                assert result.exit_code == 0, result.output
                printed.write(re.sub(r" +\n", "\n", result.stdout))
        return block[0]

    return BLOCK.sub(run, page.read_text(encoding="utf-8"))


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


def command_line():
    """The page for the command line, from the commands' own help."""
    found = dict(commands(typer.main.get_command(app), "hedgecast"))
    head, shared = "| Option | Meaning | Default |\n|---|---|---|", {}
    parts = [
        "# Command line",
        NOTE,
        "Every command takes `--json`. Those that judge a log print a short answer, and with `--details` every table. "
        "Results go to standard output, and progress and warnings to standard error. "
        "Bad input exits with 2 and one message, and a check that fails, such as `audit --fail-above`, with 1. "
        "A crash exits with 3. [Files](files.md) says what FILE may be.",
    ]
    for name, command in found.items():
        arguments = [p.metavar for p in command.params if p.param_type_name == "argument"]
        options = [
            p for p in command.params if p.param_type_name == "option" and p.opts[0] not in ("--json", "--details")
        ]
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
    (DOCS / "cli.md").write_text(command_line(), encoding="utf-8")
    for page in [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))]:
        if "```output" in page.read_text(encoding="utf-8"):
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                page.write_text(with_outputs(page), encoding="utf-8")
                for picture in Path().glob("guide-*.png"):
                    shutil.copy(picture, DOCS)
