"""What a stage's weights depend on, so that a run is only ever resumed as it began."""

from episodes.cache import digest
from episodes.dataset import Dataset
from episodes.errors import UserError, some
from fewshot_sp.config import Config
from fewshot_sp.config.files import Flat, to_flat
from fewshot_sp.methods.learner import Learner
from fewshot_sp.runs import Stage, StageRecord
from fewshot_sp.runs.seen import known_classes
from fewshot_sp.runs.tensors import state_digest
from fewshot_sp.training.start import Start

# The settings that each stage's weights depend on. The data is compared by its content instead.
_DEPENDS_ON = {
    "pretrain": ("seed", "model.", "pretrain.", "validation."),
    "metatrain": ("seed", "model.", "prompt.", "text.", "knowledge.", "metatrain.", "validation."),
}


def stage_record(learner: Learner, start: Start, dataset: Dataset, validate: bool) -> StageRecord:
    """For a learner that is yet to be trained, and whose `seen` already covers this stage."""
    train, val = dataset.splits["train"], dataset.splits["val"]
    names = [(entry.name, entry.description) for entry in (*train.classes, *val.classes)]
    return StageRecord(
        dataset=dataset.title,
        data_fingerprint=digest(train.fingerprint, val.fingerprint),
        init=start.init,
        init_digest=state_digest(learner.network.backbone.state_dict()) if start.weights else None,
        names_digest=digest(names) if learner.text else None,
        validated=validate,
        seen=list(learner.seen.classes),
        classes=known_classes(dataset.pooled()),
        init_benchmark=start.weights.benchmark,
        init_stopped_early=start.weights.stopped_early,
        may_be_selected_on_test=start.weights.may_be_selected_on_test,
    )


def stage_settings(name: str, config: Config) -> Flat:
    unused = {} if config.metatrain.tune == "tail" else {"metatrain.tail_lr": None}
    settings = to_flat(config) | unused
    return {key: value for key, value in settings.items() if key.startswith(_DEPENDS_ON[name])}


def require_same(stage: Stage, config: Config, record: StageRecord) -> None:
    now, then = (stage_settings(stage.path.name, version) for version in (config, stage.config()))
    earlier = stage.record()
    changes = [f"{key} was {then[key]}, not {value}" for key, value in now.items() if value != then[key]]
    others = {
        "data_fingerprint": "the images differ",
        "init_digest": "the starting weights differ",
        "names_digest": "the class names differ",
        "validated": "--no-validate differs",
    }
    changes += [text for key, text in others.items() if getattr(record, key) != getattr(earlier, key)]
    if changes:
        run = stage.path.parent
        branch = f" (--init {run} keeps its pre-training)" if stage.path.name == "metatrain" else ""
        raise UserError(
            f"{stage.path} was trained otherwise: {some(changes, 5)}.\n"
            f"Use a new --run{branch}, or pass --overwrite to discard it."
        )
