"""What every method must do. Their formulas are in test_method_formulas.py."""

import pytest
import torch
from generated import write_thumbnails

from episodes.errors import UserError
from fewshot_sp.config import resolve_config
from fewshot_sp.config.registries import METHODS
from fewshot_sp.config.training import MetatrainSettings, ModelSettings
from fewshot_sp.heads import Support
from fewshot_sp.heads.scoring import fitted
from fewshot_sp.methods import Method, Setup
from fewshot_sp.models import Network
from fewshot_sp.runs.tensors import read_weights, state_digest

SMALL = {
    "matching-net": {"context_steps": 2},
    "maml": {"steps": 2},
    "baseline++": {"steps": 5},
    "deepbdc": {"channels": 16},
    "semfew": {"hidden": 32},
}
EPISODE = {"episodes": 2, "queries": 2}


@pytest.mark.parametrize("name", list(METHODS))
def test_neither_padding_nor_other_queries_nor_other_episodes_change_an_answer(name):
    torch.manual_seed(0)
    kind, network = METHODS.subclass(name, Method), Network(ModelSettings(backbone="conv-4", image_size=32))
    settings = MetatrainSettings(method=name, options=SMALL.get(name, {}))
    method = kind(Setup(network, settings, 6 if kind.names == "required" else None, 4)).eval()
    with torch.no_grad():
        features = network.eval()(torch.randn(20, 3, 32, 32), None, method.needs.readout).unflatten(
            0, (2, 10)
        )
    examples, query = (features / features.std()).split([6, 4], dim=1)
    labels, text = torch.tensor([[0, -1, 1, 2, -1, 1], [2, 2, 1, 0, 0, 0]]), torch.randn(2, 3, 6)
    together = fitted(method, Support(examples, examples, labels, 3, text))(query)
    real = examples[:1, labels[0] >= 0]
    alone = fitted(method, Support(real, real, labels[:1, labels[0] >= 0], 3, text[:1]))(query[:1, :1])
    assert together[0, 0].std() > 1e-5
    torch.testing.assert_close(together[:1, :1], alone, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", list(METHODS))
def test_it_trains_tests_and_predicts(name, metatrain_cifar, cifar, tmp_path, fsp):
    """With names wherever they can enter."""
    has_names = METHODS.subclass(name, Method).names != "impossible"
    settings = {
        "metatrain": {"method": name, "options": SMALL.get(name, {}), "epochs": 1, "steps_per_epoch": 2},
        "metatrain.cached_images": 1,
        "metatrain.queries": 1,
        "metatrain.max_shots": 2,
        "validation": EPISODE | {"images_per_class": 1, "align": False},
    } | ({} if has_names else {"text.encoder": "none"})
    run = tmp_path / "run"
    assert metatrain_cifar(run, settings) == metatrain_cifar(run, settings)
    result = fsp("test", "--run", run, "--ways", "2-3", "--shots", "1-2", "--episodes", 2, "--queries", 1)
    assert (result["method"], result["names"]) == (name, "true" if has_names else "none")

    support = write_thumbnails(tmp_path / "support", ["baby", "fox", "rose"], 2)
    first = fsp("predict", "--run", run, "--support", support, "--save", tmp_path / "saved", cifar / "fox")
    again = fsp("predict", "--classifier", tmp_path / "saved", cifar / "fox")
    assert len(first["predictions"]) == 8
    for ours, loaded in zip(first["predictions"], again["predictions"], strict=True):
        assert (loaded["label"], loaded["probability"]) == (ours["label"], pytest.approx(ours["probability"]))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"metatrain.method": "maml"}, "maml cannot use class names"),
        ({"metatrain.method": "am3", "text.encoder": "none"}, "am3 builds its prototypes from class names"),
        ({"metatrain.method": "anil", "metatrain.options": {"step": 2}}, "options of anil are: steps"),
    ],
)
def test_what_a_method_cannot_take_is_refused(settings, message, metatrain_cifar, tmp_path):
    with pytest.raises(UserError, match=message):
        metatrain_cifar(tmp_path / "run", settings)


def test_the_shared_tail_has_its_own_rate_until_the_backbones_is_changed(metatrain_cifar, tmp_path):
    def weights(name, **rates):
        settings = {"text.encoder": "none", "metatrain": {"cached_images": 1, **rates}}
        metatrain_cifar(tmp_path / name, settings, validate=False, max_steps=1)
        return state_digest(read_weights(tmp_path / name / "metatrain/weights.safetensors"))

    assert weights("tail", tail_lr=0.01) == weights("backbone", backbone_lr=0.01) != weights("recipe")


def test_a_pretraining_is_repeated_whatever_meta_training_will_tune(pretrain_cifar, tmp_path):
    first = pretrain_cifar(tmp_path, {"metatrain.tune": "tail"}, max_steps=1, validate=False)
    assert pretrain_cifar(tmp_path, {"metatrain.tune": "prompt"}, max_steps=1, validate=False) == first


def test_a_recipe_follows_from_the_method_and_the_dataset():
    def recipe(method, dataset, **options):
        return resolve_config(None, {"metatrain": {"method": method, **options}, "data.dataset": dataset})

    assert recipe("r2d2", "cub").metatrain.from_scratch
    assert not recipe("feat", "cifar-fs").metatrain.from_scratch
    assert all(recipe(method, "omniglot").model.image_size == 28 for method in METHODS)
    options = recipe("maml", "omniglot", options={"first_order": True}).metatrain.options
    assert options.keys() == {"lr_per_way", "steps", "lr", "first_order"}
