import pytest
import torch
from helpers import MINILM

from fewshot_sp.text import transformer as module
from fewshot_sp.text.encoders import sbert
from fewshot_sp.text.transformer import load_transformer

ENDINGS = ["owl.", "great white shark.", "red fox."]


@pytest.fixture(params=["clip", "sbert", "open_clip"])
def transformer(request):
    model = {"sbert": MINILM}.get(request.param) or request.getfixturevalue(f"tiny_{request.param}")
    return load_transformer(str(model))


def test_real_words_as_a_soft_prompt_give_the_encoders_own_output(transformer):
    context = transformer.word_vectors("a photo of").expand(3, -1, -1)
    expected = transformer.encode([f"a photo of {ending}" for ending in ENDINGS])
    assert torch.allclose(transformer.encode_soft(context, ENDINGS), expected, atol=1e-5)
    assert not torch.allclose(transformer.encode_soft(context.flip(1), ENDINGS), expected, atol=1e-4)
    assert transformer.nearest_words(context[0, :1], 1) == [["a"]]


def test_a_sentence_encoder_keeps_its_own_pooling():
    assert torch.allclose(
        load_transformer(MINILM).encode(ENDINGS), torch.tensor(sbert(MINILM, ENDINGS, [])), atol=1e-5
    )


def test_many_classes_in_parts_give_the_same_gradient(transformer, monkeypatch):
    def gradient():
        context = transformer.word_vectors("a photo").repeat(3, 1, 1).requires_grad_()
        transformer.encode_soft(context, ENDINGS)[:, 0].sum().backward()
        return context.grad

    whole = gradient()
    monkeypatch.setattr(module, "_SENTENCES_AT_ONCE", 2)
    assert whole.any()
    assert torch.allclose(gradient(), whole, atol=1e-4)
