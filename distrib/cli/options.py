"""Arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

import typer

from distrib.settings import Settings, parse_assignments

Run = Annotated[Path, typer.Argument(help="A run folder.", metavar="RUN")]
Steps = Annotated[
    str | None, typer.Option(metavar="N", help="The run's total environment steps, such as 200000 or 5M.")
]
Seed = Annotated[int | None, typer.Option(metavar="S", help="The same seed gives the same weights.")]
Out = Annotated[Path | None, typer.Option(metavar="RUN", help="The run folder. By default a new one under runs/.")]
Actors = Annotated[
    int | None, typer.Option(metavar="N", help="Actor processes. 0 runs all in this process, without Ray.")
]
Shards = Annotated[int | None, typer.Option(metavar="N", help="Processes that hold the replay.")]
StopAt = Annotated[float | None, typer.Option(metavar="RETURN", help="Stop once an evaluation reaches this.")]
Device = Annotated[str | None, typer.Option(metavar="auto|cpu|cuda", help="Where the learner runs.")]
MetricsPort = Annotated[int | None, typer.Option(metavar="P", help="Port for Prometheus. By default a free one.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE.toml", help="Settings, below flags and DISTRIB_* variables.")
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Any setting. A number for a knob freezes it."),
]
OtherEnv = Annotated[
    str | None,
    typer.Option("--env", metavar="ENV", help="The environment, if not the run's own name for it."),
]
EnvArguments = Annotated[
    list[str] | None,
    typer.Option("--env-arg", metavar="KEY=VALUE", help="An argument for making the environment, such as size=5."),
]
EvalEnv = Annotated[str | None, typer.Option(metavar="ENV", help="Another environment, for evaluations.")]
EvalEnvArguments = Annotated[
    list[str] | None,
    typer.Option("--eval-env-arg", metavar="KEY=VALUE", help="An argument for making the environment of evaluations."),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def given(context: typer.Context, kind: type[Settings] = Settings) -> dict[str, Any]:
    """The settings on a command line: those of --set, and above them the flags that bear a setting's name."""
    flags = {name: value for name, value in context.params.items() if name in kind.model_fields and value is not None}
    return parse_assignments(context.params.get("assignments") or []) | flags
