"""A trained policy, and its file."""

import hashlib
import json
import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from distrib import isv
from distrib.errors import DistribError
from distrib.files import FORMAT, versioned, write_atomically
from distrib.isv import at
from distrib.model.acting import Head, greedy
from distrib.model.actions import Columns, Control, one_of
from distrib.model.argmax import Mask, expected_values, softmax, support
from distrib.model.convolution import Convolutions
from distrib.model.gaps import gap_penalties, gaps_to_best
from distrib.model.gates import allowed_actions
from distrib.model.memory import traces_of
from distrib.model.network import Network, Outputs
from distrib.model.scales import Numbers, Scales
from distrib.model.snapshot import Snapshot
from distrib.model.spaces import Image, Memory, Part, Spaces

BEST_FILE, FINAL_FILE = "policy.safetensors", "final-policy.safetensors"


class Distribution(NamedTuple):
    """For each action, the probabilities of the discounted returns that may follow it."""

    returns: NDArray[np.float32]  # [atoms], in the environment's reward units
    probabilities: NDArray[np.float32]  # [actions, atoms]


class Policy:
    """Maps an observation, as the environment gives it, to the greedy action.

    Wherever a method takes a mask, give `info["action_mask"]` or `env.action_masks()` if the environment has one.
    A mask that is part of the observation is found there.
    """

    def __init__(self, spaces: Spaces, network: Network, snapshot: Snapshot, head: Head) -> None:
        self._spaces = spaces
        self._network = network
        self._snapshot = snapshot
        self._head = head
        self._traces = traces_of(spaces)
        self._state: Numbers | None = None  # of the traces, a row for each environment

    def act(self, observation: Any, action_mask: Any = None) -> Any:
        """The action to pass to `env.step`: an int for a Discrete space, and otherwise in the space's own form.

        With memory, it remembers the observation, and takes it that this action is the one that is played.
        """
        action = one_of(self._act(observation, action_mask, ()), 0)
        return int(action) if self._spaces.action_space.is_discrete else action

    __call__ = act

    def act_batch(self, observations: Any, action_masks: Any = None) -> Any:
        """Actions as a vector environment takes them, for a batch as it gives them, or for a list of observations.

        With memory, each row is one environment, from one call to the next.
        """
        observations, rows = self._spaces.as_batch(observations)
        if not rows:
            return self._spaces.action_space.decoded(np.zeros((0, *self._network.choices.shape), np.intp))
        return self._act(observations, action_masks, (rows,))

    def values(self, observation: Any, action_mask: Any = None) -> NDArray[np.float32]:
        """The expected discounted return after each action, in the environment's reward units.

        With several dimensions there is a value for each choice of each, one dimension after another: the return if
        the policy chooses in the others. Nothing is learned of an illegal action, so its value means nothing.
        With memory, ask before `act`: this remembers nothing.
        """
        returns, mass = self._beliefs_at(observation, action_mask)
        return np.einsum("ai,ai->a", returns[0], mass[0])

    def distribution(self, observation: Any, action_mask: Any = None) -> Distribution:
        """The distributions whose means are `values`: they show an action's risk as well as its worth."""
        returns, mass = self._beliefs_at(observation, action_mask)
        grid = support(self._snapshot.isv, self._network.atoms) / self._snapshot.isv[at.reward_scale]
        nearness = 1 - np.abs(returns[0, :, :, None].clip(grid[0], grid[-1]) - grid) / (grid[1] - grid[0])
        return Distribution(grid, np.einsum("ai,aij->aj", mass[0], nearness.clip(0, 1)))

    def reset(self, rows: ArrayLike | None = None) -> None:
        """Forgets the past. Call it when an episode begins; it does nothing to a policy with no memory.

        With `act_batch`, `rows` says whose next observations begin an episode, as booleans or as indices.
        """
        if rows is None:
            self._state = None
        elif self._state is not None and np.size(rows):
            try:
                self._state[np.asarray(rows)] = 0
            except IndexError:
                raise DistribError(f"{rows} does not pick from the {len(self._state)} rows of the batch.") from None

    def _act(self, observations: Any, masks: Any, batch_shape: tuple[int, ...]) -> Any:
        inputs, legal, state = self._read(observations, masks, batch_shape)
        columns = self._choose(inputs, legal)
        if self._traces and state is not None:
            self._traces.note_actions(state, columns)
            self._state = state
        return self._spaces.action_space.decoded(columns)

    def _beliefs_at(self, observation: Any, mask: Any) -> tuple[NDArray[np.float32], NDArray[Any]]:
        inputs, legal, _ = self._read(observation, mask, ())
        return self._beliefs(inputs, legal)

    def _read(
        self, observations: Any, masks: Any, batch_shape: tuple[int, ...]
    ) -> tuple[NDArray[Any], Mask, Numbers | None]:
        """Checks what a user has given. Returns the network's inputs, the legal columns, and the traces' next state."""
        spaces = self._spaces
        with np.errstate(all="ignore"):
            inputs = spaces.encode(observations, batch_shape)
        rows = len(inputs)
        if problem := spaces.not_finite_in(observations, batch_shape):
            raise DistribError(f"{problem}, so there is no action for it.")
        if masks is not None:
            masks = spaces.action_space.flat_mask(masks, batch_shape)
            masks = masks if batch_shape else masks[None]
            if masks.shape[:1] != (rows,):
                raise DistribError(f"There are {rows} observations, and masks of shape {masks.shape}.")
        given = [spaces.masks_in(observations, batch_shape), masks]
        if spaces.masked and all(mask is None for mask in given):
            warnings.warn(
                "This policy was trained with action masks, and was given none, so it may count on an illegal action. "
                "Give the mask after the observation, as in act(observation, action_mask).",
                stacklevel=4,
            )
        state = None
        if self._traces:
            if self._state is not None and len(self._state) != rows:
                raise DistribError(
                    f"This policy remembers {len(self._state)} environments, and was given {rows}. Call reset() first."
                )
            inputs, state = self._traces.observe(
                self._traces.blank(rows) if self._state is None else self._state, inputs
            )
        return inputs, spaces.action_space.legal(given, rows), state

    @np.errstate(all="ignore")
    def _beliefs(self, inputs: NDArray[Any], legal: Mask) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Returns in reward units, and their probabilities, both [rows, choices, atoms].

        Each column's atoms are moved up by what gap widening has taken off them. In a joint head, a choice has those
        of the best legal combination that it is in.
        """
        isv, head, space = self._snapshot.isv, self._network.choices, self._spaces.action_space
        atom_values, mass = support(isv, self._network.atoms), softmax(self._outputs(inputs).value_logits)
        values = expected_values(mass, atom_values)
        penalties = head.merge(gap_penalties(gaps_to_best(head.split(values), head.split(legal)), isv))
        returns = (atom_values + penalties[..., None]) / isv[at.reward_scale]
        if not space.joint:
            return returns, mass
        ranks = values - 2 * (atom_values[-1] - atom_values[0]) * ~legal
        best = np.where(space.members, ranks[:, None], -np.inf).argmax(axis=2)
        return returns[np.arange(len(best))[:, None], best], mass[np.arange(len(best))[:, None], best]

    @np.errstate(all="ignore")
    def _choose(self, inputs: NDArray[Any], legal: Mask) -> Columns:
        outputs = self._outputs(inputs)
        isv = self._snapshot.isv
        if self._spaces.trading:
            legal = allowed_actions(outputs, inputs, legal, isv)
        return greedy(outputs, support(isv, self._network.atoms), legal, self._head, self._network.choices)

    def _act_encoded(self, inputs: NDArray[Any], legal: Mask) -> Any:
        return self._spaces.action_space.decoded(self._choose(inputs, legal))

    def _outputs(self, inputs: NDArray[Any]) -> Outputs:
        parameters = self._network.parameters(self._snapshot.weights)
        return self._network.forward(parameters, self._snapshot.scales.apply(inputs))

    def _with_head(self, head: Head) -> "Policy":
        return Policy(self._spaces, self._network, self._snapshot, head)


def save_policy(policy: Policy, path: Path) -> None:
    description = {
        "format": FORMAT,
        "spaces": asdict(policy._spaces),
        "network": asdict(policy._network),
        "head": policy._head,
        "isv": isv.named(policy._snapshot.isv),
    }
    tensors = policy._network.tensors(policy._snapshot.weights) | policy._snapshot.scales.tensors()
    text = json.dumps(description)
    write_atomically(path, safetensors.numpy.save(tensors, {"distrib": text, "sha256": _checksum(text, tensors)}))


def load_policy(path: str | os.PathLike[str]) -> Policy:
    """The best policy of a run folder, or the policy in a file."""
    path = Path(path)
    file = path / BEST_FILE if path.is_dir() else path
    if not file.is_file():
        if inner := min(path.glob(f"*/{BEST_FILE}"), default=None):
            raise DistribError(f"{path} is a folder of runs. Give one of them, such as {inner.parent}.")
        raise DistribError(f"{path} holds no policy yet." if path.is_dir() else f"{path} does not exist.")
    try:
        with safetensors.safe_open(file, "numpy") as opened:
            metadata = opened.metadata() or {}
            stored = json.loads(metadata.get("distrib", "null"))
            description = versioned(stored, file)
            tensors = {name: opened.get_tensor(name) for name in opened.keys()}  # noqa: SIM118 (it is no dict)
        has_sum = stored["format"] > 1 or "sha256" in metadata
        if has_sum and metadata.get("sha256") != _checksum(metadata["distrib"], tensors):
            raise DistribError(f"{file} is corrupt: its checksum does not match.")
        network = network_from(description["network"])
        weights = np.concatenate(
            [tensors[name].reshape(shape).ravel() for name, shape in network.shapes.items()], dtype=np.float32
        )
        if not np.isfinite(weights).all():
            raise DistribError(f"{file} is corrupt: some of its weights are not finite.")
        snapshot = Snapshot(weights, isv.from_named(description["isv"]), Scales.from_tensors(tensors, network.planes))
        return Policy(spaces_from(description["spaces"]), network, snapshot, description["head"])
    except (safetensors.SafetensorError, OSError, ValueError, LookupError, TypeError) as error:
        raise DistribError(f"{file} is not a readable policy: {error}") from None


def _checksum(description: str, tensors: dict[str, NDArray[Any]]) -> str:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode())
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def network_from(description: dict[str, Any]) -> Network:
    fields = _with_tuples(description)
    if convolutions := fields.pop("convolutions"):
        convolutions = Convolutions(**convolutions)
    return Network(**fields, convolutions=convolutions)


def spaces_from(description: dict[str, Any]) -> Spaces:
    fields = _with_tuples(description)
    parts = tuple(Part(**part) for part in fields.pop("parts"))
    controls = tuple(Control(**control) for control in fields.pop("controls", ()))
    image, memory = fields.pop("image"), fields.pop("memory", None)
    return Spaces(
        parts, **fields, image=image and Image(**image), controls=controls, memory=memory and Memory(**memory)
    )


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(inner) for name, inner in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
