import gzip
import shutil

import numpy as np
import pytest
import torch
from helpers import MINILM

from episodes.errors import UserError
from episodes.names import ImageClass, name_classes
from fewshot_sp.config.registries import TEXT_SOURCES
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.config.text import KnowledgeSettings, TextSettings
from fewshot_sp.methods.learner import load_learner, new_text
from fewshot_sp.models.downloads import load_open_clip
from fewshot_sp.runs import Run
from fewshot_sp.runs.weights import find_weights
from fewshot_sp.text import TextRecipe, text_source
from fewshot_sp.text import glove as glove_module
from fewshot_sp.training import metatrain

CLASSES = name_classes(["Maple_Tree", "oak_tree", "tiger"])
WORDS = "a photo of the maple oak tree tiger can fire mouse hamster laptop rat joystick okapi"
TABLE = dict(zip(WORDS.split(), np.random.RandomState(0).randn(16, 8).round(3), strict=True))


def source(encoder, model=None, splits=(CLASSES,), knowledge=None, **text):
    settings = TextSettings(encoder=str(encoder), model=model and str(model), **text)
    return text_source(settings.encoder).create(
        TextRecipe(settings, KnowledgeSettings(**knowledge or {})), splits
    )


def encode(encoder, model=None, classes=CLASSES, **text):
    return source(encoder, model, [classes], **text).encode(classes).numpy()


def mean_of(words):
    return np.mean([TABLE[word] for word in words.split()], axis=0)


@pytest.fixture
def glove(tmp_path):
    rows = (" ".join([word, *map(str, vector)]) + "\n" for word, vector in TABLE.items())
    (tmp_path / "glove.txt").write_text("".join(rows))
    return tmp_path / "glove.txt"


@pytest.fixture(params=list(TEXT_SOURCES))
def entry(request):
    """Each registered source, with a small model."""
    fixture = {"clip": "tiny_clip", "siglip": "tiny_siglip", "glove": "glove"}.get(request.param)
    return request.param, request.getfixturevalue(fixture) if fixture else MINILM


def test_a_source_gives_distinct_vectors_that_survive_saving_and_takes_new_names(entry, tmp_path):
    text = source(*entry).eval()
    text.calibrate(CLASSES)
    vectors = text(CLASSES)
    assert vectors.shape == (3, text.width)
    assert torch.allclose(vectors.norm(dim=1), text.length)
    assert torch.pdist(vectors).min() > 1e-3

    text.save(tmp_path)
    loaded = type(text).load(text.recipe, tmp_path).eval()
    loaded.load_state_dict(text.state_dict())
    assert torch.allclose(loaded(CLASSES), vectors, atol=1e-5)
    new = name_classes(["okapi"])
    assert torch.allclose(loaded(new), text(new), atol=1e-4)


@pytest.mark.parametrize("rich", [False, True])
def test_no_splits_names_change_an_earlier_splits_vectors(entry, rich):
    train, val = name_classes(["mouse", "tiger"]), name_classes(["oak tree", "maple"])
    options = {"definitions": "own", "knowledge": {"shuffle_entities": True, "blend": 1}} if rich else {}
    first, second = (
        source(*entry, [train, val, test], **options).eval()
        for test in (
            name_classes(["hamster", "rat"]),
            [ImageClass("2", "mouse"), *name_classes(["laptop", "joystick"])],
        )
    )
    assert torch.equal(first.encode(train + val), second.encode(train + val))


def test_sbert_knows_that_trees_are_alike():
    maple, oak, tiger = encode("sbert", MINILM)
    assert maple @ oak > maple @ tiger + 0.1


def test_clip_gives_the_models_projected_features(tiny_clip):
    from transformers import AutoTokenizer, CLIPModel

    tokens = AutoTokenizer.from_pretrained(tiny_clip)(["A photo of tiger"], return_tensors="pt")
    expected = CLIPModel.from_pretrained(tiny_clip)(
        **tokens, pixel_values=torch.zeros(1, 3, 32, 32)
    ).text_embeds
    tiger = encode("clip", tiny_clip)[2]
    assert np.allclose(tiger / np.linalg.norm(tiger), expected[0].detach(), atol=1e-5)


def test_glove_drops_stop_words_as_the_authors_tokeniser_does(glove, caplog):
    from sentence_transformers.sentence_transformer.modules.tokenizer import WhitespaceTokenizer

    classes = name_classes(["Maple_Tree", "fire tiger", "can"])
    tokens = [WhitespaceTokenizer(list(TABLE)).tokenize(f"A photo of {entry.name}") for entry in classes]
    expected = [np.array(list(TABLE.values()))[row].mean(axis=0) for row in tokens]
    assert np.allclose(expected[0], mean_of("photo maple tree"))
    assert np.allclose(encode("glove", glove, classes), expected, atol=1e-6)
    assert "only the template stands for them: can." in caplog.text
    kept = encode("glove", glove, classes, stop_words="keep")  # The cache must tell the two apart.
    assert np.allclose(kept[0], mean_of("a photo of maple tree"), atol=1e-6)


def test_a_glove_run_that_records_no_stop_words_keeps_them_for_new_names(
    pretrained, cifar_fs, glove, tmp_path
):
    words = {word for entry in cifar_fs.classes for word in entry.name.lower().split()} - TABLE.keys()
    with glove.open("a") as file:
        file.writelines(f"{word} {number} 1 0 0 0 0 0 0\n" for number, word in enumerate(words))
    settings = {"text": {"encoder": "glove", "model": glove, "stop_words": "keep"}, "metatrain.epochs": 1}
    metatrain(tmp_path / "run", init=pretrained, settings=settings)
    stage = Run(tmp_path / "run").metatrain
    stored = stage.path / "config.yaml"
    stored.write_text(stored.read_text().replace("  stop_words: keep\n", ""))
    assert "stop_words" not in stored.read_text()
    text = load_learner(find_weights(stage.path), stage.config()).text
    assert np.allclose(text.encode(name_classes(["okapi"]))[0], mean_of("a photo of okapi"), atol=1e-6)


