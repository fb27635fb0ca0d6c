import pytest


def soak(*values):
    """A case that `make test-soak` runs. Its test must have another, which CI runs."""
    return pytest.param(*values, marks=pytest.mark.soak)
