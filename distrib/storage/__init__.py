"""The run folder: its settings, logs, checkpoints and summary."""
