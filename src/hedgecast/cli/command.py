"""What every command shares: groups of options, --json, warnings, and one message for bad input."""

import copy
import dataclasses
import functools
import inspect
import json
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from hedgecast import progress
from hedgecast.cli.facts import columns_in_brief, facts_of
from hedgecast.cli.next_commands import STAND_IN_DELAY, Given, commands_for, given_in
from hedgecast.cli.screen import note, notes, show, while_waiting, with_progress
from hedgecast.inputs import InputError
from hedgecast.inputs.errors import without_passwords
from hedgecast.results import Reported, jsonable
from hedgecast.views.blocks import Block, Listed, printable
from hedgecast.views.phrases import for_commands
from hedgecast.views.view import answer_of, view_of

IN_WORDS = ("verdict", "details", "next_step")
_JSON = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
_DETAILS = Annotated[bool, typer.Option("--details", help="Print every table too.")]
_running: ContextVar[Any] = ContextVar("running")  # Typer's context for the command.


@dataclasses.dataclass(frozen=True)
class Result:
    """A command's answer, for programs and for people."""

    data: dict[str, Any]
    blocks: Sequence[Block] = ()  # They follow the answer of the result in `page`, if there is one.
    exit_code: int = 0
    page: tuple[Reported, Path | None] | None = None  # A result, and where to write its report.
    wrote: Sequence[Path | None] = ()
    subject: str = ""  # For the page: what it is about if not the file, a paragraph that opens it, and its facts.
    story: str = ""
    facts: dict[str, str] = dataclasses.field(default_factory=dict)
    given: Given = dataclasses.field(default_factory=dict)  # What the next command takes in place of what was typed.
    is_its_own_answer: bool = False  # Whether the `blocks` say it all, unless the details are asked for.
    verbatim: str = ""  # Text for another program, which must not be wrapped or escaped.


class Strict(TyperCommand):
    """A command that refuses two values for an option that takes one. Typer would keep the last, and say nothing."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        twin = copy.copy(self)
        twin.params = [copy.copy(param) for param in self.params]
        single: list[Any] = [param for param in twin.params if _takes_one_value(param)]
        for param in single:
            param.multiple = True
        given, _, _ = twin.make_parser(ctx).parse_args(list(args))
        for param in single:
            values = given.get(param.name)
            if isinstance(values, list) and len(set(values)) > 1:
                note(f"Error: {param.opts[0]} takes one value, but was given {' and '.join(map(repr, values))}")
                raise typer.Exit(2)
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        running = _running.set(ctx)
        try:
            return super().invoke(ctx)
        finally:
            _running.reset(running)

    def get_params(self, ctx: Any) -> list[Any]:
        params: list[Any] = super().get_params(ctx)
        for param in params:
            if getattr(param, "is_flag", False):  # The help would show a value, which a flag does not take.
                param.display_type_rich = lambda ctx: None
        return params


class Discreet(TyperGroup):
    """Typer's own errors repeat an argument that is out of place, which may be a URL with a password."""

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = without_passwords(message)
            raise


def typed_options() -> set[str]:
    """Those that the user gave to the command that is running."""
    return set(given_in(_running.get()))


def _takes_one_value(param: Any) -> bool:
    return param.param_type_name == "option" and not (param.multiple or param.is_flag)


def _write_page(report: Reported, path: Path, result: Result, options: dict[str, Any], said: list[str]) -> None:
    from hedgecast.report.page import About, write_page  # Matplotlib takes half a second to import.

    source = options.get("file") or options.get("ledger") or ("a query" if "file" in options else "")
    name = "standard input" if source == "-" else without_passwords(source) if "://" in source else Path(source).name
    facts = facts_of(name, options, result.data) if source else {}
    subject = result.subject or name + columns_in_brief(options)
    commands, cautions = _next_commands(report, result)
    write_page(report, path, None, About(subject, result.story, facts | result.facts, [*said, *cautions], commands))


def _next_commands(report: Reported, result: Result) -> tuple[list[str], list[str]]:
    """Those that its next step names, written out, and anything that must be said of them."""
    context = _running.get()
    commands = commands_for(report.next_step, {**given_in(context), **result.given}, context.find_root().command)
    stands_in = any(f"--delay {STAND_IN_DELAY}" in line for line in commands) and "--delay" not in given_in(context)
    caution = f"In the command, replace {STAND_IN_DELAY} with how many forecasts you make before an outcome comes in."
    return commands, [caution] * stands_in


def _show_answer(report: Reported, result: Result, details: bool) -> None:
    def in_our_words(block: Block) -> Block:
        if isinstance(block, Listed):
            return dataclasses.replace(block, lines=list(map(for_commands, block.lines)))
        return for_commands(block) if isinstance(block, str) else block

    show(map(in_our_words, answer_of(report).blocks()))
    commands, cautions = _next_commands(report, result)
    for line in commands:  # Never wrapped, so that it can be copied.
        typer.echo(f"  {printable(line)}\n")
    show([*cautions, *(view_of(report).tables(report) if details else ())])


def _print(result: Result, written: list[Path], as_json: bool, details: bool) -> None:
    try:
        if as_json:
            words = {name: getattr(result.page[0], name) for name in IN_WORDS} if result.page else {}
            typer.echo(json.dumps(jsonable(words | result.data), indent=2, allow_nan=False))
        elif result.verbatim:
            typer.echo(result.verbatim, nl=False)
        else:
            if result.page and (details or not result.is_its_own_answer):
                _show_answer(result.page[0], result, details)
            show(result.blocks)
            for path in written:
                typer.echo(f"Wrote {printable(str(path))}")
    except BrokenPipeError:
        # The work is done, and the reader has seen enough. What Python would flush at exit goes nowhere.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def command(function: Callable[..., Result]) -> Callable[..., None]:
    """Adapt a function for Typer. A parameter whose type is a dataclass stands for that class's options."""
    own = inspect.signature(function).parameters
    groups = {
        name: p.annotation
        for name, p in own.items()
        if isinstance(p.annotation, type) and dataclasses.is_dataclass(p.annotation)
    }
    parameters = [
        inner.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, outer in own.items()
        for inner in (inspect.signature(groups[name]).parameters.values() if name in groups else [outer])
    ]
    if "html" in (p.name for p in parameters):  # Those that have a page have an answer, and tables behind it.
        parameters.append(
            inspect.Parameter("details", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_DETAILS)
        )
    parameters.append(inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON))

    @functools.wraps(function)
    def run(as_json: bool, details: bool = False, **options: Any) -> None:
        listening = progress.listener.set(with_progress)
        waiting = progress.wait_listener.set(while_waiting)
        said: list[str] = []
        noting = notes.set(said)
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}", said)
                for name, group in groups.items():
                    options[name] = group(**{f.name: options.pop(f.name) for f in dataclasses.fields(group)})
                result = function(**options)
                report, html = result.page or (None, None)
                if report and html:
                    _write_page(report, html, result, options, said)
        except (InputError, OSError, ImportError) as error:
            note(f"Error: {without_passwords(str(error))}")
            raise typer.Exit(2) from None
        except EOFError as error:  # Typer would take it for the user's giving up, and exit as a failed check does.
            raise RuntimeError("a file ended too soon") from error
        finally:
            progress.listener.reset(listening)
            progress.wait_listener.reset(waiting)
            notes.reset(noting)
        _print(result, [path for path in (*result.wrote, html and html.resolve()) if path], as_json, details)
        raise typer.Exit(result.exit_code)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
