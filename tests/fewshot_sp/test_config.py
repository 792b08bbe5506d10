import pytest

from episodes.benchmarks import benchmarks
from episodes.errors import UserError
from fewshot_sp.config.files import named_configs
from fewshot_sp.config.resolution import resolve_config


@pytest.mark.parametrize("name", named_configs())
def test_named_configs_load(name):
    dataset = resolve_config(name).data.dataset
    assert dataset == name or name not in benchmarks()


def test_a_benchmarks_config_is_the_published_recipe():
    mini, tiered = (
        resolve_config(settings={"data.dataset": f"{name}-imagenet"}) for name in ("mini", "tiered")
    )
    assert (mini.pretrain.epochs, mini.pretrain.batch_size, mini.pretrain.repeats) == (800, 128, 2)
    assert (mini.metatrain.lr, mini.metatrain.backbone_lr, mini.metatrain.tune) == (5e-4, 1e-6, "backbone")
    assert (tiered.pretrain.epochs, tiered.metatrain.augment) == (300, tiered.pretrain.augment)


def test_a_file_extends_a_config_and_its_paths_start_beside_it(tmp_path):
    (tmp_path / "mine.yaml").write_text(
        "extends: cifar-fs-cpu\ndata: {path: images}\npretrain:\n  lr: 1e-3\n"
    )
    config = resolve_config(tmp_path / "mine.yaml", {"prompt.layer": 2.0})
    assert (config.data.path, config.pretrain.lr, config.prompt.layer) == (
        str(tmp_path / "images"),
        1e-3,
        "2.0",
    )
    assert config.model.backbone == resolve_config("cifar-fs-cpu").model.backbone != "visformer-tiny"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("pretrain: {epoch: 3}", "no setting `pretrain.epoch`. Did you mean pretrain.epochs"),
        ("pretrain: {epochs: many}", "pretrain.epochs = 'many'"),
        ("test: {episodes: 1000000000}", "less than or equal to 100000"),
        ("seed: 1\nseed: 2", "repeated on line 2"),
        ("seed: &a 1\ntest: {seed: *a}", "aliases"),
        ("seed: !!python/object/apply:os.getpid []", "not valid YAML"),
        ("", "key: value"),
        ("- seed", "key: value"),
        ("extends: bad.yaml", "extends itself"),
    ],
)
def test_bad_configs_are_refused(tmp_path, content, message):
    (tmp_path / "bad.yaml").write_text(content)
    with pytest.raises(UserError, match=message):
        resolve_config(tmp_path / "bad.yaml")


def test_what_data_options_mean_beside_a_recorded_run():
    recorded = resolve_config("cifar-fs-cpu", {"data.path": "/cifar"})

    def data(config=None, **given):
        resolved = resolve_config(config, {"data": given}, recorded).data
        return resolved.dataset, resolved.path

    assert data() == data("cifar-fs-cpu") == data(path="/cifar") == ("cifar-fs", "/cifar")
    assert data(dataset="fc100") == ("fc100", "/cifar")
    assert data("shapes", dataset="cifar-fs") == ("cifar-fs", "/cifar")
    assert data(path="/mine") == (None, "/mine")
    assert data(dataset="shapes") == ("shapes", None)


def test_another_encoder_forgets_the_old_ones_model():
    assert resolve_config("shapes", {"text.encoder": "clip"}).text.model is None


def test_a_section_that_is_commented_out_changes_nothing(tmp_path):
    (tmp_path / "mine.yaml").write_text("extends: shapes\ntext:\n  # encoder: clip\npretrain:\n  augment:\n")
    assert resolve_config(tmp_path / "mine.yaml") == resolve_config("shapes")
