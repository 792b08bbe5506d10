import json

import pytest
import torch
from helpers import MINILM

from fewshot_sp.models.downloads import load_sbert
from fewshot_sp.text import transformer as module
from fewshot_sp.text.transformer import load_transformer

ENDINGS = ["owl.", "great white shark.", "red fox."]


@pytest.fixture(scope="module")
def tiny_custom_text(tmp_path_factory):
    """open_clip's other class of model, whose text tower is a module of its own."""
    import open_clip
    from safetensors.torch import save_model

    folder = tmp_path_factory.mktemp("custom-text")
    config = {
        "embed_dim": 8,
        "custom_text": True,
        "vision_cfg": {"image_size": 16, "layers": 1, "width": 64, "patch_size": 8},
        "text_cfg": {"width": 16, "heads": 2, "layers": 1},
    }
    (folder / "custom.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / "custom.json")
    save_model(open_clip.create_model("custom"), folder / "custom.safetensors")
    return f"open_clip:custom/{folder / 'custom.safetensors'}"


@pytest.fixture(params=["clip", "siglip", "sbert", "open_clip", "custom_text"])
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
        load_transformer(MINILM).encode(ENDINGS), torch.tensor(load_sbert(MINILM).encode(ENDINGS)), atol=1e-5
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


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("bf16", 0.05)])
def test_the_fast_siglip_step_has_the_plain_ones_output_and_gradient(tiny_siglip, precision, tolerance):
    from transformers import SiglipTextModel

    fast, plain = load_transformer(str(tiny_siglip), precision), SiglipTextModel.from_pretrained(tiny_siglip)
    context = fast.word_vectors("a photo").repeat(3, 1, 1).requires_grad_()
    words = []
    plain.get_input_embeddings().register_forward_hook(lambda table, ids, output: words.append(output))
    expected = plain(**fast.tokenize([f"a photo {ending}" for ending in ENDINGS])).pooler_output
    found = fast.encode_soft(context, ENDINGS)
    [slope], [plain_slope] = (
        torch.autograd.grad(output[:, 0].sum(), source)
        for output, source in [(found, context), (expected, words)]
    )
    for ours, theirs in [(found, expected), (slope, plain_slope[:, : context.shape[1]])]:
        assert (ours - theirs).norm() < tolerance * theirs.norm()
