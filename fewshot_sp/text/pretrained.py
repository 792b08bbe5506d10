"""Loading pretrained models. One that cannot be loaded is an error: nothing stands in for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from episodes.cache import stamp
from episodes.errors import UserError, first_line

OPEN_CLIP = "open_clip:"  # As in open_clip:RN50-quickgelu/openai.


@contextmanager
def loading(kind: str, model: str, remedy: str = "--text-model a local copy") -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Hubs, parsers and file formats each have errors of their own.
        raise UserError(
            f'Cannot load the {kind} model "{model}": {first_line(error)}\n'
            f"Check the name and the network, or give {remedy}."
        ) from None


def _quiet_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def model_type(model: str) -> str:
    from transformers import AutoConfig

    _quiet_transformers()
    with loading("pretrained", model):
        return AutoConfig.from_pretrained(model, trust_remote_code=False).model_type


def is_clip(model: str) -> bool:
    return model.startswith(OPEN_CLIP) or model_type(model) == "clip"


def load_clip(model: str) -> tuple[Any, Any]:
    """The CLIPModel and its tokenizer."""
    from transformers import AutoTokenizer, CLIPModel

    with loading("CLIP", model):
        if (kind := model_type(model)) != "clip":
            raise ValueError(f"it is a {kind} model.")
        clip, report = CLIPModel.from_pretrained(model, output_loading_info=True)
        if report["missing_keys"]:  # transformers would fill them with random numbers.
            raise ValueError(f"it lacks weights such as {min(report['missing_keys'])}.")
        return clip.float().eval(), AutoTokenizer.from_pretrained(model, trust_remote_code=False)


def load_sbert(model: str) -> Any:
    from sentence_transformers import SentenceTransformer

    _quiet_transformers()
    with loading("SBERT", model):
        return SentenceTransformer(model, device="cpu").float().eval()


def load_open_clip(model: str) -> tuple[Any, Any]:
    """The model and its tokenizer, for `open_clip:ARCHITECTURE/WEIGHTS`. The weights are a tag or a file."""
    architecture, _, weights = model.removeprefix(OPEN_CLIP).partition("/")
    if not find_spec("open_clip"):
        raise UserError(f"{model} needs the `open-clip` extra: pip install open_clip_torch")
    import open_clip

    with loading("open_clip", model):
        if not weights:  # open_clip would leave them random.
            raise ValueError(f"it names no weights, as {OPEN_CLIP}{architecture}/openai would.")
        return open_clip.create_model(architecture, weights).eval(), open_clip.get_tokenizer(architecture)


def model_stamp(model: str) -> str:
    """Tells when a local model has changed."""
    path = Path(model.partition("/")[2] if model.startswith(OPEN_CLIP) else model)
    return stamp(sorted(path.rglob("*")) if path.is_dir() else [path])
