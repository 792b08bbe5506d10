import shutil

import pytest
import timm
import torch
import transformers
from helpers import DINO, QUICK, RESNET
from PIL import Image

from episodes.errors import UserError
from episodes.loader import centre_crop, normalised
from fewshot_sp.config.training import ModelSettings, PromptSettings
from fewshot_sp.evaluation import evaluate
from fewshot_sp.models import Network
from fewshot_sp.training import metatrain


@pytest.fixture(scope="module")
def tiny_vit(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vit")
    shape = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.ViTConfig(image_size=32, patch_size=8, initializer_range=0.2, **shape)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 32, "width": 32}).save_pretrained(folder)
    return folder


def network_of(name, size=None, **prompt):
    return Network(ModelSettings(backbone=str(name), image_size=size), PromptSettings(**prompt)).eval()


@pytest.mark.parametrize("family", ["dinov2", "vit", "clip", "timm"])
@torch.no_grad()
def test_features_equal_the_models_own(family, tiny_vit, tiny_clip):
    name = {"dinov2": DINO, "vit": tiny_vit, "clip": tiny_clip, "timm": RESNET}[family]
    network = network_of(name)
    images = torch.randn(2, 3, *[network.preprocessing.size] * 2)
    if family == "timm":
        expected = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()(images)
    elif family == "clip":
        clip = transformers.CLIPModel.from_pretrained(name)
        expected = clip.visual_projection(clip.vision_model(images).pooler_output)
    else:
        expected = transformers.AutoModel.from_pretrained(name)(images).last_hidden_state[:, 0]
    assert torch.allclose(network(images), expected, atol=1e-3)


def test_preprocessing_is_the_models_own(photos):
    photo = Image.open(min((photos / "bonsai").iterdir())).convert("RGB")
    expected = transformers.AutoImageProcessor.from_pretrained(DINO)(photo, return_tensors="pt").pixel_values
    preprocessing = network_of(DINO).preprocessing
    assert (normalised(centre_crop(photo, preprocessing)[None], preprocessing) - expected).abs().mean() < 0.08


@pytest.mark.parametrize("name", ["vit", RESNET, "resnet-12", "conv-4"])
def test_text_steers_at_every_entry(name, tiny_vit):
    network = network_of(tiny_vit if name == "vit" else name, 32)
    images = torch.randn(1, 3, 32, 32).expand(2, -1, -1, -1)
    for entry in network.backbone.entries.values():
        network.cut, network._entry_width = entry
        network.add_prompt(8)
        first, second = network(images, 30 * torch.randn(2, 8))
        assert first.shape == (network.width,)
        assert not torch.equal(first, second)
    assert (network.prompt.spatial is None) == (name != "vit")


def test_convolutions_refuse_a_prompt_token():
    with pytest.raises(UserError, match="only the channel interaction"):
        network_of("conv-4", interaction="spatial")


def test_a_pretrained_backbone_needs_no_pretraining_and_its_run_needs_no_hub(
    tiny_vit, cifar, clip_vectors, tmp_path
):
    model = shutil.copytree(tiny_vit, tmp_path / "model")
    settings = {"model.backbone": model, "data.dataset": "cifar-fs", "data.path": cifar}
    untrained = evaluate(settings=QUICK | settings)
    metatrain(
        tmp_path / "run",
        settings=QUICK | settings | {"text.encoder": clip_vectors, "metatrain.tune": "support-tail"},
    )
    shutil.rmtree(model)
    result = evaluate(tmp_path / "run")
    assert (result["head"], result["outside_data"], untrained["outside_data"]) == ("aligned", True, True)
    plain = evaluate(tmp_path / "run", settings={"test.names": "none", "test.head": "prototype"})
    assert plain["accuracy"] == untrained["accuracy"]


def test_protonet_trains_from_scratch(cifar, tmp_path):
    metatrain(tmp_path, config="protonet", settings=QUICK | {"data.path": cifar})
    result = evaluate(tmp_path)
    assert (result["head"], result["outside_data"]) == ("euclidean", False)
    assert result["accuracy"] - result["ci95"] > 20
    assert evaluate(tmp_path, settings={"test.head": "simpleshot"})["accuracy"] > 20  # Fitted on demand.
