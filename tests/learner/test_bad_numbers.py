import numpy as np
import pytest

from distrib.replay.pages import NO_ERROR, Behaviour
from tests.builders import filled, make_shapes, make_state, random_pages
from tests.learner.peek import tree_levels

SHAPES = make_shapes(batch=64)


def two_pages():
    pages = random_pages(SHAPES.page_format, 2)
    pages["valid"], pages["terminated"], pages["by_policy"] = True, False, True
    return pages


def assert_all_finite(backend):
    state = backend.state()
    for array in (
        state.weights,
        state.target,
        state.first_moment,
        state.second_moment,
        state.isv,
        *tree_levels(backend),
    ):
        assert np.isfinite(array).all()


@pytest.mark.parametrize("bad", [np.nan, np.inf])
@pytest.mark.parametrize(
    ("field", "lost_rows"), [("rewards", [5]), ("log_probs", [5]), ("observations", [4, 5]), ("errors", [])]
)
def test_one_bad_number_is_counted_and_skipped(make_backend, field, lost_rows, bad):
    pages, start = two_pages(), make_state(SHAPES)
    pages[field][0, 5] = bad
    backend = make_backend(SHAPES, start)
    filled(backend, SHAPES, pages)
    backend.update(4, Behaviour())
    counters = backend.state().counters
    assert (counters.skipped_new_rows, counters.skipped_drawn_rows, counters.skipped_updates) == (
        max(len(lost_rows), 1),
        0,
        0,
    )
    assert np.flatnonzero(backend.errors(0, 2).result() == NO_ERROR).tolist() == lost_rows
    assert (backend.state().weights != start.weights).any()
    assert_all_finite(backend)


def test_a_row_that_overflows_inside_the_network_is_left_out(make_backend):
    pages, start = two_pages(), make_state(SHAPES)
    pages["observations"][0, 5] = 3e38
    SHAPES.network.parameters(start.weights).torso[0].weight[:, 0] = 2
    backend = make_backend(SHAPES, start)
    filled(backend, SHAPES, pages)
    backend.update(4, Behaviour())
    counters = backend.state().counters
    assert counters.skipped_drawn_rows > 0
    assert counters.skipped_updates == 0
    assert_all_finite(backend)


def test_a_gradient_that_is_not_finite_skips_the_step(make_backend):
    start = make_state(SHAPES, q_distill_lambda=np.nan, q_distill_lambda_frozen=1)
    backend = make_backend(SHAPES, start)
    filled(backend, SHAPES, two_pages())
    backend.update(3, Behaviour())
    state = backend.state()
    assert (state.counters.skipped_updates, state.counters.skipped_in_a_row) == (3, 3)
    np.testing.assert_array_equal(state.weights, start.weights)

    state.isv[:] = np.nan_to_num(state.isv)
    backend.restore(state)
    backend.update(1, Behaviour())
    assert (backend.state().counters.skipped_updates, backend.state().counters.skipped_in_a_row) == (3, 0)


def test_an_empty_pool_teaches_nothing(make_backend):
    start = make_state(SHAPES, weight_decay=0)
    backend = make_backend(SHAPES, start)
    backend.update(2, Behaviour())
    np.testing.assert_allclose(backend.state().weights, start.weights, atol=1e-9)
    assert_all_finite(backend)
