"""The commands that start, continue and use a run."""

import json
import sys
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import typer

from distrib import api
from distrib.cli.options import (
    Actors,
    AsJson,
    Assignments,
    Config,
    Device,
    EnvArguments,
    EvalEnv,
    EvalEnvArguments,
    MetricsPort,
    OtherEnv,
    Out,
    Run,
    Seed,
    Shards,
    Steps,
    StopAt,
    given,
)
from distrib.settings import Settings, parse_assignments, resolve

app = typer.Typer(
    help="Fast distributional reinforcement learning that sets its own hyperparameters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(f"distrib {version('distrib')}")
        raise typer.Exit


@app.callback()
def options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


@app.command()
def train(
    context: typer.Context,
    env: Annotated[str, typer.Argument(help="A Gymnasium id, or module:callable.", metavar="ENV")],
    env_arguments: EnvArguments = None,
    eval_env: EvalEnv = None,
    eval_env_arguments: EvalEnvArguments = None,
    init_from: Annotated[
        Path | None, typer.Option(metavar="RUN|FILE", help="Start from this policy's weights, with a fresh replay.")
    ] = None,
    steps: Steps = None,
    seed: Seed = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="Train N seeds side by side, counting on from --seed.")
    ] = None,
    out: Out = None,
    actors: Actors = None,
    shards: Shards = None,
    stop_at: StopAt = None,
    device: Device = None,
    metrics_port: MetricsPort = None,
    config: Config = None,
    assignments: Assignments = None,
) -> None:
    """Train an agent."""
    api.train(
        env,
        resolve(given(context), config),
        env_kwargs=_parsed(env_arguments),
        eval_env=eval_env,
        eval_env_kwargs=_parsed(eval_env_arguments),
        init_from=init_from,
        seeds=seeds,
    )


@app.command()
def resume(
    context: typer.Context,
    run: Run,
    steps: Steps = None,
    actors: Actors = None,
    shards: Shards = None,
    stop_at: StopAt = None,
    device: Device = None,
    metrics_port: MetricsPort = None,
    env: OtherEnv = None,
    env_arguments: EnvArguments = None,
    eval_env: EvalEnv = None,
    eval_env_arguments: EvalEnvArguments = None,
    assignments: Assignments = None,
) -> None:
    """Continue a run from its newest sound checkpoint."""
    changes = given(context)
    resolve({name: None for name in changes if name not in Settings.model_fields})  # refuses what is no setting
    env_kwargs, eval_env_kwargs = _parsed(env_arguments), _parsed(eval_env_arguments)
    api.resume(run, env=env, env_kwargs=env_kwargs, eval_env=eval_env, eval_env_kwargs=eval_env_kwargs, **changes)


@app.command("eval")
def evaluate(
    run: Annotated[Path, typer.Argument(help="A run folder, or a policy file.", metavar="RUN")],
    episodes: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, metavar="N", help="By default 100, or as many as two minutes allow."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="S", help="Seed of the episodes.")] = 0,
    final: Annotated[bool, typer.Option("--final", help="Play the final policy, not the best.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cap on an episode's steps.")] = None,
    env: OtherEnv = None,
    env_arguments: EnvArguments = None,
    video: Annotated[Path | None, typer.Option(metavar="FILE", help="Write an episode as a .gif or an .mp4.")] = None,
    as_json: AsJson = False,
) -> None:
    """Play a run's best policy. A market run plays its validation span."""
    from distrib.actors.evaluation import statistics_of
    from distrib.monitoring.display import named
    from distrib.monitoring.scores import Score
    from distrib.playing import evaluated

    result, notices = evaluated(run, env, episodes, _parsed(env_arguments), seed, final, max_steps, video)
    for notice in notices + [f"Wrote {video}"] * bool(video):
        print(notice, file=sys.stderr)
    if as_json:
        print(json.dumps(statistics_of(result)))
        return
    if result.episodes == 1:
        print(f"Return {result.mean_return:.5g}")
    else:
        print(
            f"Mean return {Score(result.mean_return, result.standard_error)} over {result.episodes} episodes "
            f"(standard deviation {result.std_return:.3g}, from {result.min_return:.5g} to {result.max_return:.5g})"
        )
    for key, mean in result.measures.items():
        print("Mean", *named({key: mean}))


@app.command("set")
def retune(
    run: Run,
    assignments: Annotated[
        list[str],
        typer.Argument(metavar="KEY=VALUE...", help="gamma=0.99 freezes a knob, and gamma=auto frees it."),
    ],
) -> None:
    """Change a bound or a target, or freeze or free a knob, in a live run."""
    changes = parse_assignments(assignments)
    api.retune(run, **changes)
    print("Set " + ", ".join(f"{name}={value}" for name, value in changes.items()))


@app.command()
def export(
    run: Annotated[Path, typer.Argument(help="A run folder, or a policy file.", metavar="RUN")],
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="Where to write the model.")],
    final: Annotated[bool, typer.Option("--final", help="Export the final policy, not the best.")] = False,
) -> None:
    """Write a run's best policy as ONNX."""
    print(f"Wrote {api.export(run, file, final=final)}")


@app.command()
def report(
    runs: Annotated[list[Path], typer.Argument(help="Run folders, or folders of seeds.", metavar="RUN...")],
    out: Annotated[
        Path | None,
        typer.Option(metavar="FILE.html", help="By default RUN/report.html, or comparison.html beside several."),
    ] = None,
    env: OtherEnv = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write RUN/tensorboard.")] = False,
) -> None:
    """Write one HTML page on how a run went, or on how several compare."""
    from distrib.reporting import runs_in
    from distrib.storage.folder import RunFolder

    print(f"Wrote {api.report(*runs, out=out, env=env, tensorboard=tensorboard)}")
    for folders in runs_in([RunFolder(run) for run in runs]) if tensorboard else ():
        for folder in folders:
            print(f"Wrote {folder.tensorboard}")


@app.command()
def doctor() -> None:
    """Check that this machine can train, and say on what."""
    from distrib.checks import checks

    failed = False
    for check in checks():
        print(f"{check.verdict:<5} {check.name:<9} {check.detail}", flush=True)
        failed |= check.verdict == "FAIL"
    raise typer.Exit(failed)


def _parsed(assignments: list[str] | None) -> dict[str, Any]:
    from distrib.envs.arguments import parse_arguments

    return parse_arguments(assignments or ())
