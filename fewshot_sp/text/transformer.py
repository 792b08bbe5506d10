"""Frozen text transformers that also take soft prompts: vectors in place of some words."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from episodes.errors import UserError
from fewshot_sp.models.downloads import (
    OPEN_CLIP,
    is_vision_language,
    load_once,
    load_open_clip,
    load_sbert,
    load_text_tower,
)
from fewshot_sp.models.inference import for_inference
from fewshot_sp.runtime import Runtime

Tokens = dict[str, Tensor]

_PLACEHOLDER = "x "  # One token in every vocabulary.
_SENTENCES_AT_ONCE = 128


@dataclass(frozen=True)
class TextTransformer:
    """Not a module, so that its weights are in no optimiser and no checkpoint."""

    module: nn.Module
    table: nn.Embedding
    tokenize: Callable[[list[str]], Tokens]
    run: Callable[[Tokens], Tensor]
    spell: Callable[[int], str]
    precision: str = "fp32"  # Of its matrix products.

    def __post_init__(self) -> None:
        self.module.eval().requires_grad_(False)

    @classmethod
    def vision_language(cls, model: str, runtime: Runtime | None = None) -> "TextTransformer":
        """The text tower of CLIP or SigLIP, with its own tokenising and pooling.

        Given a `runtime`, it works in that one's precision, and takes no gradients.
        """
        precision = runtime.precision if runtime else "fp32"
        if model.startswith(OPEN_CLIP):
            return cls.open_clip(model, precision)
        network, tokenizer = load_text_tower(model)
        network = for_inference(network, runtime) if runtime else network
        is_clip = hasattr(network, "text_projection")
        if not is_clip:
            _compute_only_last_position(getattr(network, "text_model", network).encoder.layers[-1])

        def tokenize(texts: list[str]) -> Tokens:
            # SigLIP was trained on lower case at the full length with no mask, and pools the last position.
            return tokenizer(
                texts if is_clip else [text.lower() for text in texts],
                padding=True if is_clip else "max_length",
                truncation=True,
                max_length=network.config.max_position_embeddings,
                return_attention_mask=is_clip,
                return_tensors="pt",
            )

        return cls(
            network,
            network.get_input_embeddings(),
            tokenize,
            lambda tokens: network(**tokens)["text_embeds" if is_clip else "pooler_output"],
            lambda token: tokenizer.decode([token]).strip(),
            precision,
        )

    @classmethod
    def open_clip(cls, model: str, precision: str) -> "TextTransformer":
        network, tokenizer = load_open_clip(model)
        return cls(
            network,
            getattr(network, "text", network).token_embedding,  # A CustomTextCLIP has a tower apart.
            lambda texts: {"input_ids": tokenizer(texts)},
            lambda tokens: network.encode_text(tokens["input_ids"]),
            lambda token: getattr(tokenizer, "tokenizer", tokenizer).decode([token]).strip(),
            precision,
        )

    @classmethod
    def sbert(cls, model: str) -> "TextTransformer":
        network = load_sbert(model)
        tokenizer, longest = network.tokenizer, network.max_seq_length
        return cls(
            network,
            network[0].auto_model.get_input_embeddings(),
            lambda texts: tokenizer(
                texts, padding=True, truncation=True, max_length=longest, return_tensors="pt"
            ),
            lambda tokens: network(dict(tokens))["sentence_embedding"],
            lambda token: tokenizer.decode([token]),
        )

    @functools.cached_property
    def width(self) -> int:
        return self.encode(["a"]).shape[1]

    @functools.cached_property
    def token_spread(self) -> float:
        """The deviation of the word vectors, which differs twentyfold between models."""
        return self.table.weight.std().item()

    @torch.no_grad()
    def encode(self, sentences: Sequence[str]) -> Tensor:
        """(sentences, width). Those of a length go together, which saves padding."""
        order = torch.tensor([len(sentence) for sentence in sentences]).argsort(stable=True)
        batches = ([sentences[index] for index in part.tolist()] for part in order.split(_SENTENCES_AT_ONCE))
        return torch.cat([self._run(self._tokens(batch)) for batch in batches]).cpu()[order.argsort()]

    def encode_soft(self, context: Tensor, endings: Sequence[str]) -> Tensor:
        """(sentences, width). Each is any start token, its row of `context`, and its ending.

        Args:
            context: (sentences, n, token width), where n may be 0.
            endings: The words after the context.
        """
        self.module.to(context.device)
        parts = [
            slice(start, start + _SENTENCES_AT_ONCE) for start in range(0, len(endings), _SENTENCES_AT_ONCE)
        ]
        if len(parts) == 1 or not torch.is_grad_enabled():
            return torch.cat([self._soft(context[part], endings[part]) for part in parts])
        # Recomputing each part in the backward pass keeps memory flat in the number of classes.
        return torch.cat(
            [checkpoint(self._soft, context[part], endings[part], use_reentrant=False) for part in parts]
        )

    def word_vectors(self, text: str) -> Tensor:
        """(tokens, token width): the context that stands for real words."""
        ids, start = self._ids(text), self._start
        return self.table.weight[ids[start : ids.index(self._ids("")[start], start)]]

    def nearest_words(self, vectors: Tensor, count: int) -> list[list[str]]:
        """For each of `vectors` (n, token width), the `count` tokens of highest cosine."""
        words = self.table.weight.to(vectors.device)
        nearest = (vectors @ words.T / words.norm(dim=1).clamp(min=1e-12)).topk(count).indices
        return [[self.spell(token) for token in row] for row in nearest.tolist()]

    @functools.cached_property
    def _start(self) -> int:
        """How many tokens precede the first word: CLIP and BERT have one, and SigLIP none."""
        return int(self._ids("")[0] == self._ids("x")[0])

    def _soft(self, context: Tensor, endings: Sequence[str]) -> Tensor:
        start, length = self._start, context.shape[1]
        tokens = self._tokens([_PLACEHOLDER * length + ending for ending in endings])
        if tokens["input_ids"].shape[1] < start + length + 2:
            raise UserError(f"{length} context tokens leave this text model no room for a name. Use fewer.")

        # transformers' CLIP takes no `inputs_embeds`, but every family looks its words up in a table.
        def overwrite(table: nn.Module, ids: object, words: Tensor) -> Tensor:
            return torch.cat([words[:, :start], context.to(words.dtype), words[:, start + length :]], dim=1)

        with self.table.register_forward_hook(overwrite):
            return self._run(tokens)

    def _run(self, tokens: Tokens) -> Tensor:
        with Runtime(self.table.weight.device, self.precision).autocast():
            return self.run(tokens).float()

    def _ids(self, text: str) -> list[int]:
        return self.tokenize([text])["input_ids"][0].tolist()

    def _tokens(self, sentences: list[str]) -> Tokens:
        return {key: value.to(self.table.weight.device) for key, value in self.tokenize(sentences).items()}


def _compute_only_last_position(block: Any) -> None:
    """For the last block of a tower that pools there. Its row is broadcast over the unread ones."""
    for layer in (block.self_attn.out_proj, block.mlp):
        layer.register_forward_pre_hook(_last_position)


def _last_position(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
    return inputs[0][:, -1:]


def load_transformer(model: str, precision: str = "fp32") -> TextTransformer:
    """Of whichever family the model is, shared by all its users. A sentence encoder stays in fp32."""
    return load_once(_transformer, model, precision)


def _transformer(model: str, precision: str) -> TextTransformer:
    if not is_vision_language(model):
        return TextTransformer.sbert(model)
    transformer = TextTransformer.vision_language(model)
    if precision == "bf16":
        for layer in transformer.module.modules():
            if type(layer) is nn.Linear:  # Cast once, as autocast would for every step.
                layer.weight.data = layer.weight.data.bfloat16()
        if choose := getattr(transformer.module, "set_attn_implementation", None):
            choose("eager")  # On a CPU, fused attention's backward pass in bf16 takes a fifth of a step.
    return replace(transformer, precision=precision)