def test_glove_reads_what_gensim_downloads(glove, tmp_path, monkeypatch):
    pytest.importorskip("gensim")
    (tmp_path / "download.gz").write_bytes(gzip.compress(b"16 8\n" + glove.read_bytes()))
    paths = {"glove-wiki-gigaword-50": str(tmp_path / "download.gz")}
    monkeypatch.setattr("gensim.downloader.load", lambda name, return_path: paths[name])
    assert np.array_equal(encode("glove", "glove-wiki-gigaword-50"), encode("glove", glove))


def test_glove_needs_gensim_only_to_download(glove, monkeypatch):
    monkeypatch.setattr(glove_module, "find_spec", lambda name: None)
    assert np.allclose(encode("glove", glove)[2], mean_of("photo tiger"), atol=1e-6)
    with pytest.raises(UserError, match="Give --text-model a GloVe text file"):
        encode("glove")


@pytest.mark.parametrize(("weights", "expected"), [("openai", True), ("laion2b_s34b_b79k", False)])
def test_open_clip_takes_the_activation_that_its_weights_were_trained_with(weights, expected, monkeypatch):
    asked = {}
    monkeypatch.setattr(
        "open_clip.create_model", lambda *names, **options: asked.update(options) or torch.nn.ReLU()
    )
    load_open_clip(f"open_clip:ViT-B-32/{weights}")
    assert asked == {"force_quick_gelu": expected}


def test_a_name_that_glove_lacks_is_an_error(glove):
    with pytest.raises(UserError, match="No word .*: zzyzxq"):
        encode("glove", glove, name_classes(["tiger", "zzyzxq"]))


@pytest.mark.parametrize("encoder", ["clip", "siglip", "sbert", "glove"])
def test_a_model_that_cannot_be_loaded_is_an_error(encoder, tmp_path):
    (tmp_path / "config.json").write_text("not a model\nat all, really\n")
    with pytest.raises(UserError, match="Cannot load the"):
        encode(encoder, tmp_path / "config.json" if encoder == "glove" else tmp_path)


def test_nothing_stands_in_for_clip(tiny_clip, tmp_path):
    with pytest.raises(UserError, match="it is a bert model"):
        encode("clip", MINILM)
    for name in ("config.json", "model.safetensors"):
        shutil.copy(tiny_clip / name, tmp_path)
    with pytest.raises(UserError, match=r"tokenizer|Cannot load"):
        encode("clip", tmp_path)


def test_a_file_is_matched_by_name_not_order(clip_vectors):
    file = np.load(clip_vectors)
    assert np.array_equal(encode(clip_vectors)[0], file["features"][list(file["names"]).index("maple_tree")])
    with pytest.raises(UserError, match="no vector for these classes: okapi"):
        encode(clip_vectors, classes=name_classes(["tiger", "okapi"]))


def test_a_file_of_pickled_objects_is_refused(tmp_path):
    np.savez(tmp_path / "a.npz", names=np.array(["tiger"], object), features=np.ones((1, 4)))
    with pytest.raises(UserError, match="plain arrays"):
        encode(tmp_path / "a.npz")


def test_bare_numbers_are_refused():
    with pytest.raises(UserError, match="--class-names"):
        encode("sbert", MINILM, name_classes(["1", "2"]))


def test_lengths_are_as_published(tiny_clip, glove):
    for encoder, model, length in [
        ("glove", glove, 9),
        ("clip", tiny_clip, np.linalg.norm(encode("clip", tiny_clip)[:2], axis=1).mean()),
    ]:
        text = source(encoder, model)
        text.calibrate(CLASSES[:2])
        assert np.allclose(text(CLASSES).norm(dim=1), length)


def test_new_names_need_the_encoder_that_was_trained_with(tmp_path):
    (tmp_path / "glove.txt").write_text("cat 1 0\ndog 0 1\nowl 1 1\nfox 2 1\n")
    text = source("glove", tmp_path / "glove.txt", [name_classes(["cat", "dog"])])
    assert text.encode([ImageClass("owl", "owl")]).tolist() == [[1, 1]]
    (tmp_path / "glove.txt").write_text("cat 5 5\nfox 2 1\n")
    with pytest.raises(UserError, match="no longer gives"):
        text.encode([ImageClass("fox", "fox")])


def test_ensembles_descriptions_and_definitions_enrich_a_name():
    bird, machine = encode("sbert", MINILM, name_classes(["heron", "excavator"]))

    def leaning(image_class, **text):
        config = resolve_config("shapes", {"text": text | {"centre": False}})
        classes = [image_class, *name_classes(["stork", "flamingo", "ibis"])]
        return (new_text(config, [classes])(classes)[0].numpy() / 9) @ (bird - machine)

    crane = ImageClass("crane", "crane")
    plain = leaning(crane)
    assert leaning(crane, ensemble=True) == pytest.approx(plain, abs=0.1)
    assert leaning(crane, ensemble=True) != plain
    assert leaning(ImageClass("crane", "crane", "a wading bird")) > plain + 0.03
    assert leaning(crane, definitions="ancestors") > leaning(crane, definitions="own") > plain + 0.03
