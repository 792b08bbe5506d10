import json
import shutil

import pytest
import torch
import torch.nn.functional as F
from helpers import DINO, MINILM, RESNET, noise, opened, png, write_folders

from episodes.errors import UserError
from episodes.names import ImageClass, name_classes
from fewshot_sp.config.registries import HEADS
from fewshot_sp.config.text import TUNING_METHODS, KnowledgeSettings, TextSettings
from fewshot_sp.config.training import ModelSettings
from fewshot_sp.heads import Head, Needs, Space, Support
from fewshot_sp.heads.adapters import ProLIP, TipAdapter
from fewshot_sp.heads.choice import named_head
from fewshot_sp.runs.tensors import state_digest
from fewshot_sp.runtime import Runtime
from fewshot_sp.text import TextRecipe
from fewshot_sp.text.knowledge import KnowledgeBase, KnowledgeText
from fewshot_sp.tuning import baselines, tune
from fewshot_sp.tuning.classifier import PromptClassifier
from fewshot_sp.tuning.features import Features
from fewshot_sp.tuning.prompts import Prompts, published_epochs
from fewshot_sp.tuning.task import Task
from fewshot_sp.tuning.wording import with_curated_names, zero_shot_sentences

QUICK = {"tune": {"test_images": 2, "shots": 2, "seeds": 1, "epochs": 3}, "knowledge.score_epochs": 1}


@pytest.fixture
def tune_photos(photos, tiny_siglip, tmp_path):
    def run(settings=None, **options):
        return tune(
            tmp_path,
            settings=QUICK | {"data.path": photos, "text.model": tiny_siglip} | (settings or {}),
            **options,
        )

    return run


def test_test_images_are_fixed_first_and_never_trained_or_validated_on(photos):
    images = opened(photos).pooled()
    one, three = Task(images, 1, 2), Task(images, 3, 2)
    assert torch.equal(one.test, three.test)
    assert torch.equal(one.train(1), three.train(1)[:, :1])
    assert not torch.equal(three.train(1), three.train(2))
    assert sorted(torch.cat([three.test, three.train(1).flatten(), three.val(1)]).tolist()) == list(range(30))
    with pytest.raises(UserError, match="accordion \\(4\\)"):
        Task(images, 5, 2)


def test_the_datas_own_split_is_kept_less_copies_of_test_images(tmp_path):
    for seed, split in enumerate(["train", "val", "test"]):
        write_folders(tmp_path / split, "ab", 2, seed)
    shutil.copy(tmp_path / "test/a/0.png", tmp_path / "train/a/leak.png")
    images = opened(tmp_path, all_test=True).pooled()
    task = Task(images, 2, 8)
    for split, indices in {"train": task.train(1).flatten(), "val": task.val(1), "test": task.test}.items():
        expected = {str(tmp_path / split / name / f"{number}.png") for name in "ab" for number in (0, 1)}
        assert {images.origin(index) for index in indices} == expected


@pytest.mark.parametrize("method", dict.fromkeys([*TUNING_METHODS, *HEADS]))
def test_every_method_and_head_runs_on_siglip(tune_photos, method, tmp_path):
    if method in HEADS and named_head(method).needs.base_statistics:
        with pytest.raises(UserError, match="needs a run's base classes"):
            tune_photos({"tune.method": method})
        return
    result = tune_photos({"tune.method": method})
    assert (result["method"], result["images"], result["classes"]) == (method, 10, 5)
    assert json.loads(next(tmp_path.glob("*/result.json")).read_text()) == result
    if method in ("kp", "no-feature-loss"):
        saved = json.loads(next(tmp_path.glob("*/seed-1/knowledge.json")).read_text())
        assert saved["correlation"]["feature_loss"] == (method == "kp")
        assert bool(saved["relations"]["hypernym"]["epochs"]) == (method != "kp")


class Patches(Head):
    needs = Needs(readout="patches", text="shared", views=3)

    def fit(self, support):
        assert support.features.shape == (1, 5 * 2 * 3, 16, 32)
        assert support.text.shape == (1, 5, 32)
        centres = support.means(support.features).flatten(2)
        return lambda query: -torch.cdist(query.flatten(2), centres)


def test_a_users_head_gets_what_it_needs(tune_photos):
    assert tune_photos({"tune.method": f"{__name__}:Patches", "tune.views": None})["accuracy"] > 20
    with pytest.raises(UserError, match=r"cpkp, .*prototype"):
        tune_photos({"tune.method": "copp"})


