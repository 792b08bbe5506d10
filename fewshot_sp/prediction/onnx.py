"""A classifier as one ONNX file: uint8 squares in, probabilities and familiarity out."""

import json
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor, nn

from episodes.errors import UserError, first_line, require_suffix
from episodes.files import replacing
from episodes.loader import normalised
from episodes.outputs import claim_output
from fewshot_sp.prediction.answers import Answerer


def claim_onnx(path: str | Path, inputs: Iterable[str | Path]) -> Path:
    require_suffix(path, "--out", ".onnx")
    if not find_spec("onnxscript"):
        raise UserError("Exporting needs the `onnx` extra: pip install onnx onnxscript")
    import onnx

    def is_exported(file: Path) -> bool:
        return "reject_below" in {
            entry.key for entry in onnx.load(file, load_external_data=False).metadata_props
        }

    return claim_output(path, is_exported, "exported classifier", inputs)


class _Whole(nn.Module):
    def __init__(self, classifier: Answerer) -> None:
        super().__init__()
        self.network, self.readout, self.decide = (
            classifier.network,
            classifier.needs.readout,
            classifier.decide,
        )

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        return self.decide(self.network(normalised(pixels, self.network.preprocessing), None, self.readout))


def write_onnx(classifier: Answerer, path: Path, threshold: float | None) -> None:
    classifier.to(torch.device("cpu"))
    whole, preprocessing = _Whole(classifier).eval(), classifier.network.preprocessing
    pixels = torch.zeros(2, preprocessing.size, preprocessing.size, 3, dtype=torch.uint8)
    whole(pixels)  # Fits the head, which must not happen while it is traced.
    try:
        program = torch.onnx.export(
            whole,
            (pixels,),
            input_names=["pixels"],
            output_names=["probabilities", "familiarity"],
            dynamic_shapes=({0: "images"},),
            verbose=False,
        )
    except torch.onnx.OnnxExporterError as error:
        raise UserError(
            f"This classifier cannot be written as ONNX: {first_line(error.__cause__ or error)}"
        ) from None
    assert program is not None
    metadata = {
        "labels": classifier.labels,
        "preprocessing": preprocessing.model_dump(include={"size", "resize", "crop", "interpolation"}),
        "reject_below": threshold,
        "sample_range": classifier.sample_range,
    }
    program.model.metadata_props.update({key: json.dumps(value) for key, value in metadata.items()})
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # Stack traces, with the paths of the machine that exported it.
    with replacing(path) as temporary:
        program.save(temporary, external_data=False)
