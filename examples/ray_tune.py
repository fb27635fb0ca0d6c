"""A search with Ray Tune and its default resources. A trial has one CPU, so each run stays in its trial's process.

python examples/ray_tune.py
"""

from pathlib import Path
from typing import Any

from ray import tune

import distrib

RESULTS = Path("runs/tune").resolve()  # a trial has a working folder of its own


def trial(settings: dict[str, Any]) -> None:
    def report(progress: distrib.Progress) -> None:
        if progress.evaluation:
            tune.report({"steps": progress.steps, "return": progress.evaluation.mean_return})

    out = RESULTS / tune.get_context().get_trial_id()
    distrib.train("CartPole-v1", steps=10_000, eval_every=2500, out=out, quiet=True, callback=report, **settings)


if __name__ == "__main__":
    tuner = tune.Tuner(
        trial,
        param_space={"learning_rate": tune.grid_search([1e-6, 1e-3])},
        tune_config=tune.TuneConfig(metric="return", mode="max"),
        run_config=tune.RunConfig(storage_path=str(RESULTS), verbose=0),
    )
    best = tuner.fit().get_best_result()
    print(f"Best: {best.config}, with a return of {best.metrics['return']:.0f}")
