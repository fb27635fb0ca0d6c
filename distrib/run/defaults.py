"""What a new run takes from the kind of its spaces, and the spaces that its settings ask for."""

from dataclasses import replace
from typing import Any

from distrib import isv
from distrib.envs.controls import with_bins
from distrib.envs.environment import Environment
from distrib.errors import DistribError
from distrib.model.memory import memory_for
from distrib.settings import Settings

_LONG_RUN = 8_000_000  # steps, from which batches of 512 make as many updates as those of 128 do in 500,000
_FOR_A_BOX: dict[str, Any] = {
    "hidden": (256, 256),
    "batch": 256,
    "replay_ratio": 32,
    "reward_scale_headroom": 1.25,
    "n_step_share": 0.02,
    "per_alpha_max": 0.35,
}


def spaces_as_set(environment: Environment, settings: Settings) -> Environment:
    """The environment with the grid of actions and the memory that the settings ask for."""
    spaces = environment.spaces
    if settings.action_bins:
        if not spaces.action_space.ordered.any():
            raise DistribError(f"'action_bins' is for a Box of actions, and {environment.name} has none.")
        spaces = spaces.with_actions(with_bins(spaces.action_space, settings.action_bins))
    if settings.memory:
        if environment.bounds_seen is None:
            raise DistribError("A market takes no 'memory': its observations hold their own history.")
        spaces = replace(spaces, memory=memory_for(spaces, *environment.bounds_seen))
    return environment if spaces is environment.spaces else environment.encoded_as(spaces)


def with_defaults(settings: Settings, environment: Environment) -> Settings:
    """Fills in the settings that the user has not given, and whose defaults depend on the spaces.

    It is for a new run alone. One that an earlier release began must go on with the values that it has learned by.
    """
    spaces, actions = environment.spaces, environment.spaces.action_space
    given = {name for name in settings.model_fields_set if getattr(settings, name) is not None}
    defaults: dict[str, Any] = {"n_step": "auto"}
    if spaces.image:
        # A partial view needs long returns. They favour whatever the old rows did next, so other tasks do without.
        defaults["n_step_sparse"] = 8
    if spaces.memory and not spaces.image:
        # Traces are many inputs, of which few matter: finding those takes more updates, and targets with less noise.
        defaults |= {"n_step": 1, "replay_ratio": 2 * settings.replay_ratio}
    if spaces.image and spaces.image.is_picture:
        # A picture takes so long to draw that a GPU has time to spare, however long the run.
        defaults["replay_ratio"] = 16
        # Games pay rare, large bonuses. Those would leave the usual rewards a sliver of one atom, and their errors'
        # heavy tail would raise α until little else is drawn.
        defaults |= {"reward_scale_headroom": 1.25, "per_alpha_max": 0.5}
    if actions.is_discrete and not spaces.trading:
        defaults["settling"] = 0.8
    if actions.is_discrete and settings.steps >= _LONG_RUN and "replay_ratio" not in given:
        defaults["batch"] = 512
    if actions.is_discrete and spaces.image:
        defaults["gap_widening"] = 0.85
    if not actions.is_discrete:
        defaults |= {"policy_share": 0.0, **(_FOR_A_BOX if actions.ordered.any() else {})}
    if (dimensions := len(actions.dimensions)) > 1:
        # Each of D dimensions makes about 1/D of an action's gap, and their errors add up: widen each D times as much.
        defaults["gap_widening"] = round(1 - (1 - isv.BY_NAME["gap_widening"].default) / dimensions, 4)
    if given & {"per_alpha_min", "per_alpha_start"}:  # either may lie above these bounds
        defaults.pop("per_alpha_max", None)
    if spaces.image:
        defaults.pop("hidden", None)
    return settings.model_copy(update={name: value for name, value in defaults.items() if name not in given})


def check_policy_head(settings: Settings, environment: Environment) -> None:
    if not environment.spaces.action_space.is_discrete and (settings.eval_head != "q" or settings.policy_share):
        raise DistribError("Only a Discrete action space has a policy head, for 'eval_head' or 'policy_share' to use.")
