"""The Python front door. Each function imports what it needs, and Ray only when a run that uses it starts."""

from __future__ import annotations

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from distrib import given
from distrib.actors.evaluation import Evaluation
from distrib.errors import DistribError
from distrib.files import writing
from distrib.given import Arguments, File, Run
from distrib.model.policy import Policy
from distrib.run.callback import Callback, is_in_a_callback
from distrib.settings import Settings
from distrib.storage.summary import Summary
from distrib.tables import History

if TYPE_CHECKING:
    from distrib.checks import Check
    from distrib.envs.environment import Given


def train(
    env: Given,
    settings: Settings | File | None = None,
    *,
    env_kwargs: Arguments = None,
    eval_env: Given | None = None,
    eval_env_kwargs: Arguments = None,
    init_from: Run | Policy | None = None,
    callback: Callback | None = None,
    seeds: int | None = None,
    **changes: Any,
) -> Summary:
    """Trains an agent. Other keywords are settings, and win over `settings`, which may be a TOML file.

    env: a Gymnasium id, `module:callable`, a function that makes an environment, or an instance. An instance runs in
        this process, is left open, and is evaluated only at the end unless there is an `eval_env`.
    env_kwargs: arguments for making `env`. They are stored with the run.
    eval_env, eval_env_kwargs: where evaluations are played. With `eval_env_kwargs` alone, that is `env`, made with
        these on top of `env_kwargs`.
    init_from: a run, a policy file or a policy, whose weights the run starts from, with a fresh replay.
    callback: is given a `Progress` at each evaluation, and about once a second between them. If it returns False, the
        run saves everything and ends. If it raises, the run does the same, and then raises that again.
    seeds: how many seeds to train side by side, counting on from `seed`. The summary is then of them all.
    """
    from distrib.envs.environment import find
    from distrib.playing import policy_in
    from distrib.run import session, side_by_side

    given.check_keywords(changes, train)
    resolved = given.settings(settings, changes, Settings)
    given.check_callback(callback)
    given.check_arguments(env_kwargs, eval_env_kwargs)
    policy = None if init_from is None else policy_in(_source(init_from))
    session.prepare_for(env, resolved)
    environment = find(env, arguments=env_kwargs)
    if eval_env is None and eval_env_kwargs:
        eval_env, eval_env_kwargs = env, {**(env_kwargs or {}), **eval_env_kwargs}
    if eval_env is not None and not (eval_env is env and environment.lent_copies and not eval_env_kwargs):
        environment = environment.evaluated_on(find(eval_env, arguments=eval_env_kwargs))
    if seeds is not None:
        return side_by_side.start(environment, resolved, seeds, callback, policy)
    return session.start(environment, resolved, callback=callback, init_from=policy)


def resume(
    run: Run,
    *,
    env: Given | None = None,
    env_kwargs: Arguments = None,
    eval_env: Given | None = None,
    eval_env_kwargs: Arguments = None,
    callback: Callback | None = None,
    **changes: Any,
) -> Summary:
    """Continues a run, or each of several seeds, from its newest sound checkpoint.

    Other keywords change its settings; `steps` is the total. An environment is needed only if the run cannot make its
    own again, as with a lambda or an instance. Its arguments go on top of the stored ones.
    """
    from distrib.envs.environment import find
    from distrib.run import session, side_by_side
    from distrib.storage.folder import RunFolder

    given.check_keywords(changes, resume)
    given.check_callback(callback)
    given.check_arguments(env_kwargs, eval_env_kwargs)
    folder = RunFolder(given.run(run))
    seeds = folder.seeds()
    description = (seeds[0] if seeds else folder.first_run()).description()
    if description.recipe is not None:
        from distrib.market import study

        if callback or env_kwargs or eval_env is not None or eval_env_kwargs:
            raise DistribError("A market run takes no callback, and no other environment or arguments.")
        return study.resume(folder, changes)
    environment = description.origin.find(env, env_kwargs)
    if description.eval_origin or eval_env_kwargs:
        origin = description.eval_origin or description.origin
        if eval_env is None and callable(env) and origin.env == description.env and "<lambda>" not in origin.env:
            eval_env = env  # one function, with other arguments
        environment = environment.evaluated_on(origin.find(eval_env, eval_env_kwargs, "eval_env"))
    elif eval_env is not None and eval_env is not env:
        environment = environment.evaluated_on(find(eval_env))
    return (side_by_side if seeds else session).resume(folder, changes, environment, callback)


def evaluate(
    run_or_policy: Run | Policy,
    env: Given | None = None,
    episodes: int | None = None,
    *,
    env_kwargs: Arguments = None,
    seed: int = 0,
    final: bool = False,
    max_steps: int | None = None,
    video: File | None = None,
) -> Evaluation:
    """Plays a run's best policy, the policy in a file, or a policy, greedily.

    env, env_kwargs: by default those of the run's own evaluations.
    episodes: by default 100, or as many as two minutes allow.
    final: plays the run's final policy, and not its best.
    max_steps: a cap on an episode's steps.
    video: a .gif or .mp4 file, to which an episode with this seed is written.
    """
    from distrib.playing import evaluated

    given.check_arguments(env_kwargs)
    if seed is None:
        raise DistribError("'seed' must be a whole number. Give another one for other episodes.")
    video = None if video is None else given.file_to_write(video, "video")
    evaluation, notices = evaluated(_source(run_or_policy), env, episodes, env_kwargs, seed, final, max_steps, video)
    for notice in notices:
        warnings.warn(notice, stacklevel=2)
    return evaluation


def history(run: Run) -> History:
    """The training episodes, the evaluations and the metrics of a run, which may still be going."""
    from distrib.reporting import read_history

    return read_history(given.run(run))


def export(run_or_policy: Run | Policy, path: File, *, final: bool = False) -> Path:
    """Writes a run's best or `final` policy, or a policy, as an ONNX model that takes raw observations."""
    from distrib.model.export import export_onnx
    from distrib.playing import policy_in

    policy = policy_in(_source(run_or_policy), final)
    with writing(file := given.file_to_write(path, "path")):
        file.parent.mkdir(parents=True, exist_ok=True)
    return export_onnx(policy, file)


def report(*runs: Run, out: File | None = None, env: Given | None = None, tensorboard: bool = False) -> Path:
    """Writes one HTML page: on how a run went, or on how several runs or seeds compare.

    out: by default report.html in the run's folder, or comparison.html beside the first of several.
    env: where to film the agent, if the run cannot make its own environment again. Of several, the best is filmed.
    tensorboard: also writes each run's TensorBoard logs, to its folder `tensorboard`.
    """
    from distrib.reporting import report_on

    page = None if out is None else given.file_to_write(out, "out")
    return report_on([given.run(run) for run in runs], page, env, tensorboard)


def retune(run: Run, /, **changes: Any) -> None:
    """Changes a bound or a target, or freezes or frees a knob, in a run that another thread or process is training."""
    from distrib.monitoring.display import Display, Reminder
    from distrib.storage import requests
    from distrib.storage.folder import RunFolder

    if is_in_a_callback.get():
        raise DistribError("A run waits for its callback, so it cannot answer `retune` from there. Use a thread.")
    requests.ask(RunFolder(given.run(run)), changes, Reminder(Display(0, quiet=False), "the run to answer").tick)


def doctor() -> list[Check]:
    """Tries training on this machine. Each check has a `name`, a `detail`, and a `verdict`: ok, note or FAIL."""
    from distrib.checks import checks

    return list(checks())


def _source(run_or_policy: Run | Policy) -> Path | Policy:
    return run_or_policy if isinstance(run_or_policy, Policy) else given.run(run_or_policy)
