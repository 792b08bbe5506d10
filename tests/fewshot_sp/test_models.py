import os
import runpy

import numpy as np
import pytest
import torch
from helpers import PARITY_FILES

from episodes.errors import UserError
from episodes.names import ImageClass
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.config.training import ModelSettings, PromptSettings
from fewshot_sp.methods.learner import load_learner
from fewshot_sp.models import Network
from fewshot_sp.models.visformer import VARIANTS, _attend
from fewshot_sp.runs.weights import find_weights

PARITY = [
    "plain",
    "3.2_both_all",
    "3.2_both_patch",
    "3.2_both_head",
    "3.2_spatial_all",
    "3.2_channel_all",
    "3.0_both_all",
    "2.1_both_all",
]


@pytest.fixture(scope="module")
def inputs():
    return runpy.run_path(str(PARITY_FILES / "inputs.py"))


@pytest.fixture(scope="module")
def checkpoints(inputs):
    return {stage: inputs["checkpoint"](stage)["state_dict"] for stage in (2, 3)}


@pytest.fixture
def imported(tmp_path, clip_vectors):
    def load(state, **prompt):
        torch.save({"epoch": 1, "state_dict": state}, tmp_path / "authors.pth")
        config = resolve_config("cifar-fs", {"prompt": prompt, "text.encoder": clip_vectors})
        return load_learner(
            find_weights(tmp_path / "authors.pth", "cifar-fs"), config, [ImageClass("bed", "bed")]
        )

    return load


def without(state, *prefixes):
    return {key: value for key, value in state.items() if not key.startswith(prefixes)}


@pytest.mark.parametrize("entry", PARITY)
def test_features_equal_the_authors(entry, inputs, checkpoints, imported):
    expected = np.load(PARITY_FILES / "expected.npz")
    assert sorted(expected.files) == sorted(PARITY)
    layer, interaction, pooling = ("3.2_both_all" if entry == "plain" else entry).split("_")
    state = checkpoints[int(layer[0])]
    if interaction == "spatial":  # Such a run has no channel weights to save.
        state = without(state, "t2i2", "se_block")
    network = imported(state, layer=layer, interaction=interaction, pooling=pooling).network
    with torch.no_grad():
        features = network(inputs["images"](), None if entry == "plain" else inputs["text"]())
    assert np.abs(features.numpy() - expected[entry]).max() < 1e-3


def test_a_pretraining_checkpoint_has_no_prompt(checkpoints, imported):
    assert imported(without(checkpoints[3], "t2i", "se_block")).text is None


def test_the_import_is_strict(checkpoints, imported):
    with pytest.raises(UserError, match="lacks .*stage3_1"):
        imported(without(checkpoints[3], "stage3.1.attn.proj"))
    with pytest.raises(UserError, match="also has backbone.extra"):
        imported(checkpoints[3] | {"extra": torch.zeros(1)})
    with pytest.raises(UserError, match="another shape"):
        imported(checkpoints[2])


def test_a_checkpoint_cannot_run_code(imported, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match="Cannot load"):
        imported({"stem.0.weight": MakesAFolder()})
    assert not (tmp_path / "made").exists()


def test_checkpoints_test_and_train_through_init(checkpoints, fsp, cifar, clip_vectors, tmp_path):
    torch.save({"state_dict": checkpoints[3]}, tmp_path / "authors.pth")
    common = ["--init", tmp_path / "authors.pth", "--config", "cifar-fs", "--data", cifar]
    common += ["--queries", 1, "--ways", 2, "--text-encoder", clip_vectors]
    assert fsp("test", *common, "--episodes", 2)["names"] == "true"
    assert "trained or selected" in fsp("test", *common, "--dataset", "fc100", "--ways", 9, fails=True)
    assert (
        fsp("metatrain", *common, "--run", tmp_path / "run", "--max-steps", 1, "--no-validate")["steps"] == 1
    )


@pytest.mark.parametrize("backbone", VARIANTS)
def test_text_steers_every_backbone_at_every_block(backbone):
    model = ModelSettings(backbone=backbone, image_size=None if backbone.endswith(("84", "micro")) else 64)
    network = Network(model, PromptSettings()).eval()
    images = torch.randn(1, 3, *[network.preprocessing.size] * 2).expand(2, -1, -1, -1)
    plain = network(images)
    for layer in network.backbone.entries:
        network.cut, network._entry_width = network.backbone.entries[layer]
        network.add_prompt(8)
        first, second = network(images, 9 * torch.randn(2, 8))
        assert not torch.allclose(first, second, rtol=0, atol=1e-6)
        assert torch.equal(network(images), plain)


@pytest.mark.parametrize(("projector", "layers"), [("linear", 1), ("mlp", 2), ("mlp3", 3)])
def test_every_prompt_weight_learns(projector, layers):
    network = Network(ModelSettings(backbone="visformer-micro"), PromptSettings(projector=projector))
    network.add_prompt(8)
    network(torch.randn(4, 3, 32, 32), torch.randn(4, 8)).square().sum().backward()
    assert all(weight.grad.any() for weight in network.prompt.parameters())
    assert sum(isinstance(layer, torch.nn.Linear) for layer in network.prompt.spatial) == layers


def test_an_unknown_layer_lists_the_choices():
    with pytest.raises(UserError, match="2.0, 2.1, 2.2, 2.3, 3.0, 3.1, 3.2, 3.3"):
        Network(ModelSettings(), PromptSettings(layer="1.0"))


@pytest.mark.parametrize(("size", "stem"), [(33, "fine"), (34, "strided"), (84, "strided")])
def test_the_convolutional_visformer_takes_any_size(size, stem):
    network = Network(ModelSettings(backbone="visformer-conv", image_size=size, stem=stem))
    patches = network(torch.randn(2, 3, size, size), readout="patches")
    assert patches.shape == (2, network.backbone.patches, network.width)


def test_attention_is_the_same_with_and_without_gradients():
    tokens = torch.randn(3, 2, 4, 17, 32).bfloat16()
    torch.testing.assert_close(_attend(*tokens.clone().requires_grad_()), _attend(*tokens), atol=0.03, rtol=0)


@pytest.mark.parametrize("has_text", [False, True])
def test_a_mirrored_feature_is_the_mean_of_both_sides_outside_training(has_text):
    network = Network(ModelSettings(backbone="visformer-conv", mirror=True)).eval()
    network.add_prompt(8)
    plain, images, text = (
        network.unmirrored(),
        torch.randn(3, 3, 32, 32),
        torch.randn(3, 8) if has_text else None,
    )
    torch.testing.assert_close(network(images, text), (plain(images, text) + plain(images.flip(3), text)) / 2)
    assert torch.equal(network(images, text, "patches"), plain(images, text, "patches"))
    assert torch.equal(network.train()(images, text), plain.train()(images, text))


def test_batch_norm_can_be_kept_from_channels_last():
    network, layouts = Network(ModelSettings(backbone="visformer-micro")), []
    images = torch.randn(3, 3, 32, 32).contiguous(memory_format=torch.channels_last)
    before = network(images)
    network.avoid_channels_last()
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.register_forward_hook(lambda _, inputs, output: layouts.append(inputs[0].is_contiguous()))
    torch.testing.assert_close(network(images), before, atol=1e-4, rtol=0)
    assert set(layouts) == {True}
