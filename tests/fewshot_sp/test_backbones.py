import shutil

import pytest
import timm
import torch
import transformers
from generated import picture
from helpers import DINO, QUICK, RESNET, options
from PIL import Image

from episodes.errors import UserError
from episodes.loader import centre_crop, normalised
from fewshot_sp.config.registries import BACKBONES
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


@pytest.mark.parametrize("family", ["dinov2", "vit", "clip", "siglip", "timm"])
@torch.no_grad()
def test_features_equal_the_models_own(family, tiny_vit, tiny_clip, tiny_siglip):
    name = {"dinov2": DINO, "vit": tiny_vit, "clip": tiny_clip, "siglip": tiny_siglip, "timm": RESNET}[family]
    network = network_of(name)
    images = torch.randn(2, 3, *[network.preprocessing.size] * 2)
    if family == "timm":
        expected = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0).eval()(images)
    elif family == "clip":
        clip = transformers.CLIPModel.from_pretrained(name)
        expected = clip.visual_projection(clip.vision_model(images).pooler_output)
    elif family == "siglip":
        expected = transformers.SiglipModel.from_pretrained(name).vision_model(images).pooler_output
    else:
        expected = transformers.AutoModel.from_pretrained(name)(images).last_hidden_state[:, 0]
    assert torch.allclose(network(images), expected, atol=1e-3)


def test_preprocessing_is_the_models_own(photos):
    photo = Image.open(min((photos / "bonsai").iterdir())).convert("RGB")
    expected = transformers.AutoImageProcessor.from_pretrained(DINO)(photo, return_tensors="pt").pixel_values
    preprocessing = network_of(DINO).preprocessing
    assert (normalised(centre_crop(photo, preprocessing)[None], preprocessing) - expected).abs().mean() < 0.08


@pytest.mark.parametrize("name", ["vit", RESNET])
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


@pytest.mark.parametrize("name", list(BACKBONES))
@torch.no_grad()
def test_every_backbone_keeps_the_interface(name):
    torch.manual_seed(0)
    network = network_of(name, None if name.endswith("84") else 32)
    backbone, images = network.backbone, torch.randn(3, 3, *[network.preprocessing.size] * 2)
    plain, patches = network(images), network(images, readout="patches")
    assert plain.shape == (3, network.width)
    assert patches.ndim == 3
    assert network(images, readout="layers").shape == (3, sum(network.widths("layers")))
    assert not backbone.outside_data
    torch.testing.assert_close(network(images[1:2]), plain[1:2], atol=1e-4, rtol=1e-3)  # Images stay apart.
    for network.cut, network._entry_width in backbone.entries.values():
        network.add_prompt(8)
        tokens = network.trunk(images[[0, 0]])
        first, second = network.tail(tokens, 30 * torch.randn(2, 8))
        assert not torch.equal(first, second)
        torch.testing.assert_close(network.tail(tokens)[0], plain[0], atol=1e-4, rtol=1e-3)


@pytest.fixture(scope="module", params=["center", "squash"])
def registered(request):
    """A model that a user registers with timm, with no weights."""

    def create(pretrained=False, **options):
        net = timm.models.ResNet(timm.models.resnet.BasicBlock, (1,) * 4, num_classes=0, channels=(8,) * 4)
        net.pretrained_cfg = {"input_size": (3, 48, 48), "crop_pct": 0.8, "crop_mode": request.param}
        return net

    create.__name__, create.__module__ = f"own_{request.param}", "helpers"
    return timm.models.register_model(create).__name__


def test_preprocessing_follows_timms_crop_mode(registered):
    network, photo = network_of(registered), picture("fox", 0, (240, 120))
    theirs = timm.data.create_transform(**timm.data.resolve_model_data_config(network.backbone.net))
    ours = normalised(centre_crop(photo, network.preprocessing)[None], network.preprocessing)
    assert (ours - theirs(photo)).abs().mean() < 0.03


def test_a_timm_model_without_weights_has_seen_no_outside_data(registered, fsp, caltech, tmp_path):
    settings = options(QUICK | {"pretrain.epochs": 1})
    fsp("pretrain", "--backbone", registered, "--data", caltech, "--run", tmp_path, *settings)
    assert fsp("test", "--run", tmp_path)["outside_data"] is False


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
