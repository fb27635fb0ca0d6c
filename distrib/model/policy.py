"""A trained policy, and its file."""

import hashlib
import json
import os
import warnings
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import ArrayLike, NDArray

from distrib import isv
from distrib.errors import DistribError
from distrib.files import FORMAT, versioned, write_atomically
from distrib.model.acting import Actions, Head, greedy, legal_under
from distrib.model.argmax import Mask, support
from distrib.model.convolution import Convolutions
from distrib.model.gates import allowed_actions
from distrib.model.network import Network, Outputs
from distrib.model.scales import Scales
from distrib.model.snapshot import Snapshot
from distrib.model.spaces import Image, Part, Spaces

BEST_FILE, FINAL_FILE = "policy.safetensors", "final-policy.safetensors"


class Policy:
    """Maps an observation, as the environment gives it, to the greedy action."""

    def __init__(self, spaces: Spaces, network: Network, snapshot: Snapshot, head: Head) -> None:
        self._spaces = spaces
        self._network = network
        self._snapshot = snapshot
        self._head = head

    def act(self, observation: Any, action_mask: ArrayLike | None = None) -> int:
        """The action to pass to `env.step`.

        Give `info["action_mask"]` or `env.action_masks()` if the environment has one. A mask that is part of the
        observation is found there.
        """
        spaces = self._spaces
        with np.errstate(all="ignore"):
            inputs = spaces.encode_one(observation)
        if problem := spaces.not_finite_in(observation):
            raise DistribError(f"{problem}, so there is no action for it.")
        masks = [spaces.masks_in(observation, ()), None if action_mask is None else np.asarray(action_mask)[None]]
        if spaces.masked and all(mask is None for mask in masks):
            warnings.warn(
                "This policy was trained with action masks, and was given none, so its action may be illegal. "
                "Call act(observation, action_mask).",
                stacklevel=2,
            )
        return int(self._act_encoded(inputs, legal_under(masks, 1, spaces.actions))[0])

    __call__ = act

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
