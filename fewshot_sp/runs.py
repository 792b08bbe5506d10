"""Run directories: what each stage records, and what later stages read."""

import json
import platform
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import ValidationError

from episodes.errors import UserError, first_line
from episodes.files import read_json, read_text, remove_temporaries, write_json, write_text
from episodes.settings import Settings
from episodes.sources.base import entries
from fewshot_sp import __version__
from fewshot_sp.config import Config
from fewshot_sp.config_files import read_config, to_config, to_yaml
from fewshot_sp.seen import SeenClass

FORMAT = 1
DEFAULT_RUN = "runs/default"
STAGES = ("pretrain", "metatrain")


class StageRecord(Settings):
    dataset: str
    data_fingerprint: str
    init: str | None  # Where the starting weights were,
    init_digest: str | None  # and which they were.
    names_digest: str | None
    validated: bool
    seen: list[SeenClass]


@dataclass(frozen=True)
class Stage:
    path: Path

    @property
    def weights(self) -> Path:
        return self.path / "weights.safetensors"

    @property
    def checkpoint(self) -> Path:
        """Present only while there is training left to do."""
        return self.path / "checkpoint.pt"

    @property
    def summary(self) -> Path:
        return self.path / "summary.json"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def started(self) -> bool:
        return (self.path / "record.json").is_file()

    @property
    def finished(self) -> bool:
        return self.weights.is_file() and not self.checkpoint.is_file()

    def config(self) -> Config:
        return to_config(read_config(self.path / "config.yaml"))

    def record(self) -> StageRecord:
        try:
            return StageRecord.model_validate(read_json(self.path / "record.json"))
        except ValidationError as error:
            raise UserError(f"{self.path / 'record.json'} is damaged: {first_line(error)}.") from None

    def history(self) -> list[dict[str, float]]:
        try:
            return [json.loads(line) for line in read_text(self.metrics).splitlines() if line.strip()]
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged: {first_line(error)}.") from None

    def start(self, config: Config, record: StageRecord) -> None:
        write_text(self.path / "config.yaml", to_yaml(config))
        write_json(self.path / "record.json", record.model_dump())

    def require_weights(self) -> "Stage":
        if not self.weights.is_file():
            raise UserError(
                f"{self.path} has not finished. Continue it: fsp {self.path.name} --run {self.path.parent}"
            )
        return self


class Run:
    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self.pretrain, self.metatrain = (Stage(self.path / name) for name in STAGES)
        self._marker, self._discarded = self.path / "run.json", self.path / ".discarded"
        if self.exists and (found := read_json(self._marker).get("format")) != FORMAT:
            raise UserError(
                f"{self.path} has format {found}; this release reads {FORMAT}. Upgrade fewshot-sp."
            )

    @property
    def exists(self) -> bool:
        return self._marker.is_file()

    @property
    def stages(self) -> list[Stage]:
        """Those that were started, in order."""
        return [stage for stage in (self.pretrain, self.metatrain) if stage.started]

    def require_free(self) -> None:
        if not self.exists and self.path.exists() and (self.path.is_file() or entries(self.path)):
            raise UserError(f"{self.path} holds files that are not a run's. Give --run a new folder.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Creates the run if need be, and keeps other processes out."""
        self.require_free()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(timeout=0)
        except Timeout:
            raise UserError(
                f"Another process is training in {self.path}. Wait, or use another --run."
            ) from None
        with lock:
            shutil.rmtree(self._discarded, ignore_errors=True)
            for folder in (self.path, self.pretrain.path, self.metatrain.path):
                remove_temporaries(folder)
            write_json(self._marker, {"format": FORMAT})
            yield

    def discard(self, stage: Stage) -> None:
        """Removes a stage, the one after it, and their results."""
        for name in reversed(STAGES[STAGES.index(stage.path.name) :]):
            if (self.path / name).exists():
                # Renamed first, since half a stage could pass for a finished one.
                shutil.rmtree((self.path / name).rename(self._discarded))


def find_stages(path: str | Path) -> list[Stage]:
    """A run's stages, or the one whose own folder `path` is."""
    path = Path(path).expanduser()
    if path.name in STAGES and Stage(path).started and Run(path.parent).exists:
        return [Stage(path)]
    if not (stages := Run(path).stages):
        raise UserError(f"{path} holds no trained model. Run `fsp pretrain` first, or name another run.")
    return stages


def find_stage(path: str | Path, latest: bool) -> Stage:
    return find_stages(path)[-1 if latest else 0].require_weights()


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "timm", "transformers", "numpy", "pillow")}
    return {"fewshot-sp": __version__, "python": platform.python_version(), **libraries}
