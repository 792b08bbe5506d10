"""Frozen text transformers that also take soft prompts: vectors in place of some words."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from episodes.errors import UserError
from fewshot_sp.models.downloads import (
    OPEN_CLIP,
    is_vision_language,
    load_open_clip,
    load_sbert,
    load_text_tower,
    model_stamp,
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

    def __post_init__(self) -> None:
        self.module.eval().requires_grad_(False)

    @classmethod
    def vision_language(cls, model: str, runtime: Runtime | None = None) -> "TextTransformer":
        """The text tower of CLIP or SigLIP, with its own tokenising and pooling.

        Given a `runtime`, it is only for encoding under that one's autocast.
        """
        if model.startswith(OPEN_CLIP):
            return cls.open_clip(model)
        network, tokenizer = load_text_tower(model)
        network = for_inference(network, runtime) if runtime else network
        is_clip = hasattr(network, "text_projection")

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
            lambda token: tokenizer.decode([token]),
        )

    @classmethod
    def open_clip(cls, model: str) -> "TextTransformer":
        network, tokenizer = load_open_clip(model)
        return cls(
            network,
            network.token_embedding,
            lambda texts: {"input_ids": tokenizer(texts)},
            lambda tokens: network.encode_text(tokens["input_ids"]),
            lambda token: tokenizer.decode([token]).strip(),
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

    @torch.no_grad()
    def encode(self, sentences: Sequence[str]) -> Tensor:
        """(sentences, width). Those of a length go together, which saves padding."""
        order = torch.tensor([len(sentence) for sentence in sentences]).argsort(stable=True)
        batches = ([sentences[index] for index in part.tolist()] for part in order.split(_SENTENCES_AT_ONCE))
        return torch.cat([self.run(self._tokens(batch)) for batch in batches]).cpu()[order.argsort()]

    def encode_soft(self, context: Tensor, endings: Sequence[str]) -> Tensor:
        """A sentence is the start token, its row of `context` (sentences, n, width), and its ending."""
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
        empty, ids = (self._tokens([each])["input_ids"][0] for each in ("", text))
        return self.table.weight[ids[1 : ids.tolist().index(int(empty[1]), 1)]]

    def nearest_words(self, vectors: Tensor, count: int) -> list[list[str]]:
        nearest = (vectors @ F.normalize(self.table.weight).T.to(vectors.device)).topk(count).indices
        return [[self.spell(token) for token in row] for row in nearest.tolist()]

    def _soft(self, context: Tensor, endings: Sequence[str]) -> Tensor:
        length = context.shape[1]
        tokens = self._tokens([_PLACEHOLDER * length + ending for ending in endings])
        if tokens["input_ids"].shape[1] < length + 3:
            raise UserError(f"{length} context tokens leave this text model no room for a name. Use fewer.")

        # transformers' CLIP takes no `inputs_embeds`, but every family looks its words up in a table.
        def overwrite(table: nn.Module, ids: object, words: Tensor) -> Tensor:
            return torch.cat([words[:, :1], context.to(words.dtype), words[:, 1 + length :]], dim=1)

        with self.table.register_forward_hook(overwrite):
            return self.run(tokens)

    def _tokens(self, sentences: list[str]) -> Tokens:
        return {key: value.to(self.table.weight.device) for key, value in self.tokenize(sentences).items()}


def load_transformer(model: str) -> TextTransformer:
    """Of whichever family the model is. It is frozen, so all its users share it."""
    return _load(model, model_stamp(model))


@functools.lru_cache(2)
def _load(model: str, stamp: str) -> TextTransformer:
    return (TextTransformer.vision_language if is_vision_language(model) else TextTransformer.sbert)(model)
