"""Starting a new run from a trained policy, with a fresh replay and a fresh optimiser."""

from dataclasses import replace

from distrib import isv
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.learner.backend import State
from distrib.model.policy import Policy
from distrib.replay.pages import PageFormat
from distrib.settings import Settings
from distrib.storage import checkpoints
from distrib.storage.checkpoints import TrainingState
from distrib.storage.folder import RunFolder
from distrib.storage.running_totals import RunningTotals

# Knobs and signals carry over, since the weights mean nothing without their reward scale, support and discount.
# Bounds and targets are settings, and so are the new run's own.
_CARRIED = [slot.index for slot in isv.SLOTS if slot.role in ("knob", "signal") or slot.name == "reward_scale_goal"]


def suited_to(policy: Policy, environment: Environment, settings: Settings) -> tuple[Environment, Settings]:
    """The environment with the policy's encoding, and the settings with its network."""
    own = environment.spaces
    spaces = replace(policy._spaces, masked=own.masked, mask_path=own.mask_path)
    if not environment.fits(spaces):
        raise DistribError(
            f"The policy to start from was trained on other spaces than {environment.name} has: "
            f"{spaces.outline} against {own.outline}."
        )
    sizes: dict[str, object] = {
        "hidden": policy._network.hidden,
        "atoms": policy._network.atoms,
        "memory": bool(spaces.memory),
    }
    if bins := [count for control in spaces.controls if control.ordered for count in control.counts]:
        sizes["action_bins"] = max(*bins, 2)
    for name, size in sizes.items():
        if getattr(settings, name) not in (size, Settings.model_fields[name].default):
            raise DistribError(f"The policy to start from has {name}={size}, and a warm start cannot change that.")
    return environment.encoded_as(spaces), settings.model_copy(update=sizes)


def write_first_checkpoint(policy: Policy, folder: RunFolder, page_format: PageFormat) -> None:
    """As a checkpoint, the policy is also what a lost learner or an early resume goes back to."""
    snapshot, values = policy._snapshot, isv.defaults()
    values[_CARRIED] = snapshot.isv[_CARRIED]
    start = TrainingState(State.initial(snapshot.weights.copy(), values, snapshot.scales), 0, RunningTotals(), range(0))
    checkpoints.commit(checkpoints.write(folder.checkpoints, start, policy._network, page_format, None))
