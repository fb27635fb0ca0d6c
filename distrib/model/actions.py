"""An environment's action space as dimensions of choices: from the head's columns to actions, and from masks back."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from distrib.errors import DistribError
from distrib.model.choices import Choices

Columns = NDArray[np.intp]  # actions [rows, *Choices.shape], as columns of the head
Path = tuple[str | int, ...]

MASK_FORM = "A mask has one entry for each action: 1 or True if it is legal, and 0 or False if not."
_MASK_FORM_OF_SEVERAL = (
    "A mask has one entry for each choice of each dimension, 1 if it is legal and 0 if not: in one flat array, or in "
    "a tuple with an array for each dimension. A dimension of a MultiBinary has two choices, and a Box has no mask."
)


@dataclass(frozen=True)
class Control:
    """One leaf of a possibly nested action. Each of its elements is a dimension, with evenly spaced choices."""

    path: Path
    in_tuples: tuple[bool, ...]  # for each step of the path, whether it is into a Tuple and not a Dict
    shape: tuple[int, ...]
    dtype: str
    lows: tuple[float, ...]
    highs: tuple[float, ...]
    counts: tuple[int, ...]
    ordered: bool = False  # a Box: near choices have near effects, and there are no masks

    @property
    def name(self) -> str:
        return ".".join(["action", *map(str, self.path)])

    @property
    def levels(self) -> NDArray[Any]:
        """What the environment is given for each choice of each dimension."""
        levels = np.concatenate([np.linspace(*grid) for grid in zip(self.lows, self.highs, self.counts, strict=True)])
        return (levels if np.dtype(self.dtype).kind == "f" else levels.round()).astype(self.dtype)

    def with_bins(self, bins: int) -> "Control":
        """A Box on a grid of so many bins. Whole numbers that are at most twice as many each get a bin."""
        if not self.ordered:
            return self
        is_whole = np.dtype(self.dtype).kind != "f"
        spans = (high - low for low, high in zip(self.lows, self.highs, strict=True))
        return replace(
            self, counts=tuple(int(it) + 1 if not it or (is_whole and it < 2 * bins) else bins for it in spans)
        )


@dataclass(frozen=True)
class ActionSpace:
    controls: tuple[Control, ...]
    joint: bool = False  # whether the head has one dimension, with a column for each combination of choices

    @staticmethod
    def discrete(count: int, first: int) -> "ActionSpace":
        return ActionSpace((Control((), (), (), "int64", (first,), (first + count - 1,), (count,)),))

    @cached_property
    def is_discrete(self) -> bool:
        first = self.controls[0]
        return not (first.path or first.shape or first.ordered)

    @cached_property
    def dimensions(self) -> Choices:
        """The choices as the user counts them, in masks and in a policy's values."""
        return Choices(tuple(count for control in self.controls for count in control.counts))

    @cached_property
    def head(self) -> Choices:
        return Choices((math.prod(self.dimensions.counts),)) if self.joint else self.dimensions

    @cached_property
    def ordered(self) -> NDArray[np.bool_]:
        """For each of `dimensions`, whether it is a Box's."""
        return np.array([control.ordered for control in self.controls for _ in control.counts])

    @cached_property
    def combinations(self) -> NDArray[np.intp]:
        """[head's columns, dimensions]: the choices that each column of a joint head stands for."""
        return np.array(list(np.ndindex(self.dimensions.counts))) + self.dimensions.firsts

    @cached_property
    def members(self) -> NDArray[np.bool_]:
        """[choices, head's columns]: whether a column of a joint head has a choice."""
        return (self.combinations == np.arange(self.dimensions.size)[:, None, None]).any(axis=2)

    @cached_property
    def maskable(self) -> NDArray[np.intp]:
        """The choices that a mask has entries for."""
        return np.flatnonzero(~self.ordered[self.dimensions.dimension_of])

    @cached_property
    def slices(self) -> list[slice]:
        """For each control, its dimensions."""
        ends = np.cumsum([len(control.counts) for control in self.controls]).tolist()
        return [slice(end - len(control.counts), end) for control, end in zip(self.controls, ends, strict=True)]

    @cached_property
    def _levels(self) -> list[NDArray[Any]]:
        return [control.levels for control in self.controls]

    @cached_property
    def names(self) -> list[str]:
        """For each dimension, its name, such as action[2]."""
        return [it.name + str(list(index) or "") for it in self.controls for index in np.ndindex(it.shape)]

    @property
    def levels(self) -> NDArray[np.float64]:
        """For each choice of each dimension, the number that it stands for."""
        return np.concatenate(self._levels, dtype=np.float64)

    @property
    def outline(self) -> str:
        first = self.controls[0]
        if self.is_discrete:
            return f"{first.counts[0]} actions" + f" from {first.lows[0]:g}" * bool(first.lows[0])
        shown = [
            f"{it.name} of shape {it.shape} from {min(it.lows):g} to {max(it.highs):g}" for it in self.controls[:3]
        ]
        return ", ".join(shown + ["…"] * (len(self.controls) > 3))

    def decoded(self, columns: Columns) -> Any:
        """Actions as a vector environment takes them: nested like the space, with rows along each leaf's first axis."""
        if self.is_discrete:
            return columns + int(self.controls[0].lows[0])
        chosen = self.combinations[columns] if self.joint else columns.reshape(len(columns), len(self.dimensions))
        leaves = [
            levels[chosen[:, own] - self.dimensions.firsts[own.start]].reshape(len(columns), *control.shape)
            for control, levels, own in zip(self.controls, self._levels, self.slices, strict=True)
        ]
        return _nested(list(zip(self.controls, leaves, strict=True)), 0)

    def flat_mask(self, mask: Any, batch_shape: tuple[int, ...] = (), path: Path = ()) -> NDArray[Any]:
        """A mask in any of its forms -> [*batch_shape, entries]. With a batch, a list has a mask for each row."""
        if self.is_discrete:
            return np.asarray(mask)
        if batch_shape and (isinstance(mask, list) or getattr(mask, "dtype", None) == np.dtype(object)):
            return self.stacked_masks(mask)
        pieces = []
        if isinstance(mask, Mapping):
            for key, entries in self._entries_under(path).items():
                absent = mask.get(key) is None
                pieces.append(
                    np.ones((*batch_shape, entries)) if absent else self.flat_mask(mask[key], batch_shape, (*path, key))
                )
        elif isinstance(mask, tuple | list) or getattr(mask, "dtype", None) == np.dtype(object):
            pieces = [self.flat_mask(it, batch_shape, (*path, key)) for key, it in enumerate(mask) if it is not None]
        elif (given := np.asarray(mask)).shape[: len(batch_shape)] == batch_shape:
            return given.reshape(*batch_shape, -1)
        if not pieces:
            raise DistribError(f"action_mask does not fit the action space. {self.mask_form}")
        return np.concatenate(pieces, axis=-1)

    def stacked_masks(self, masks: Iterable[Any]) -> NDArray[Any]:
        """Masks of single environments -> [environments, entries]. One that is None allows everything."""
        entries = len(self.maskable)
        rows = [np.ones(entries, bool) if mask is None else self.flat_mask(mask).reshape(-1) for mask in masks]
        for row in rows:
            if len(row) != entries:
                raise DistribError(f"action_mask has {len(row)} entries, but {self.mask_size}. {self.mask_form}")
        return np.array(rows)

    def legal(self, masks: Iterable[ArrayLike | None], rows: int) -> NDArray[np.bool_]:
        """The head's columns that all of some flat masks allow, [rows, columns]. A mask that is None allows all.

        A dimension with no legal choice, as in many terminal states, allows them all.
        """
        given = [self._or_all(self._checked(mask)) for mask in masks if mask is not None]
        if not given:
            return np.ones((rows, self.head.size), bool)
        legal = self._or_all(np.logical_and.reduce(given)) if len(given) > 1 else given[0]
        return np.logical_and.reduce(legal[:, self.combinations], axis=2) if self.joint else legal

    @property
    def mask_form(self) -> str:
        return MASK_FORM if self.is_discrete else _MASK_FORM_OF_SEVERAL

    @property
    def mask_size(self) -> str:
        return f"there are {len(self.maskable)} {'actions' if self.is_discrete else 'choices in all'}"

    def _checked(self, mask: ArrayLike) -> NDArray[np.bool_]:
        """A flat mask as booleans [rows, all choices]."""
        given = np.asarray(mask)
        if given.shape[1:] != self.maskable.shape:
            raise DistribError(f"action_mask has shape {given.shape[1:]}, but {self.mask_size}. {self.mask_form}")
        if given.dtype.kind not in "bu":
            if given.dtype.kind not in "ifO":
                raise DistribError(f"action_mask holds {given.dtype.name} values. {self.mask_form}")
            given = given.astype(np.float64)
            if (odd := ~((given >= 0) & (given < np.inf))).any():  # such as 0 and -inf, which would be read backwards
                raise DistribError(f"action_mask holds {given[odd][0]:g}. {self.mask_form}")
        if len(self.maskable) == self.dimensions.size:
            return given.astype(bool)
        legal = np.ones((len(given), self.dimensions.size), bool)
        legal[:, self.maskable] = given
        return legal

    def _or_all(self, legal: NDArray[np.bool_]) -> NDArray[np.bool_]:
        has_any = np.logical_or.reduceat(legal, self.dimensions.firsts, axis=1)
        return legal if has_any.all() else legal | ~has_any[:, self.dimensions.dimension_of]

    def _entries_under(self, path: Path) -> dict[str | int, int]:
        """How many entries of a mask belong to each key of the Dict or the Tuple at `path`."""
        entries: dict[str | int, int] = {}
        for control in self.controls:
            if not control.ordered and control.path[: len(path)] == path and len(control.path) > len(path):
                key = control.path[len(path)]
                entries[key] = entries.get(key, 0) + sum(control.counts)
        return entries


def one_of(actions: Any, row: int) -> Any:
    """One environment's action, out of those that `ActionSpace.decoded` gives."""
    if isinstance(actions, np.ndarray):
        return actions[row] if actions.ndim == 1 else actions[row].copy()  # an environment may change it in place
    if isinstance(actions, tuple):
        return tuple(one_of(inner, row) for inner in actions)
    return {key: one_of(inner, row) for key, inner in actions.items()}


def _nested(leaves: list[tuple[Control, NDArray[Any]]], depth: int) -> Any:
    first, values = leaves[0]
    if len(first.path) == depth:
        return values
    keys = dict.fromkeys(control.path[depth] for control, _ in leaves)
    inner = {key: _nested([leaf for leaf in leaves if leaf[0].path[depth] == key], depth + 1) for key in keys}
    return tuple(inner.values()) if first.in_tuples[depth] else inner
