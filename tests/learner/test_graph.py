"""The edges of the update's graph, as the emulator records them. It runs nothing side by side, so it cannot race."""

import pytest

from distrib.learner.cuda.update import GRAPH_SIZES, CudaBackend
from tests.builders import IMAGES, make_shapes, make_state
from tests.emulator import device as emulator

pytestmark = pytest.mark.skipif(not emulator.is_available(), reason="emulating the kernels needs g++ on x86-64 Linux")

USES = {  # kernel: (the buffers that it reads, those that it writes)
    "sample": ("tree isv updates", "batch inputs groups"),
    "stage_images": ("batch", "images"),
    "convolve": ("weights inputs", "images inputs"),
    "first_layer": ("weights inputs", "saved sums"),
    "forward": ("weights batch inputs sums isv", "saved logits"),
    "loss": ("batch logits isv updates", "saved errors totals step"),
    "backward": ("weights", "saved"),
    "spread_deltas": ("weights saved", "images"),
    "convolution_gradients": ("images", "parts"),
    "gradients": ("saved parts", "gradient"),
    "adam": ("gradient step", "weights"),
    "raise_leaves": ("groups errors step", "tree"),
    "sum_level": ("groups", "tree"),
    "control": ("totals", "isv updates"),
}


def graph_of_four_updates(**size):
    device, shapes = emulator.EmulatedDevice(), make_shapes(**size)
    CudaBackend(shapes, make_state(shapes), 0, device)
    return device.graphs[GRAPH_SIZES.index(4)]


@pytest.mark.parametrize("size", [{"pool_pages": 5000}, IMAGES["grid_and_numbers"]], ids=["numbers", "image"])
def test_a_launch_follows_every_earlier_one_that_it_could_race_with(size):
    launches = graph_of_four_updates(**size)
    names = [kernel for kernel, _ in launches]
    images = [f"images{names[: place + 1].count('stage_images') % 2}" for place in range(len(names))]  # two take turns
    uses = [
        [set(buffers.replace("images", own).split()) for buffers in USES[kernel]]
        for kernel, own in zip(names, images, strict=True)
    ]
    for later, (reads, writes) in enumerate(uses):
        for earlier, (earlier_reads, earlier_writes) in enumerate(uses[:later]):
            if writes & (earlier_reads | earlier_writes) or reads & earlier_writes:
                assert earlier in launches[later][1], f"{launches[later][0]} can overtake {launches[earlier][0]}"


def test_the_controllers_the_tree_and_the_next_batch_run_beside_the_backward_pass():
    launches = graph_of_four_updates()
    names = [kernel for kernel, _ in launches]
    beside = {names.index("control"), names.index("raise_leaves"), names.index("sample", 1)}
    assert not beside & launches[names.index("adam")][1]
    assert all(names.index("backward") not in launches[launch][1] for launch in beside)
