"""Run directories: what each stage records, and what later stages read."""

import json
import platform
import shutil
from collections.abc import Iterable, Iterator, Sequence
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
from fewshot_sp.config.files import Flat, read_config, to_config, to_yaml
from fewshot_sp.runs.seen import KnownClass, Seen, SeenClass

FORMAT = 2
DEFAULT_RUN = "runs/default"
STAGES = ("pretrain", "metatrain")

# How runs behaved before a setting existed, where that is not its default.
_UNRECORDED: Flat = {}


class StageRecord(Settings):
    dataset: str
    data_fingerprint: str
    init: str | None  # Where the starting weights were,
    init_digest: str | None  # and which they were.
    names_digest: str | None
    validated: bool
    seen: list[SeenClass]
    # Format 1 has none of these.
    classes: Sequence[KnownClass] = ()  # Of every split, so that their names follow the data when it moves.
    init_benchmark: str | None = None  # What an authors' checkpoint was trained on.
    init_stopped_early: bool = False
    may_be_selected_on_test: bool = False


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
    def seen_images(self) -> Path:
        return self.path / "seen.npz"

    @property
    def text_files(self) -> list[Path]:
        """What its text source saved."""
        return [*self.path.glob("text.*"), *self.path.glob("knowledge.json")]

    @property
    def started(self) -> bool:
        """Weights without their record are a damaged stage, which reading the record reports."""
        files = (self.path / "record.json", self.weights, self.checkpoint, self.summary)
        return any(file.is_file() for file in files)

    @property
    def finished(self) -> bool:
        return self.weights.is_file() and not self.checkpoint.is_file()

    @property
    def is_damaged(self) -> bool:
        try:
            self.config(), self.record()
        except UserError:
            return True
        return False

    def config(self) -> Config:
        file = self.path / "config.yaml"
        # Every format lists every section, so a file that lacks the last was cut short.
        if not file.is_file() or "tune.temperature" not in (settings := read_config(file)):
            raise UserError(f"{file} is missing or incomplete, so the stage is damaged.")
        earlier_glove = {"text.stop_words": "keep"} if settings.get("text.encoder") == "glove" else {}
        return to_config(_UNRECORDED | earlier_glove | settings)

    def record(self) -> StageRecord:
        if not (self.path / "record.json").is_file():
            raise UserError(
                f"{self.path} is damaged: it lacks record.json. Restore that, or train with --overwrite."
            )
        try:
            return StageRecord.model_validate(read_json(self.path / "record.json"))
        except ValidationError as error:
            raise UserError(f"{self.path / 'record.json'} is damaged: {first_line(error)}.") from None

    def history(self) -> list[dict[str, float]]:
        try:
            return [json.loads(line) for line in read_text(self.metrics).splitlines() if line.strip()]
        except ValueError as error:
            raise UserError(f"{self.metrics} is damaged: {first_line(error)}.") from None

    def start(self, config: Config, record: StageRecord, seen: Seen) -> None:
        seen.write_images(self.seen_images)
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
        if self.exists and (found := read_json(self._marker).get("format")) not in (1, FORMAT):
            raise UserError(
                f"{self.path} has format {found}; this release reads up to {FORMAT}. Upgrade fewshot-sp."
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

    def discard(self, stage: Stage, inputs: Iterable[str | Path | None] = ()) -> None:
        """Removes a stage, the one after it, and their results, unless one of `inputs` lies there."""
        folders = [self.path / name for name in reversed(STAGES[STAGES.index(stage.path.name) :])]
        for given in filter(None, inputs):
            if any(Path(given).resolve().is_relative_to(folder.resolve()) for folder in folders):
                raise UserError(f"--overwrite would delete the input {given}. Move it, or use a new --run.")
        for folder in filter(Path.exists, folders):
            # Renamed first, since half a stage could pass for a finished one.
            shutil.rmtree(folder.rename(self._discarded))


def find_stages(path: str | Path) -> list[Stage]:
    """A run's stages, or the one whose own folder `path` is."""
    path = Path(path).expanduser()
    if path.name in STAGES and Stage(path).started and Run(path.parent).exists:
        return [Stage(path)]
    if not (stages := Run(path).stages):
        raise UserError(f"{path} holds no trained model. Run `fsp pretrain` first, or name another run.")
    return stages


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("torch", "timm", "transformers", "numpy", "pillow")}
    return {"fewshot-sp": __version__, "python": platform.python_version(), **libraries}
