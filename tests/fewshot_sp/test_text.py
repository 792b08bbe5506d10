import shutil

import numpy as np
import pytest
import torch
from helpers import MINILM, shared

from episodes.errors import UserError
from episodes.names import ImageClass, name_classes
from fewshot_sp.config.resolution import resolve_config
from fewshot_sp.config.text import TextSettings
from fewshot_sp.methods.learner import new_text
from fewshot_sp.text import FixedText
from fewshot_sp.text.encoders import encode_classes

CLASSES = name_classes(["Maple_Tree", "oak_tree", "tiger"])


def encode(encoder, model=None, classes=CLASSES):
    return encode_classes(TextSettings(encoder=str(encoder), model=model and str(model)), classes)


@pytest.fixture
def glove():
    return shared("data/text/glove.6B.50d.subset.txt")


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


def test_glove_is_the_mean_of_lower_cased_words(glove, tmp_path, monkeypatch):
    lines = glove.read_text().splitlines()
    table = {word: np.array(values, float) for word, *values in map(str.split, lines)}
    expected = np.mean([table[word] for word in ["a", "photo", "of", "maple", "tree"]], axis=0)
    assert np.allclose(encode("glove", glove)[0], expected, atol=1e-6)

    # gensim's downloader hands over word2vec's format, which has a header.
    (tmp_path / "download.txt").write_text("\n".join([f"{len(lines)} 50", *lines]))
    paths = {"glove-wiki-gigaword-50": str(tmp_path / "download.txt")}
    monkeypatch.setattr("gensim.downloader.load", lambda name, return_path: paths[name])
    assert np.allclose(encode("glove", "glove-wiki-gigaword-50")[0], expected, atol=1e-6)


def test_a_name_that_glove_lacks_is_an_error(glove):
    with pytest.raises(UserError, match="No word .*: zzyzxq"):
        encode("glove", glove, name_classes(["tiger", "zzyzxq"]))


@pytest.mark.parametrize("encoder", ["clip", "sbert", "glove"])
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
        text = FixedText.of(TextSettings(encoder=encoder, model=str(model)), CLASSES)
        text.calibrate(CLASSES[:2])
        assert np.allclose(text(CLASSES).norm(dim=1), length)


def test_new_names_need_the_encoder_that_was_trained_with(tmp_path):
    (tmp_path / "glove.txt").write_text("cat 1 0\ndog 0 1\nowl 1 1\nfox 2 1\n")
    text = FixedText.of(
        TextSettings(encoder="glove", model=str(tmp_path / "glove.txt")), name_classes(["cat", "dog"])
    )
    assert text.encode([ImageClass("owl", "owl")]).tolist() == [[1, 1]]
    (tmp_path / "glove.txt").write_text("cat 5 5\nfox 2 1\n")
    with pytest.raises(UserError, match="no longer gives"):
        text.encode([ImageClass("fox", "fox")])


def test_ensembles_descriptions_and_definitions_enrich_a_name():
    bird, machine = encode("sbert", MINILM, name_classes(["heron", "excavator"]))

    def leaning(image_class, **text):
        config = resolve_config("shapes", {"text": text | {"centre": False}})
        classes = [image_class, *name_classes(["stork", "flamingo", "ibis"])]
        return (new_text(config, classes, classes)(classes)[0].numpy() / 9) @ (bird - machine)

    crane = ImageClass("crane", "crane")
    plain = leaning(crane)
    assert leaning(crane, ensemble=True) == pytest.approx(plain, abs=0.1)
    assert leaning(crane, ensemble=True) != plain
    assert leaning(ImageClass("crane", "crane", "a wading bird")) > plain + 0.03
    assert leaning(crane, definitions="ancestors") > leaning(crane, definitions="own") > plain + 0.03
