"""Loading pretrained models. One that cannot be loaded is an error: nothing stands in for it."""

import functools
import json
import logging
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from episodes.cache import stamp
from episodes.errors import UserError, first_line

log = logging.getLogger(__name__)

_BYTES_WORTH_SAYING = 10**7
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


def model_file(model: str, file: str) -> Path:
    """A file of a local folder or a hub id. It is downloaded once, with its size said first."""
    if Path(model).is_dir():
        return Path(model, file).resolve(strict=True)
    if isinstance(cached := try_to_load_from_cache(model, file), str):
        return Path(cached)
    with suppress(Exception):  # The download reports the fault, and remembers a file that does not exist.
        if (size := get_hf_file_metadata(hf_hub_url(model, file)).size or 0) > _BYTES_WORTH_SAYING:
            log.warning("Downloading %s of %s, %s MB. This happens once.", file, model, f"{size / 1e6:,.0f}")
    return Path(hf_hub_download(model, file))


def model_config(model: str) -> dict[str, Any]:
    return json.loads(model_file(model, "config.json").read_text(encoding="utf-8"))


def is_vision_language(model: str) -> bool:
    """Whether it has an image tower and a text tower that share a space."""
    with loading("pretrained", model):
        return model.startswith(OPEN_CLIP) or model_config(model).get("model_type") in ("clip", "siglip")


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.enable_progress_bar()  # It is also the switch of the hub's download bars.


def load_text_tower(model: str) -> tuple[Any, Any]:
    """CLIP's or SigLIP's text model, without the image tower, and its tokenizer."""
    with loading("CLIP or SigLIP", model):
        if (kind := model_config(model).get("model_type")) not in ("clip", "siglip"):
            raise ValueError(f"it is a {kind} model.")
        with suppress(EntryNotFoundError, FileNotFoundError):  # transformers reads other formats too.
            model_file(model, "model.safetensors")
        import transformers

        with _quiet_transformers():
            config = transformers.AutoConfig.from_pretrained(model, trust_remote_code=False)
            if kind == "clip":
                config.text_config.projection_dim = config.projection_dim
            tower = (
                transformers.CLIPTextModelWithProjection if kind == "clip" else transformers.SiglipTextModel
            )
            network, report = tower.from_pretrained(
                model, config=config.text_config, output_loading_info=True
            )
        if report["missing_keys"]:  # transformers would fill them with random numbers.
            raise ValueError(f"it lacks weights such as {min(report['missing_keys'])}.")
        tokenizer = transformers.AutoTokenizer.from_pretrained(model, trust_remote_code=False)
        return network.float().eval(), tokenizer


def load_sbert(model: str) -> Any:
    from sentence_transformers import SentenceTransformer

    with _quiet_transformers(), loading("SBERT", model):
        return SentenceTransformer(model, device="cpu").float().eval()


def load_open_clip(model: str) -> tuple[Any, Any]:
    """The model and its tokenizer, for `open_clip:ARCHITECTURE/WEIGHTS`. The weights are a tag or a file."""
    architecture, _, weights = model.removeprefix(OPEN_CLIP).partition("/")
    import open_clip

    with loading("open_clip", model):
        if not weights:  # open_clip would leave them random.
            raise ValueError(f"it names no weights, as {OPEN_CLIP}{architecture}/openai would.")
        # OpenAI's weights were trained with QuickGELU. open_clip only warns if the architecture lacks it.
        quick_gelu = open_clip.get_pretrained_cfg(architecture, weights).get("quick_gelu", False)
        network = open_clip.create_model(architecture, weights, force_quick_gelu=quick_gelu)
        return network.eval(), open_clip.get_tokenizer(architecture)


def load_once(load: Callable[..., Any], model: str, *options: Hashable) -> Any:
    """`load(model, *options)`, shared by all who ask until its files change. It must stay frozen."""
    return _loaded(load, model, model_stamp(model), options)


@functools.lru_cache(3)
def _loaded(load: Callable[..., Any], model: str, stamp: str, options: tuple[Hashable, ...]) -> Any:
    return load(model, *options)


def model_stamp(model: str) -> str:
    """Tells when a local model has changed."""
    path = Path(model.partition("/")[2] if model.startswith(OPEN_CLIP) else model)
    return stamp(sorted(path.rglob("*")) if path.is_dir() else [path])
