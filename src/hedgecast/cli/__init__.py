"""The command line: one thin module a command."""

import typer

import hedgecast
from hedgecast.cli import apply, audit, compare, decide, demo, fit, replay
from hedgecast.cli.command import command

app = typer.Typer(
    no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode="markdown"
)


def _version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"hedgecast {hedgecast.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_version, is_eager=True, help="Show the version."),
) -> None:
    """Measure how far probabilities can be trusted, repair them, and act on them. Start with `hedgecast demo`."""


for _function in (demo.demo, audit.audit, fit.fit, apply.apply, replay.replay, compare.compare, decide.decide):
    app.command()(command(_function))


def main() -> None:
    app(prog_name="hedgecast")