def test_with_no_context_the_logits_are_the_models_own(photos, tiny_siglip):
    from transformers import AutoTokenizer, SiglipModel

    model, images = str(tiny_siglip), opened(photos).pooled()
    features = Features(ModelSettings(backbone=model), images, None, Runtime(torch.device("cpu"), "fp32"))
    indices, sentences = torch.arange(4), [f"{entry.name}." for entry in images.classes]
    expected = SiglipModel.from_pretrained(model)(
        **AutoTokenizer.from_pretrained(model)(
            sentences, padding="max_length", max_length=64, return_tensors="pt"
        ),
        pixel_values=features.embed("images")(indices, [None], 0)[0],
    ).logits_per_image

    base, space = KnowledgeBase(KnowledgeSettings(), model, 0), features.learner.space(Needs())
    text = KnowledgeText.of(TextRecipe(TextSettings()), [images.classes], "coop", base)
    text.context.data = text.context.data[:, :0]
    prompted = PromptClassifier(text, space.temperature, space.bias)(features(indices), images.classes)
    assert torch.allclose(prompted, expected, atol=1e-4)
    zero_shot = baselines.zero_shot(features, model, sentences, 5).logits(indices, slice(0, 5))
    assert torch.allclose(zero_shot, expected, atol=1e-4)


@pytest.fixture
def trained(monkeypatch):
    """Gathers the text sources that are tuned."""
    texts, train = [], Prompts.trained

    def spy(*arguments):
        classifier = train(*arguments)
        texts.append(classifier.text)
        return classifier

    monkeypatch.setattr(Prompts, "trained", spy)
    return texts


def test_kp_is_cpkp_before_pruning(tune_photos, trained):
    assert tune_photos()["unpruned_accuracy"] == tune_photos({"tune.method": "kp"})["accuracy"]
    cpkp, kp = trained
    assert torch.equal(cpkp.train().encode(cpkp.base_classes), kp.eval().encode(kp.base_classes))


def test_random_pruning_needs_no_training_of_its_own(tune_photos, trained):
    settings = {"knowledge.siblings": True, "knowledge.strength": 1}
    shared, own = tune_photos(settings), tune_photos(settings | {"tune.method": "random-pruning"})
    cpkp, random = trained
    assert cpkp.shape.relations[-1] == "sibling"
    assert cpkp.pruning.gains[-1, -1].isfinite()
    assert not cpkp.pruning.kept.all()
    assert torch.equal(cpkp.pruning.at_random(), random.pruning.kept)
    assert shared["randomly_pruned_accuracy"] == own["accuracy"]


@pytest.mark.parametrize("method", ["coop", "cpkp", "zero-shot", "names", "prolip"])
def test_base_to_new_gives_the_harmonic_mean_of_its_halves(tune_photos, method):
    result = tune_photos({"tune.protocol": "base-to-new", "tune.method": method})
    base, new = result["base_accuracy"], result["new_accuracy"]
    assert result["accuracy"] == result["harmonic_mean"] == pytest.approx(2 * base * new / (base + new))
    assert (base * 6 / 100, new * 4 / 100) == pytest.approx((round(base * 6 / 100), round(new * 4 / 100)))


@pytest.mark.parametrize("form", ["shr", "inductive"])
def test_new_classes_take_no_part_in_training(tune_photos, trained, photos, form, tmp_path):
    other = shutil.copytree(photos, tmp_path / "other", ignore=shutil.ignore_patterns("bonsai", "butterfly"))
    for data in (photos, write_folders(other, ["tiger", "zebra"], 2)):
        tune_photos({"tune.protocol": "base-to-new", "tune.form": form, "data.path": data})
    assert state_digest(trained[0].state_dict()) == state_digest(trained[1].state_dict())


@pytest.mark.parametrize("settings", [{"tune.form": "spe"}, {"tune.method": "linear-probe"}])
def test_base_to_new_refuses_what_has_no_answer_for_a_new_class(tune_photos, settings):
    with pytest.raises(UserError, match=r"(?i)new class"):
        tune_photos({"tune.protocol": "base-to-new"} | settings)


def test_the_published_schedule_runs_on_open_clip_and_changes_no_encoder(photos, tiny_open_clip, tmp_path):
    model, runtime = ModelSettings(backbone=tiny_open_clip), Runtime.choose()
    learner = Features(model, opened(photos).pooled(), None, runtime).learner  # `tune` shares it.
    before = state_digest(learner.state_dict())
    settings = QUICK | {"data.path": photos, "tune.backbone": tiny_open_clip, "tune.form": "spe"}
    assert tune(tmp_path, config="tune-published", settings=settings)["text_model"] == tiny_open_clip
    assert state_digest(learner.state_dict()) == before
    assert [published_epochs(shots, 100) for shots in (1, 2, 4, 8, 16)] == [50, 100, 100, 200, 200]


