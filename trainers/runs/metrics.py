"""`metrics.jsonl`: a run's curves as one JSON object a line, under TensorBoard's tags."""

import functools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from trainers.errors import OutputError
from trainers.runs.names import METRICS
from trainers.runs.storage import AppendOnlyFile, write_atomically
from trainers.settings.behavior import Success

FORMAT_VERSION = 1
PERCENTILES = (5, 25, 50, 75, 95)

_OUR_GROUPS = "Policy/", "Losses/", "Environment/Bad Values/"  # which plug-ins add to
_SIGNAL = "(Extrinsic|Curiosity|Gail|Rnd)"
_OURS = re.compile(
    "(Environment/((Group )?Cumulative Reward|Episode Length|Lesson Number/.*)"
    f"|Policy/{_SIGNAL} (Reward|Value|Value Estimate|Baseline Estimate|Gamma)"
    "|Policy/(Entropy|(Discrete|Continuous) Entropy Coeff|Learning Rate|Epsilon|Beta|Lag"
    "|Approximate KL|Clip Fraction|Explained Variance|Gradient Norm|Advantages|Buffer Size|Epochs"
    "|Lambda|Exploration|Value Against Return"
    "|GAIL (Policy Estimate|Expert Estimate|Grad Mag Loss|Beta))"
    "|Losses/(Policy|Value|Baseline|Q1|Q2|Pretraining|Distillation|RND|GAIL( KL)?"
    "|Curiosity (Forward|Inverse)) Loss"
    "|Time/(Game|Acting|Learning|Saving|Steps Per Second)"
    "|Self-play/ELO|Hyperparameters|Actions/(Continuous|Branch) [0-9]+"
    "|Evaluation/(Mean Reward|Std|Success)|Ensemble/.*)(_hist)?"
)


class _Versioned(BaseModel):
    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION


class _Row(_Versioned):
    behavior: str
    step: int
    seconds: float  # of training, over all launches of the run


class ScalarsRow(_Row):
    """Scalars as they went to TensorBoard, by tag."""

    kind: Literal["scalars"] = "scalars"
    values: dict[str, float]


class SuccessMean(BaseModel):
    """The mean of a behavior's `success` over those of a row's episodes that had a value."""

    aim: Success
    episodes: int
    mean: float


class RewardsRow(_Row):
    """The rewards of the episodes since the behavior's previous such row, by when they began."""

    kind: Literal["rewards"] = "rewards"
    episodes: int
    mean: float
    std: float
    percentiles: dict[int, float]  # at `PERCENTILES`
    success: SuccessMean | None = None


class LessonRow(_Row):
    """A lesson change that this behavior's results caused."""

    kind: Literal["lesson"] = "lesson"
    parameter: str
    lesson: int
    explanation: str


Row = ScalarsRow | RewardsRow | LessonRow
_ROW: TypeAdapter[Row] = TypeAdapter(Annotated[Row, Field(discriminator="kind")])


class Point(NamedTuple):
    """One reading of a scalar."""

    step: int
    seconds: float
    value: float


@dataclass(frozen=True)
class BehaviorMetrics:
    """One behavior's curves, each in order of step."""

    scalars: dict[str, list[Point]] = field(default_factory=dict)
    rewards: list[RewardsRow] = field(default_factory=list)
    lessons: list[LessonRow] = field(default_factory=list)


def read_metrics(run: Path) -> Mapping[str, BehaviorMetrics]:
    """Read a run folder's curves, by behavior. Lines that are cut off or damaged are skipped."""
    path = run / METRICS
    by_behavior: dict[str, BehaviorMetrics] = {}
    try:
        for _, row in _lines(path):
            if row is None:
                continue
            curves = by_behavior.setdefault(row.behavior, BehaviorMetrics())
            match row:
                case ScalarsRow():
                    for tag, value in row.values.items():
                        point = Point(row.step, row.seconds, value)
                        extend(curves.scalars.setdefault(tag, []), point)
                case RewardsRow():
                    extend(curves.rewards, row)
                case LessonRow():
                    curves.lessons.append(row)
    except OSError as error:
        raise OutputError(f"Cannot read {path}: {error.strerror}") from error
    return by_behavior


class MetricsWriter:
    """Appends to a run's metrics file."""

    def __init__(self, run: Path) -> None:
        self._file = AppendOnlyFile(run / METRICS)

    def write(self, row: Row) -> None:
        """Add one line."""
        self._file.append(row.model_dump_json(exclude_none=True).encode() + b"\n")

    def rewind(self, behavior: str, step: int) -> float:
        """Drop torn lines and a behavior's rows after `step`. Return the seconds trained so far."""
        path, seconds, clean = self._file.path, 0.0, True

        def keep(row: Row | None) -> bool:
            return row is not None and (row.behavior != behavior or row.step <= step)

        try:
            for line, row in _lines(path):
                seconds = max(seconds, row.seconds if row else 0.0)
                clean = clean and keep(row) and line.endswith("\n")
            if not clean:
                kept = (f"{line.rstrip()}\n" for line, row in _lines(path) if keep(row))
                write_atomically(path, "".join(kept).encode())
        except OSError as error:
            self._file.warn(error)
        return seconds


def _lines(path: Path) -> Iterator[tuple[str, Row | None]]:
    if path.exists():
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            for line in file:
                yield line, _parse(line, path)


def _parse(line: str, path: Path) -> Row | None:
    try:
        version = _Versioned.model_validate_json(line).format_version
        if version > FORMAT_VERSION:
            raise OutputError(
                f"{path} has format version {version}, and this Brainyard reads up to "
                f"{FORMAT_VERSION}. Upgrade Brainyard to open it."
            )
        return _ROW.validate_json(line)
    except ValidationError:
        return None


_Reading = TypeVar("_Reading", Point, RewardsRow)


def extend(curve: list[_Reading], reading: _Reading) -> None:
    """Add a reading. As in TensorBoard, it replaces those at or after its step."""
    while curve and curve[-1].step >= reading.step:
        curve.pop()
    curve.append(reading)


@functools.lru_cache(maxsize=1024)
def statistic_tag(name: str) -> str:
    """Return the tag of a game's statistic: its name, under `Game/` if the trainer uses that."""
    return f"Game/{name}" if _OURS.fullmatch(name) else name


def is_from_the_game(tag: str) -> bool:
    """Return whether a tag is that of a game's statistic, or of a callback's figure."""
    return not _OURS.fullmatch(tag) and not tag.startswith(_OUR_GROUPS)
