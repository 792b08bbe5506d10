"""The names and sentences that CLIP's authors chose for ImageNet, which CoOp and CPKP also use."""

from collections.abc import Sequence
from dataclasses import replace

from episodes.names import ImageClass, is_imagenet_id, readable
from fewshot_sp.config.text import KnowledgeSettings
from fewshot_sp.text.encoders import require_names


def with_curated_names(classes: Sequence[ImageClass]) -> list[ImageClass]:
    """ImageNet-1k's ids take CLIP's names, such as "crane bird", unless the user has named them."""
    unnamed = {entry.id for entry in classes if is_imagenet_id(entry.id) and entry.name == readable(entry.id)}
    if not unnamed:
        return list(classes)
    from open_clip import IMAGENET_CLASSNAMES
    from timm.data import ImageNetInfo

    curated = dict(zip(ImageNetInfo("imagenet-1k").label_names(), IMAGENET_CLASSNAMES, strict=True))
    return [
        replace(entry, name=curated.get(entry.id, entry.name)) if entry.id in unnamed else entry
        for entry in classes
    ]


def zero_shot_sentences(
    classes: Sequence[ImageClass], template: str | None, knowledge: KnowledgeSettings
) -> list[str]:
    """Class by class: the `template`, filled in, or else CLIP's seven."""
    require_names(classes)
    if template is None:
        from open_clip import SIMPLE_IMAGENET_TEMPLATES

        return [fill(entry.name) for entry in classes for fill in SIMPLE_IMAGENET_TEMPLATES]
    from fewshot_sp.text.knowledge.definitions import descriptions

    meanings = descriptions(knowledge, classes) if "{definition}" in template else [""] * len(classes)
    return [
        entry.name.join(part.replace("{definition}", meaning) for part in template.split("{}"))
        for entry, meaning in zip(classes, meanings, strict=True)
    ]
