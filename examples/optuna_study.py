"""An Optuna study that runs two trials at a time, and prunes the weak ones through the callback.

python examples/optuna_study.py
"""

import optuna

import distrib

EVAL_EVERY = 4000


def objective(trial: optuna.Trial) -> float:
    def prune_if_weak(progress: distrib.Progress) -> None:
        trial.set_user_attr("run", str(progress.run))
        if progress.evaluation:
            # Evaluations come a little after each multiple of eval_every, and a pruner compares equal steps.
            trial.report(progress.evaluation.mean_return, progress.steps // EVAL_EVERY)
            if trial.should_prune():
                raise optuna.TrialPruned  # the run saves itself, and then raises this again

    summary = distrib.train(
        "CartPole-v1",
        steps=3 * EVAL_EVERY,
        eval_every=EVAL_EVERY,
        actors=1,  # Optuna's jobs are threads, so the work goes to processes, on one Ray that the trials share
        quiet=True,
        callback=prune_if_weak,
        n_step=trial.suggest_int("n_step", 1, 5),
        learning_rate=trial.suggest_float("learning_rate", 1e-6, 3e-3, log=True),
    )
    return summary.eval_return


if __name__ == "__main__":
    study = optuna.create_study(direction="maximize", pruner=optuna.pruners.MedianPruner(n_startup_trials=1))
    for n_step, learning_rate in ((3, 1e-3), (5, 1e-3), (3, 1e-6)):  # guesses to try before the sampler's own
        study.enqueue_trial({"n_step": n_step, "learning_rate": learning_rate})
    study.optimize(objective, n_trials=5, n_jobs=2)
    for trial in study.trials:
        print(f"Trial {trial.number}: {trial.state.name.lower()} with a return of {trial.value:.0f}, {trial.params}")
    print("Comparison:", distrib.report(*(trial.user_attrs["run"] for trial in study.trials)))
