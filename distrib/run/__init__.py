"""Orchestration: the plan, the schedule, the driver, and when to evaluate and to save."""
