"""Times one seed of `fsp tune` on SigLIP against a plain CoOp loop, both on cached image features."""

import argparse
import tempfile
import time

import torch
import torch.nn.functional as F
from transformers import AutoTokenizer, SiglipTextModel

from episodes.dataset import open_dataset
from fewshot_sp.config import resolve_config
from fewshot_sp.config.registries import PHOTO_BACKBONE
from fewshot_sp.runtime import Runtime
from fewshot_sp.text.transformer import load_transformer
from fewshot_sp.tuning import tune
from fewshot_sp.tuning.prompts import published_epochs

TOKENS, BATCH = 16, 32


def plain_step(model: str, names: list[str], steps: int) -> tuple[float, float]:
    """The CPU seconds of a step as CoOp takes it, and the cosine of its gradient with ours."""
    tower = SiglipTextModel.from_pretrained(model).eval().requires_grad_(False)
    table, endings = tower.get_input_embeddings(), [f"{name.lower()}." for name in names]
    sentences = ["x " * TOKENS + ending for ending in endings]
    ids = AutoTokenizer.from_pretrained(model)(
        sentences, padding="max_length", max_length=64, return_tensors="pt"
    )
    context = table.weight[1000 : 1000 + TOKENS].clone().requires_grad_()
    contexts = context.expand(len(names), -1, -1)
    table.register_forward_hook(lambda table, ids, words: torch.cat([contexts, words[:, TOKENS:]], dim=1))
    images, labels = F.normalize(torch.randn(BATCH, table.embedding_dim)), torch.arange(BATCH) % len(names)

    def gradient(text: torch.Tensor) -> torch.Tensor:
        return torch.autograd.grad(F.cross_entropy(100 * images @ F.normalize(text).T, labels), context)[
            0
        ].flatten()

    ours = gradient(load_transformer(model, Runtime.choose("cpu").precision).encode_soft(contexts, endings))
    start = time.process_time()
    theirs = [gradient(tower(ids["input_ids"]).pooler_output) for _ in range(steps)]
    return (time.process_time() - start) / steps, F.cosine_similarity(ours, theirs[0], dim=0).item()


def benchmark(data: str, model: str, shots: int, steps: int) -> dict[str, float]:
    """CPU seconds, which on several threads are their sum. The first run fills the caches."""
    torch.manual_seed(0)
    settings = {"data.path": data, "tune": {"backbone": model, "shots": shots, "seeds": 1, "views": 1}}
    config = resolve_config("tune", settings)
    dataset, epochs = open_dataset(config.data, all_test=True), config.tune.epochs or 0
    with tempfile.TemporaryDirectory() as run:
        tune(run, settings=settings, dataset=dataset, device="cpu", max_steps=1)
        start = time.process_time()
        tune(run, settings=settings, dataset=dataset, device="cpu")
        seed = time.process_time() - start
    names = [image_class.name for image_class in dataset.classes]
    step, agreement = plain_step(model, names, steps)
    published = published_epochs(shots, len(names)) * max(1, shots * len(names) // BATCH)
    return {
        "a whole seed of cpkp": seed,
        "one plain step": step,
        f"{epochs} plain steps, as many as ours": epochs * step,
        f"{published} plain steps, as published": published * step,
        "the cosine of the two gradients": agreement,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--model", default=PHOTO_BACKBONE)
    parser.add_argument("--shots", type=int, default=4)
    parser.add_argument(
        "--steps", type=int, default=3, help="plain steps to time; the totals are scaled from them"
    )
    for name, value in benchmark(**vars(parser.parse_args())).items():
        print(f"{name}: {value:.3f}")
