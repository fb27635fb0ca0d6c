"""Logging a run to MLflow through the callback. All stays in the folder runs/mlflow.

python examples/mlflow_logging.py
mlflow ui --backend-store-uri sqlite:///runs/mlflow/mlflow.db    # needs the whole `mlflow` package
"""

import os
from pathlib import Path

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"  # it is read as MLflow is imported

import mlflow

import distrib

STORE = Path("runs/mlflow").resolve()
WATCHED = ("episode_return", "mean_episode_length", "steps_per_second", "gamma")


def log(progress: distrib.Progress) -> None:
    metrics = {name: progress.metrics[name] for name in WATCHED if name in progress.metrics}
    if progress.evaluation:
        metrics["eval_return"] = progress.evaluation.mean_return
    mlflow.log_metrics(metrics, step=progress.steps)


if __name__ == "__main__":
    STORE.mkdir(parents=True, exist_ok=True)
    mlflow.set_tracking_uri(f"sqlite:///{STORE / 'mlflow.db'}")
    if mlflow.get_experiment_by_name("cartpole") is None:
        mlflow.create_experiment("cartpole", artifact_location=(STORE / "artifacts").as_uri())
    mlflow.set_experiment("cartpole")

    settings = distrib.Settings(steps=10_000, eval_every=2000, actors=0)
    with mlflow.start_run():
        mlflow.log_params(settings.model_dump(exclude_none=True))
        run = distrib.train("CartPole-v1", settings, callback=log)
        mlflow.log_artifact(distrib.export(run, run.run / "policy.onnx"))
        mlflow.log_artifact(distrib.report(run))