@pytest.mark.parametrize(
    ("settings", "searched"),
    [
        ({"tune.strengths": [0.01, 1]}, "strength"),
        ({"tune.method": "linear-probe"}, "c"),
        ({"tune.method": "tip-adapter"}, "beta"),
    ],
)
def test_settings_are_chosen_before_a_test_image_is_embedded(
    tune_photos, photos, settings, searched, monkeypatch
):
    task, events, embed = Task(opened(photos).pooled(), 2, 2), [], Features.embed
    roles = {"test": task.test, "val": task.val(1), "train": task.train(1)}

    def spy(self, readout):
        def call(indices, prompts, view):
            events.extend(role for role, own in roles.items() if torch.isin(indices, own).any())
            return embed(self, readout)(indices, prompts, view)

        return call

    monkeypatch.setattr(Features, "embed", spy)
    assert searched in tune_photos(settings)["seeds"][0]
    assert events.count("val") > 1
    assert set(events[events.index("test") :]) == {"test"}


def test_the_probe_keeps_its_usual_c_where_nothing_can_validate(tune_photos):
    assert tune_photos({"tune.method": "linear-probe", "tune.shots": 4})["seeds"][0]["c"] == 1
    assert tune_photos({"tune.method": "linear-probe"}, validate=False)["seeds"][0]["c"] == 1
    with pytest.raises(UserError, match="no images to validate on"):
        tune_photos({"tune.split": "val", "tune.shots": 4})


@pytest.mark.parametrize("backbone", [RESNET, DINO])
def test_any_image_encoder_pairs_with_a_sentence_encoder(fsp, backbone, tmp_path):
    photos = write_folders(tmp_path / "data", ["cat", "owl"], 3)
    for number, file in enumerate(sorted(photos.glob("owl/*"))):  # Cats are noise, and owls are stripes.
        file.write_bytes(png(noise(number) // 16 + (torch.arange(32) // 4 % 2 * 200).byte().numpy()[:, None]))
    pair = ["--data", photos, "--backbone", backbone, "--text-model", MINILM, "--run", tmp_path, "--shots", 1]
    pair += [
        "--set",
        "model.image_size=56",
        "tune.test_images=2",
        "tune.epochs=3",
        "tune.seeds=2",
        "tune.context_lr=0.001",
        "tune.views=1",
    ]
    result = fsp("tune", *pair)
    assert result["accuracy"] == 100
    assert result["std"] is not None
    assert "needs CLIP" in fsp("tune", *pair, "--method", "zero-shot", fails=True)


def test_zero_shot_takes_clips_seven_templates_or_the_users():
    ant, knowledge = name_classes(["ant"]), KnowledgeSettings()
    sentences = zero_shot_sentences(ant, None, knowledge)
    assert (len(sentences), sentences[0], sentences[4]) == (7, "itap of a ant.", "a ant in a video game.")
    [defined] = zero_shot_sentences(ant, "{}: {definition}", knowledge)
    assert defined.startswith("ant: social insect")


def test_imagenets_classes_take_clips_names_unless_the_user_names_them():
    classes = [*name_classes(["n02012849", "n03126707", "crane"]), ImageClass("n01440764", "doctor fish")]
    names = [entry.name for entry in with_curated_names(classes)]
    assert names == ["crane bird", "construction crane", "crane", "doctor fish"]


@pytest.fixture
def support():
    random = torch.Generator().manual_seed(0)
    examples, text = torch.randn(2, 3, 4, 8, generator=random), torch.randn(2, 3, 8, generator=random)
    return Support.of_equal_classes(examples, text)._replace(space=Space(temperature=0.01))


def test_tip_adapter_adds_its_cache_to_the_zero_shot_logits(support):
    query, keys, text = (
        F.normalize(part[0]) for part in (support.plain.flip(2), support.plain, support.text)
    )
    expected = 100 * query @ text.T + 2 * (-3 * (1 - query @ keys.T)).exp().view(12, 3, 4).sum(dim=2)
    assert torch.allclose(TipAdapter(2, 3).fit(support)(support.plain.flip(2))[0], expected, atol=1e-4)


def test_prolip_minimises_its_published_loss_in_each_episode(support):
    features, text, adapter = support.plain[1], F.normalize(support.text[1]), torch.eye(8, requires_grad=True)
    optimizer = torch.optim.Adam([adapter], lr=1e-3, eps=1e-4)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 300)
    for _ in range(300):
        loss = F.cross_entropy(100 * F.normalize(features @ adapter) @ text.T, support.labels[1])
        optimizer.zero_grad()
        (loss + (adapter - torch.eye(8)).square().sum() / 4).backward()
        optimizer.step()
        schedule.step()
    expected = 100 * F.normalize(features @ adapter) @ text.T
    assert torch.allclose(ProLIP(lr=1e-3).fit(support)(support.plain)[1], expected, atol=0.05)
