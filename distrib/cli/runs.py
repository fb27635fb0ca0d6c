"""The commands that start, continue and use a run."""

import json
import math
import sys
from contextlib import closing
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from distrib import api
from distrib.cli.options import (
    Actors,
    AsJson,
    Assignments,
    Config,
    Device,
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
from distrib.settings import parse_assignments, resolve

_EPISODES, _PATIENCE = 100, 120  # of `eval` by default: episodes, and seconds

app = typer.Typer(
    help="Fast distributional reinforcement learning that sets its own hyperparameters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


@app.command()
def train(
    context: typer.Context,
    env: Annotated[str, typer.Argument(help="A Gymnasium id, or module:callable.", metavar="ENV")],
    steps: Steps = None,
    seed: Seed = None,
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
    api.train(env, resolve(given(context), config))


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
    assignments: Assignments = None,
) -> None:
    """Continue a run from its newest sound checkpoint."""
    api.resume(run, env=env, **given(context))


@app.command("eval")
def evaluate(
    run: Run,
    episodes: Annotated[
        int | None,
        typer.Option(min=1, max=100_000, metavar="N", help="By default 100, or as many as two minutes allow."),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, metavar="S", help="Seed of the episodes.")] = 0,
    final: Annotated[bool, typer.Option("--final", help="Play the final policy, not the best.")] = False,
    max_steps: Annotated[int | None, typer.Option(min=1, metavar="N", help="Cap on an episode's steps.")] = None,
    env: OtherEnv = None,
    as_json: AsJson = False,
) -> None:
    """Play a run's best policy. A market run plays its validation span."""
    from distrib.actors.evaluator import Evaluator
    from distrib.model.policy import load_policy
    from distrib.monitoring.scores import Score
    from distrib.run.plan import evaluation_copies
    from distrib.storage.folder import RunFolder

    folder = RunFolder(run)
    description = folder.description()
    policy = load_policy(folder.final_policy if final else folder.path)
    if description.recipe is None:
        environment = description.environment(env)
    else:
        from distrib.market.study import Study

        study, fold = Study.stored_in(folder)
        environment = study.environment(study.books(), fold)
    environment = environment.encoded_as(policy._spaces)
    asked, settings = episodes or _EPISODES, description.settings
    copies = evaluation_copies(settings, asked, environment.timing)
    for notice in environment.notices:
        print(notice, file=sys.stderr)
    with closing(Evaluator(environment, copies, max_steps or settings.eval_max_steps)) as evaluator:
        result = evaluator.evaluate(policy, asked, seed, patience=math.inf if episodes else _PATIENCE)
    if result.cap_notice:
        print(result.cap_notice, file=sys.stderr)
    if result.episodes < asked and not environment.play:
        print(f"Time ran out after {result.episodes:,} episodes. With --episodes, all are played.", file=sys.stderr)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        print(
            f"Mean return {Score(result.mean_return, result.standard_error)} over {result.episodes} episodes "
            f"(standard deviation {result.std_return:.3g}, from {result.min_return:.5g} to {result.max_return:.5g})"
        )


@app.command("set")
def retune(
    run: Run,
    assignments: Annotated[
        list[str],
        typer.Argument(metavar="KEY=VALUE...", help="gamma=0.99 freezes a knob, and gamma=auto frees it."),
    ],
) -> None:
    """Change a bound or a target, or freeze or free a knob, in a live run."""
    from distrib.monitoring.display import Display, Reminder
    from distrib.storage import requests
    from distrib.storage.folder import RunFolder

    changes = parse_assignments(assignments)
    requests.ask(RunFolder(run), changes, Reminder(Display(0, quiet=False), "the run to answer").tick)
    print("Set " + ", ".join(f"{name}={value}" for name, value in changes.items()))


@app.command()
def export(
    run: Run,
    file: Annotated[Path, typer.Argument(metavar="FILE.onnx", help="Where to write the model.")],
    final: Annotated[bool, typer.Option("--final", help="Export the final policy, not the best.")] = False,
) -> None:
    """Write a run's best policy as ONNX."""
    from distrib.model.export import export_onnx
    from distrib.model.policy import load_policy
    from distrib.storage.folder import RunFolder

    folder = RunFolder(run)
    folder.description()  # says what the folder is, if it is no run
    print(f"Wrote {export_onnx(load_policy(folder.final_policy if final else folder.path), file)}")


@app.command()
def report(
    run: Run,
    out: Annotated[Path | None, typer.Option(metavar="FILE.html", help="By default RUN/report.html.")] = None,
    tensorboard: Annotated[bool, typer.Option("--tensorboard", help="Also write RUN/tensorboard.")] = False,
) -> None:
    """Write one HTML page on how a run went."""
    from distrib.reporting import write_report, write_tensorboard

    print(f"Wrote {write_report(run, out)}")
    if tensorboard:
        print(f"Wrote {write_tensorboard(run, None)}")


@app.command()
def doctor() -> None:
    """Check that this machine can train, and say on what."""
    from distrib.cli.doctor import checks

    failed = False
    for check in checks():
        print(f"{check.verdict:<5} {check.name:<9} {check.detail}", flush=True)
        failed |= check.verdict == "FAIL"
    raise typer.Exit(failed)
