"""Every setting of a run, its default and its checks."""

import math
import os
import re
import tomllib
from collections.abc import Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, create_model, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from distrib import isv
from distrib.errors import DistribError, suggestion

PREFIX = "DISTRIB_"
LARGEST_FILE = 1 << 20  # bytes

_COUNT = re.compile(r"(\d{1,3}(?:,\d{3})+|[\d_]+(?:\.\d+)?(?:e\+?\d{1,2})?)\s*([km]?)")
_MULTIPLES = {"": 1, "k": 1_000, "m": 1_000_000}


def _count(value: Any) -> Any:
    """Reads a whole number, also as 100k, 1.5M, 1e5 or 100,000."""
    if isinstance(value, bool):
        raise ValueError("it should be a whole number")
    if isinstance(value, str) and (match := _COUNT.fullmatch(value.strip().lower())):
        if re.fullmatch(r"\d{1,3}\.000", match[0]):
            raise ValueError("the point is ambiguous; write the number without it")
        return Decimal(re.sub("[,_]", "", match[1]) or "nan") * _MULTIPLES[match[2]]
    return value


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


def _widths(value: Any) -> Any:
    if isinstance(value, str):
        return re.split(r"[\s,;x]+", value.strip("[]() ,"))
    return [value] if isinstance(value, int) else value


def _replay_ratio(given: dict[str, Any]) -> float:
    """The default replay ratio. A long run has updates enough, and many passes would only fit its rows' noise."""
    return round(min(max(16 * math.sqrt(500_000 / given["steps"]), 4), 16), 1)


Count = Annotated[int, BeforeValidator(_count)]
Word = BeforeValidator(_word)
Width = Annotated[int, Field(ge=2, le=1024)]


