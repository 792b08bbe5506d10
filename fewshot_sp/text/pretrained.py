"""Loading pretrained models. One that cannot be loaded is an error: nothing stands in for it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from episodes.errors import UserError, first_line


@contextmanager
def loading(kind: str, model: str, option: str = "--text-model") -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Hubs, parsers and file formats each have errors of their own.
        raise UserError(
            f'Cannot load the {kind} model "{model}": {first_line(error)}\n'
            f"Check the name and the network, or give {option} a local copy."
        ) from None


def _quiet_transformers() -> None:
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()


def load_clip(model: str) -> tuple[Any, Any]:
    """The CLIPModel and its tokenizer."""
    from transformers import AutoConfig, AutoTokenizer, CLIPModel

    _quiet_transformers()
    with loading("CLIP", model):
        if (kind := AutoConfig.from_pretrained(model, trust_remote_code=False).model_type) != "clip":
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
