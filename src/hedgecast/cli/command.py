"""What every command shares: groups of options, --json, warnings, and one message for bad input."""

import dataclasses
import functools
import inspect
import json
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from hedgecast.cli.screen import note, show
from hedgecast.inputs import InputError
from hedgecast.measure.display import Block, Reported, jsonable, printable

_JSON = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]


@dataclasses.dataclass(frozen=True)
class Result:
    """A command's answer, for programs and for people."""

    data: dict[str, Any]
    blocks: list[Block]
    exit_code: int = 0
    page: tuple[Reported, Path | None] | None = None  # A result, and where to write its report.
    wrote: Sequence[Path | None] = ()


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
    parameters.append(inspect.Parameter("as_json", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_JSON))

    @functools.wraps(function)
    def run(as_json: bool, **options: Any) -> None:
        for name, group in groups.items():
            options[name] = group(**{f.name: options.pop(f.name) for f in dataclasses.fields(group)})
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: note(f"Warning: {message}")
                result = function(**options)
                report, html = result.page or (None, None)
                if report and html:
                    source = options.get("file", "-")
                    report.to_html(html, title=f"{report._title}: {Path(source).name}" if source != "-" else None)
        except (InputError, OSError, ImportError) as error:
            note(f"Error: {error}")
            raise typer.Exit(2) from None
        written = [path for path in (*result.wrote, html and html.resolve()) if path]
        if as_json:
            typer.echo(json.dumps(jsonable(result.data), indent=2, allow_nan=False))
        else:
            show(result.blocks)
            for path in written:
                typer.echo(f"Wrote {printable(str(path))}")
        raise typer.Exit(result.exit_code)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {p.name: p.annotation for p in parameters}
    return run