class _Settings(BaseSettings):
    """The settings of a run. Each can also be given as a `DISTRIB_<NAME>` variable."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX, env_ignore_empty=True, frozen=True, allow_inf_nan=False, extra="forbid"
    )

    steps: Count = Field(100_000, ge=1, le=2**53, description="Environment steps in the whole run")
    seed: Count = Field(0, ge=0, lt=2**63, description="Decides every random number")
    out: Path | None = Field(None, description="The run folder; by default a new one under runs/")
    device: Annotated[Literal["auto", "cpu", "cuda"], Word] = Field("auto", description="Where the learner runs")
    stop_at: float | None = Field(None, description="Stop once an evaluation reaches this mean return")
    quiet: bool = Field(False, description="Show no progress")

    actors: Count | None = Field(
        None, ge=0, le=10_000, description="Actor processes; by default from the CPUs. 0 runs all in this process"
    )
    envs_per_actor: Count | None = Field(
        None, ge=1, le=65_536, description="By default as many as keep the lag a small share of the steps"
    )
    gpu_actors: bool = Field(True, description="Whether actions are chosen on the learner's GPU, where that is faster")
    policy_share: float = Field(
        0.25, ge=0, le=1, description="Share of the environments that act by the policy head, for PPO to learn from"
    )
    shards: Count | None = Field(
        None, ge=1, le=256, description="Processes that hold the replay; by default one a node, up to 4"
    )
    schedule: Annotated[Literal["ordered", "async"], Word] = Field(
        "ordered", description="'async' takes chunks as they arrive, and gives up repeatable weights"
    )
    timeout: float = Field(
        120,
        gt=0,
        le=1e6,
        description="Seconds that a rollout, or a worker's start, may take; more if the environment is slow",
    )
    max_restarts: Count = Field(5, ge=0, description="Times in a row that a failing worker is replaced")
    checkpoint_every: float = Field(60, gt=0, description="Seconds between checkpoints")
    save_replay: bool = Field(
        True, description="Whether checkpoints hold the replay. Without it, a resumed run gathers a new one"
    )

    capacity: Count | None = Field(
        None,
        ge=1,
        le=2**48,
        description="Rows in the replay store; by default a million, or up to four million for pictures with a GPU, "
        "or fewer for a short run or little memory",
    )
    pool_mb: float | None = Field(
        None,
        gt=0,
        le=1e9,
        description="Megabytes for the learner's pool; by default half the free GPU memory, or 2,000",
    )
    page_steps: Count = Field(16, ge=1, le=256, description="Consecutive steps in a page")

    batch: Count = Field(
        128, ge=1, le=32_768, description="Rows in an update; by default more for a Box of actions, or a long run"
    )
    replay_ratio: float = Field(
        default_factory=_replay_ratio,
        gt=0,
        le=100_000,
        description="Rows trained for each step; by default 16 up to 500,000 steps, then falling to 4 but for pictures",
    )
    learning_starts: Count = Field(2048, ge=0, description="Steps before the first update")
    n_step: Annotated[Annotated[Count, Field(ge=1, le=32)] | Literal["auto"], Word] = Field(
        3, description="Steps summed into a return. Unless it is given, it is 'auto': it follows the horizon"
    )
    hidden: Annotated[tuple[Width, ...] | None, NoDecode, BeforeValidator(_widths)] = Field(
        None,
        min_length=1,
        max_length=8,
        description="Widths of the MLP; by default 128,128, or 128 for grids and 512 for pictures",
    )
    atoms: Count = Field(51, ge=2, le=256, description="Atoms of each return distribution")
    action_bins: Count | None = Field(
        None,
        ge=2,
        le=256,
        description="Values that each number of a Box action can take; by default more for fewer numbers",
    )
    memory: bool = Field(False, description="Give the agent traces of its past observations and actions")

    eval_every: Count | None = Field(
        None, ge=0, description="Steps between evaluations; by default a twentieth of the run. 0 leaves only the last"
    )
    eval_episodes: Count = Field(
        20, ge=0, le=100_000, description="Episodes in an evaluation; the last plays more if it must. 0 turns all off"
    )
    eval_max_steps: Count | None = Field(
        None,
        ge=1,
        description="Cap on an evaluation episode; by default the time limit, or 27,000 without one",
    )
    eval_head: Annotated[Literal["q", "policy", "best"], Word] = Field(
        "q",
        description="Whether saved policies are greedy by Q, by the policy head, or by the one that evaluates better",
    )

    tensorboard: bool = Field(False, description="Write TensorBoard logs to RUN/tensorboard as the run goes")
    metrics_port: int = Field(0, ge=0, le=65_535, description="Port for Prometheus; 0 takes a free one")
    metrics_host: str = Field("127.0.0.1", description="Address that the metrics port binds")
    discovery_dir: Path | None = Field(
        None,
        description="Where Prometheus finds the run's address; by default distrib-targets in the temporary folder",
    )

    @model_validator(mode="before")
    @classmethod
    def _names_are_known(cls, given: dict[str, Any]) -> dict[str, Any]:
        for name in given:
            if name in isv.BY_NAME and name not in cls.model_fields:
                raise ValueError(f"'{name}' is measured by the learner, and cannot be set.")
            if name not in cls.model_fields:
                raise ValueError(f"Unknown setting '{name}'.{suggestion(name, cls.model_fields)}")
        return given

    @model_validator(mode="after")
    def _slots_are_in_range(self) -> Self:
        isv.changed(isv.defaults(), self.isv_changes())
        return self

    @model_validator(mode="after")
    def _a_target_can_be_seen(self) -> Self:
        if self.stop_at is not None and not self.eval_episodes:
            raise ValueError("'stop_at' needs evaluations, and eval_episodes=0 turns them off.")
        return self

    def isv_changes(self) -> dict[str, Any]:
        return {name: value for name in ISV_FIELDS if (value := getattr(self, name)) is not None}


def _isv_fields() -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for slot in isv.SLOTS:
        if slot.role == "knob":
            fields[slot.name] = (
                Annotated[float | Literal["auto"] | None, Word],
                Field(None, description=slot.help),
            )
            fields[f"{slot.name}_start"] = (
                float | None,
                Field(None, description=f"First value of {slot.name}"),
            )
        elif slot.allowed:
            fields[slot.name] = (float | None, Field(None, description=slot.help))
    return fields


ISV_FIELDS = _isv_fields()

if TYPE_CHECKING:

    class Settings(_Settings):
        def __init__(self, **values: Any) -> None: ...

else:
    Settings = create_model(
        "Settings",
        __base__=_Settings,
        __module__=__name__,
        __doc__=_Settings.__doc__,
        **{name: field for name, field in ISV_FIELDS.items() if name not in _Settings.model_fields},
    )


Kind = TypeVar("Kind", bound=Settings)


def resolve(given: Mapping[str, Any], file: Path | None = None, kind: type[Kind] = Settings) -> Kind:  # type: ignore[assignment]
    """Checked settings, in which `given` wins over `DISTRIB_*` variables, and those over the file."""
    variables = _variables()
    from_file = {name: value for name, value in read_file(file).items() if name not in variables} if file else {}
    return checked({**from_file, **given}, kind)


def checked(values: Mapping[str, Any], kind: type[Kind] = Settings) -> Kind:  # type: ignore[assignment]
    try:
        if private := [name for name in values if name.startswith("_")]:  # pydantic-settings would obey these
            raise DistribError(f"Unknown setting '{private[0]}'.")
        return kind(**values)
    except ValidationError as error:
        problem = error.errors()[0]
        reason = problem["msg"].removeprefix("Value error, ")
        if problem["loc"]:
            name = str(problem["loc"][0])
            value = values.get(name, os.environ.get(PREFIX + name.upper(), problem["input"]))
            reason = f"Bad value {value!r} for '{name}': {reason[0].lower()}{reason[1:]}."
        raise DistribError(reason) from None


def amended(settings: Settings, changes: Mapping[str, Any]) -> Settings:
    """`settings` with `changes`. Freeing one knob frees the others of its controller."""
    values = settings.model_dump()
    for controller in isv.CONTROLLERS:
        if any(_word(changes.get(knob.name)) == "auto" for knob in controller.knobs):
            values |= {knob.name: None for knob in controller.knobs}
    return checked({**values, **changes})


def parse_assignments(assignments: Iterable[str]) -> dict[str, str]:
    """KEY=VALUE words, as on the command line."""
    values = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not value.strip():
            raise DistribError(f"Expected KEY=VALUE, not '{assignment}'.")
        values[_name(key)] = value.strip()
    return values


def read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(LARGEST_FILE + 1)
        if len(text) > LARGEST_FILE:
            raise DistribError(f"{path} is over 1 MB, which is too large for a settings file.")
        table = tomllib.loads(text)
    except UnicodeDecodeError:
        raise DistribError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise DistribError(f"Cannot read {path}: {error.strerror}.") from None
    except tomllib.TOMLDecodeError as error:
        raise DistribError(
            f'{path} is not valid TOML: {error}. Lines look like: steps = 200000, or: device = "cpu"'
        ) from None
    values: dict[str, Any] = {}
    for key, value in table.items():
        # A heading such as [train] only groups settings.
        for name, setting in value.items() if isinstance(value, dict) else [(key, value)]:
            if _name(name) in values:
                raise DistribError(f"{path} gives '{_name(name)}' twice.")
            values[_name(name)] = setting
    return values


def _name(key: str) -> str:
    return re.sub(r"[-\s]+", "_", key.strip().lower())


def _variables() -> set[str]:
    """The settings that variables give. Other software uses the prefix too, so only a near miss is an error."""
    names = {
        key[len(PREFIX) :].lower() for key, value in os.environ.items() if key.upper().startswith(PREFIX) and value
    }
    for name in sorted(names - Settings.model_fields.keys() - {"vectors"}):
        if hint := suggestion(PREFIX + name.upper(), [PREFIX + known.upper() for known in Settings.model_fields], 0.9):
            raise DistribError(f"Unknown variable {PREFIX}{name.upper()}.{hint}")
    return names
