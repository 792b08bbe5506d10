"""The Semantic Prompt paper's tables, and one of CPKP's questions asked of it."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from episodes.errors import UserError
from episodes.settings import Augmentation
from fewshot_sp.config.files import flatten
from fewshot_sp.models.network import build_backbone
from fewshot_sp.models.visformer import VARIANTS
from fewshot_sp.runs import Stage

from studies.experiments import Experiments, Row
from studies.report import Curve, Report, line_figure

_PRETRAINING = Row("Pre-training only", {}, "pretrain")
PADDING = ", which is the thing that you can see when you look at this picture"


def text(experiments: Experiments) -> Report:
    """the main table, across text encoders"""
    rows = [_PRETRAINING]
    for given in experiments.options.text:
        encoder, _, model = given.partition("=")
        label = Path(encoder).name + f" ({Path(model).name})" * bool(model)
        rows.append(Row(label, {"text.encoder": encoder} | ({"text.model": model} if model else {})))
    return experiments.table(rows, (1, 5))


def components(experiments: Experiments) -> Report:
    """augmentation, then the spatial and channel interactions"""
    bare = flatten({"pretrain": {"augment": Augmentation().model_dump(), "repeats": 1}})
    rows = [] if experiments.is_pretrained else [Row("Pre-training, not augmented", bare, "pretrain")]
    has_attention = build_backbone(experiments.config.model).patches is not None
    kinds = {"spatial": "Spatial only", "channel": "Channel only", "both": "Spatial and channel"}
    rows += [_PRETRAINING] + [
        Row(label, {"prompt.interaction": kind})
        for kind, label in kinds.items()
        if has_attention or kind == "channel"
    ]
    return experiments.table(rows)


def layer(experiments: Experiments) -> Report:
    """the block before which the prompt enters"""
    backbone = build_backbone(experiments.config.model)
    usual = experiments.config.prompt.layer or backbone.default_entry
    rows = [Row(entry, {} if entry == usual else {"prompt.layer": entry}) for entry in backbone.entries]
    report, curves = experiments.table(rows), {}
    for row in experiments.chosen(rows):
        stage = experiments.trained(row, (experiments.options.shots or [1])[0])
        assert stage
        scored = [epoch for epoch in Stage(stage).history() if "val_accuracy" in epoch]
        curves[f"layer {row.label}"] = Curve(
            [epoch["epoch"] for epoch in scored], [epoch["val_accuracy"] for epoch in scored]
        )
    return replace(report, figure=line_figure(curves, "epoch", "validation accuracy (%)"))


def projector(experiments: Experiments) -> Report:
    """the projector's depth, and which tokens are pooled"""
    forms = [("linear", "all"), ("mlp", "all"), ("mlp3", "all"), ("linear", "patch"), ("linear", "head")]
    return experiments.table(
        [
            Row(f"{kind} projector, {pooled} pooling", {"prompt.projector": kind, "prompt.pooling": pooled})
            for kind, pooled in forms
        ]
    )


def classifier(experiments: Experiments) -> Report:
    """the head, and the views of each support image"""
    heads = [("prototype", 1), ("logistic", 1), ("logistic", 10), ("ridge", 1), ("aligned", 1)]
    rows = [
        Row(head + f", {views} views" * (views > 1), {"test.head": head, "test.views": views})
        for head, views in heads
    ]
    return experiments.table(rows, (1, 5))


def size(experiments: Experiments) -> Report:
    """input size and stem"""
    model = experiments.config.model
    if not (variant := VARIANTS.get(model.backbone)):
        raise UserError(f"This study changes a Visformer's stem, and {model.backbone} is none.")
    usual = model.image_size or variant.size, model.stem or variant.stem
    large, small = (2 * usual[0], usual[0]) if usual[1] == "fine" else (usual[0], usual[0] // 2)
    if {large, small} & {224, 84}:  # The paper's.
        large, small = 224, 84
    rows = []
    for side, stem in [(large, "strided"), (small, "strided"), (small, "fine")]:
        settings = {} if (side, stem) == usual else {"model.image_size": side, "model.stem": stem}
        rows.append(Row(f"{side} px, {stem} stem", settings))
    return experiments.table(rows)


def wording(experiments: Experiments) -> Report:
    """sentences that say more, against ones that are merely longer"""
    longer = {"text.template": experiments.config.text.template + PADDING}
    defined = {"text.definitions": "own"}
    rows = [Row("The name", {}), Row("Longer", longer), Row("With its definition", defined)]
    return experiments.table([*rows, Row("Longer, with its definition", longer | defined)])


STUDIES: dict[str, Callable[[Experiments], Report]] = {
    study.__name__: study for study in (text, components, layer, projector, classifier, size, wording)
}
