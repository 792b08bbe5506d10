"""Class names in the space of a vision-language model's own image features."""

import functools
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from episodes.names import ImageClass
from episodes.progress import progress
from fewshot_sp.runtime import Runtime
from fewshot_sp.text.encoders import cached_vectors
from fewshot_sp.text.transformer import TextTransformer

TEMPLATES = ["this is a photo of {}.", "{}", "a photo of a {}.", "a close-up image showing {}."]


def shared_vectors(model: str, classes: Sequence[ImageClass], width: int, precision: str = "fp32") -> Tensor:
    """(classes, width): the mean of a name's templates and any description, or zero for a class with neither.

    Each class is encoded and cached alone, so its vector does not depend on which others there are.
    """
    runtime = Runtime(torch.device("cpu"), "fp32") if precision == "fp32" else Runtime.choose("cpu")

    @functools.cache
    def tower() -> TextTransformer:
        return TextTransformer.vision_language(model, runtime)

    def mean(sentences: list[str]) -> Tensor:
        def encode() -> np.ndarray:
            transformer = tower()
            with runtime.autocast():
                return transformer.encode(sentences).float().numpy()

        vectors = torch.from_numpy(cached_vectors(encode, model, runtime.precision, sentences))
        return F.normalize(F.normalize(vectors).mean(dim=0), dim=0)

    vectors = torch.zeros(len(classes), width)
    for row, entry in enumerate(progress(classes, "Encoding names", unit="class")):
        if entry.name:
            vectors[row] += mean([template.replace("{}", entry.name) for template in TEMPLATES])
        if entry.description:
            vectors[row] += mean([TEMPLATES[0].replace("{}", entry.description.rstrip("."))])
    return F.normalize(vectors)
