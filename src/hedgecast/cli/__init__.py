"""The command line: one thin module per command."""

import atexit
import gc
from collections.abc import Callable

import typer

import hedgecast
from hedgecast.cli import (
    apply,
    audit,
    backtest,
    compare,
    compile,
    decide,
    demo,
    export,
    fit,
    rent_or_buy,
    study,
    triage,
)
from hedgecast.cli.command import Discreet, Result, Strict, command
from hedgecast.cli.ledger import daily, removals, repairs, reports

app = typer.Typer(
    cls=Discreet,
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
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


def _register(group: typer.Typer, *functions: Callable[..., Result]) -> typer.Typer:
    for function in functions:
        group.command(cls=Strict)(command(function))
    return group


_register(app, demo.demo, audit.audit, fit.fit, apply.apply, backtest.backtest, compare.compare, decide.decide)
_register(app, rent_or_buy.rent_or_buy, triage.triage, export.export, compile.compile)
_ledger = _register(typer.Typer(no_args_is_help=True), daily.init, daily.forecast, daily.observe, repairs.advance)
_register(_ledger, reports.status, reports.metrics, reports.log, reports.export, reports.copy)
_register(_ledger, repairs.correct, repairs.void, repairs.override, repairs.rebuild)
_register(_ledger, repairs.retrained, repairs.acknowledge, removals.erase, removals.prune)
app.add_typer(_ledger, name="ledger", help="Keep a forecaster and its history, for a daily job or a service.")
app.add_typer(
    _register(typer.Typer(no_args_is_help=True), study.sepsis, study.rent_or_buy),
    name="study",
    help="Rerun an experiment from the literature.",
)


def main() -> None:
    """Run the command line."""
    atexit.register(gc.freeze)  # A last search for cycles among Numba's objects would delay every exit.
    app(prog_name="hedgecast", windows_expand_args=False)  # A quoted glob is ours to expand.
