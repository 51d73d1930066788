"""The commands. Each imports the engine only when it runs."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import lineal
from lineal.cli.flags import parsed, with_flags
from lineal.model.options import READING, SPECS
from lineal.runtime.errors import LinealError, quoted

if TYPE_CHECKING:
    from lineal.model.result import Fit

app = typer.Typer(
    help="Linear models with the exact answer by default.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Data = Annotated[
    str, typer.Argument(help="A CSV, TSV, xlsx, Parquet or libsvm file, a glob, or -.")
]
Model = Annotated[Path, typer.Argument(help="A model file, from fit --save.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"lineal {lineal.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
@with_flags(SPECS)
def fit(
    data: Data,
    formula: Annotated[str, typer.Argument(help='Such as "y ~ x + group", or "y ~ ." for all.')],
    save: Annotated[Path | None, typer.Option(help="Write the model file.")] = None,
    as_json: Json = False,
    **options: Any,
) -> None:
    """Fit a model and print its summary."""
    if "~" in data and "~" not in formula:
        raise LinealError('The file comes first: lineal fit FILE "y ~ x".')
    _require_not_input(data, save)
    result = lineal.fit(formula, data, **parsed(options))
    if save:
        result.save(save)
    _print(result, as_json)


@app.command()
@with_flags([*READING, "threads", "memory"])
def predict(
    model: Model,
    data: Data,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file.")
    ] = None,
    unseen: Annotated[
        str, typer.Option(help="For new categories: null, error or average.")
    ] = "null",
    scale: Annotated[
        str, typer.Option(help="For log(y) and the like: model, original or mean.")
    ] = "model",
    **options: Any,
) -> None:
    """Score rows: the input columns, then the prediction, and a note on any problem."""
    from lineal.model.scored import write_scored

    write_scored(lineal.load(model), data, output, model, scale, unseen, **parsed(options))


@app.command()
def show(model: Model, as_json: Json = False) -> None:
    """Print the summary of a saved model."""
    _print(lineal.load(model), as_json)


def _require_not_input(data: str, *outputs: Path | None) -> None:
    from lineal.sources.tables import expand_paths

    for output in filter(None, outputs):
        if output.exists() and any(p.exists() and output.samefile(p) for p in expand_paths(data)):
            raise LinealError(
                f"{quoted(output, 300)} is the input. Choose another name for the output."
            )


def _print(result: "Fit", as_json: bool) -> None:
    if not as_json:
        print(result.summary())
        if result.trace is not None:
            from lineal.report.summary import frame_text

            print(f"\n{frame_text(result.trace.table())}")
        return
    from lineal.model.storage import plain

    names = ("model", "terms", "coef", "se", "status", "classes", "aliased", "notes")
    fields = {name: getattr(result, name) for name in names} | {"stats": dict(result.stats)}
    if result.trace is not None:
        fields["trace"] = result.trace.table().to_dicts()
    print(json.dumps(plain(fields, not_finite=lambda _: None)))
