import contextlib
import json
import zipfile
from importlib.util import find_spec

import hypothesis
import pytest
from generated import write_photos, write_text_vectors, write_thumbnails
from helpers import QUICK, opened, shared, unavailable

from episodes.benchmarks import benchmarks
from fewshot_sp.cli import main
from fewshot_sp.training import metatrain, pretrain

CIFAR = sorted(name for names in benchmarks()["cifar-fs"].classes.values() for name in names)
FIVE = ["accordion", "airplanes", "ant", "bonsai", "butterfly"]
CALTECH = [*FIVE, "Leopards", "Motorbikes", "anchor", "barrel", "bass", "beaver", "binocular", "brain"]
CALTECH += ["brontosaurus", "buddha", "camera"]
TOWER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}

hypothesis.settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=40, database=None
)
hypothesis.settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def _cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FSP_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("empty-cache")
    monkeypatch.setenv("FSP_CACHE", str(folder))
    return folder


@pytest.fixture(scope="session")
def cifar(tmp_path_factory):
    """Eight generated 32 px images under each of CIFAR-100's class names."""
    return write_thumbnails(tmp_path_factory.mktemp("cifar"), CIFAR, 8)


@pytest.fixture(scope="session")
def caltech(tmp_path_factory):
    """Six generated JPEGs under each of 16 of Caltech-101's class names."""
    return write_photos(tmp_path_factory.mktemp("caltech"), CALTECH, 6)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Five of `caltech`'s classes."""
    return write_photos(tmp_path_factory.mktemp("five"), FIVE, 6)


@pytest.fixture(scope="session")
def real_photos(tmp_path_factory):
    """As `photos`, but real. Only for tests whose point is real data, since they skip without it."""
    folder = tmp_path_factory.mktemp("real")
    with zipfile.ZipFile(shared("data/caltech101.zip")) as archive:
        archive.extractall(folder, [f"{name}/image_{index:04}.jpg" for name in FIVE for index in range(1, 7)])
    return folder


@pytest.fixture(scope="session")
def cifar_fs(cifar):
    return opened(cifar, dataset="cifar-fs")


@pytest.fixture(scope="session")
def clip_vectors(tmp_path_factory):
    """Generated text vectors, which tell how `cifar`'s classes look."""
    return write_text_vectors(tmp_path_factory.mktemp("text") / "clip-vit-b32-cifar100.npz", CIFAR)


@pytest.fixture(scope="session")
def pretrained(cifar, tmp_path_factory):
    run = tmp_path_factory.mktemp("pretrained")
    pretrain(run, config="cifar-fs-cpu", settings=QUICK | {"data.path": cifar})
    return run


@pytest.fixture(scope="session")
def prompted(pretrained, clip_vectors, tmp_path_factory):
    run = tmp_path_factory.mktemp("prompted")
    metatrain(run, init=pretrained, settings={"text.encoder": clip_vectors})
    return run


@pytest.fixture(scope="session")
def demo_run(tmp_path_factory):
    """All of `fsp demo`, in runs/demo under a folder of its own, with what it printed beside it."""
    folder = tmp_path_factory.mktemp("demo")
    with contextlib.chdir(folder), open("printed", "w") as file, contextlib.redirect_stdout(file):
        assert main(["demo"]) == 0
    return folder / "runs/demo"


@pytest.fixture
def pretrain_cifar(cifar):
    def run(folder, settings=None, **options):
        return pretrain(
            folder, config="cifar-fs-cpu", settings=QUICK | {"data.path": cifar} | (settings or {}), **options
        )

    return run


@pytest.fixture
def metatrain_cifar(pretrained, clip_vectors):
    def run(folder, settings=None, **options):
        return metatrain(
            folder, init=pretrained, settings={"text.encoder": clip_vectors} | (settings or {}), **options
        )

    return run


@pytest.fixture(scope="session")
def tiny_clip(tmp_path_factory):
    """A real CLIPModel, small and with random weights, whose tokenizer spells words out."""
    import torch
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import CLIPConfig, CLIPModel, CLIPTokenizer

    folder = tmp_path_factory.mktemp("clip")
    letters = sorted(ByteLevel.alphabet())
    tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
    (folder / "vocab.json").write_text(json.dumps({token: number for number, token in enumerate(tokens)}))
    (folder / "merges.txt").write_text("#version: 0.2\n")
    CLIPTokenizer.from_pretrained(folder).save_pretrained(folder)
    ids = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1, "pad_token_id": len(tokens) - 1}
    config = CLIPConfig(
        text_config=TOWER | ids | {"vocab_size": len(tokens)},
        vision_config=TOWER | {"image_size": 32, "patch_size": 8},
        projection_dim=24,
    )
    torch.manual_seed(0)
    CLIPModel(config).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def tiny_siglip(tmp_path_factory):
    """A real SiglipModel, small and with random weights. Its tokenizer adds an end token and no start."""
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast, SiglipConfig, SiglipModel

    folder = tmp_path_factory.mktemp("siglip")
    tokens = ["<pad>", "<eos>", "Ġx", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    speller = Tokenizer(models.BPE({token: number for number, token in enumerate(tokens)}, [("Ġ", "x")]))
    speller.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    speller.post_processor = processors.TemplateProcessing("$A <eos>", special_tokens=[("<eos>", 1)])
    PreTrainedTokenizerFast(
        tokenizer_object=speller, pad_token="<pad>", eos_token="<eos>", model_input_names=["input_ids"]
    ).save_pretrained(folder)
    ids = {"bos_token_id": None, "eos_token_id": 1, "pad_token_id": 0}
    config = SiglipConfig(
        text_config=TOWER | ids | {"vocab_size": len(tokens), "max_position_embeddings": 64},
        vision_config=TOWER | {"image_size": 32, "patch_size": 8},
    )
    torch.manual_seed(0)
    model = SiglipModel(config)
    model.logit_scale.data.fill_(2.3)  # Where SigLIP's training starts them.
    model.logit_bias.data.fill_(-10)
    model.save_pretrained(folder)
    pixels = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "size": {"height": 32, "width": 32}}
    pixels |= {"resample": 2, "image_processor_type": "SiglipImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(pixels))
    return folder


@pytest.fixture(scope="session")
def tiny_open_clip(tmp_path_factory):
    """open_clip's ResNet form, small and with random weights."""
    if not find_spec("open_clip"):
        unavailable("the open-clip extra is not installed")
    import open_clip
    from safetensors.torch import save_model

    folder = tmp_path_factory.mktemp("open-clip")
    config = {
        "embed_dim": 24,
        "vision_cfg": {"image_size": 64, "layers": [1, 1, 1, 1], "width": 8, "patch_size": None},
        "text_cfg": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
    }
    (folder / "tiny.json").write_text(json.dumps(config))
    open_clip.add_model_config(folder / "tiny.json")
    save_model(open_clip.create_model("tiny"), folder / "tiny.safetensors")
    return f"open_clip:tiny/{folder / 'tiny.safetensors'}"


@pytest.fixture
def fsp(capsys):
    """Runs a command in this process, and returns its JSON result or, if it `fails`, its message."""

    def run(*arguments, fails=False):
        capsys.readouterr()
        status = main([*map(str, arguments), "--json"])
        out, err = capsys.readouterr()
        assert status == (2 if fails else 0), err
        return err if fails else json.loads(out)

    return run
