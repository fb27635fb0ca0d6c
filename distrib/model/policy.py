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
from distrib.model.acting import Actions, Head, greedy, legal_under
from distrib.model.argmax import Mask, expected_values, softmax, support
from distrib.model.convolution import Convolutions
from distrib.model.gaps import gap_penalties
from distrib.model.gates import allowed_actions
from distrib.model.network import Network, Outputs
from distrib.model.scales import Scales
from distrib.model.snapshot import Snapshot
from distrib.model.spaces import Image, Part, Spaces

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

    def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        """The action to pass to `env.step`."""
        return int(self._act_encoded(*self._read(observation, action_mask, ()))[0])

    __call__ = act

    def act_batch(self, observations: Any, action_masks: ArrayLike | None = None) -> NDArray[Any]:
        """An action for each of a list of observations, or of a batch as a vector environment gives it."""
        observations, rows = self._spaces.as_batch(observations)
        if not rows:
            return np.zeros(0, np.intp)
        return self._act_encoded(*self._read(observations, action_masks, (rows,)))

    def values(self, observation: Any, action_mask: ArrayLike | None = None) -> NDArray[np.float32]:
        """The expected discounted return after each action, [actions], in the environment's reward units.

        Nothing is learned of an illegal action, so its value means nothing.
        """
        returns, mass = self._beliefs(*self._read(observation, action_mask, ()))
        return np.einsum("ai,ai->a", returns[0], mass[0])

    def distribution(self, observation: Any, action_mask: ArrayLike | None = None) -> Distribution:
        """The distributions whose means are `values`: they show an action's risk as well as its worth."""
        returns, mass = self._beliefs(*self._read(observation, action_mask, ()))
        grid = support(self._snapshot.isv, self._network.atoms) / self._snapshot.isv[at.reward_scale]
        nearness = 1 - np.abs(returns[0, :, :, None].clip(grid[0], grid[-1]) - grid) / (grid[1] - grid[0])
        return Distribution(grid, np.einsum("ai,aij->aj", mass[0], nearness.clip(0, 1)))

    def reset(self) -> None:
        """Call this when an episode begins. A policy with no memory has nothing to forget."""

    def _read(
        self, observations: Any, masks: ArrayLike | None, batch_shape: tuple[int, ...]
    ) -> tuple[NDArray[Any], Mask]:
        """Checks what a user has given, and returns the network's inputs and the legal actions."""
        spaces = self._spaces
        with np.errstate(all="ignore"):
            inputs = spaces.encode(observations, batch_shape)
        if problem := spaces.not_finite_in(observations, batch_shape):
            raise DistribError(f"{problem}, so there is no action for it.")
        if masks is not None:
            masks = np.asarray(masks) if batch_shape else np.asarray(masks)[None]
            if masks.shape[:1] != (len(inputs),):
                raise DistribError(f"There are {len(inputs)} observations, and masks of shape {masks.shape}.")
        given = [spaces.masks_in(observations, batch_shape), masks]
        if spaces.masked and all(mask is None for mask in given):
            warnings.warn(
                "This policy was trained with action masks, and was given none, so its action may be illegal. "
                "Call act(observation, action_mask).",
                stacklevel=3,
            )
        return inputs, legal_under(given, len(inputs), spaces.actions)

    @np.errstate(all="ignore")
    def _beliefs(self, inputs: NDArray[Any], legal: Mask) -> tuple[NDArray[np.float32], NDArray[Any]]:
        """Returns in reward units, and their probabilities, both [rows, actions, atoms].

        Each action's atoms are moved up by what gap widening has taken off them.
        """
        isv = self._snapshot.isv
        atom_values, mass = support(isv, self._network.atoms), softmax(self._outputs(inputs).value_logits)
        penalties = gap_penalties(expected_values(mass, atom_values), legal, isv)
        return (atom_values + penalties[..., None]) / isv[at.reward_scale], mass

    @np.errstate(all="ignore")
    def _act_encoded(self, inputs: NDArray[Any], legal: Mask) -> Actions:
        outputs = self._outputs(inputs)
        isv = self._snapshot.isv
        if self._spaces.trading:
            legal = allowed_actions(outputs, inputs, legal, isv)
        return greedy(outputs, support(isv, self._network.atoms), legal, self._head) + self._spaces.first_action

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
    image = fields.pop("image")
    return Spaces(parts, **fields, image=image and Image(**image))


def _with_tuples(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _with_tuples(inner) for name, inner in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
