"""Where a benchmark's images come from when the user names no path."""

from pathlib import Path

from episodes.benchmarks import CIFAR_BENCHMARKS, Benchmark
from episodes.cache import cached_folder
from episodes.errors import UserError, first_line

_IMAGENET_LAYOUTS = {
    "mini-imagenet": "Ravi and Larochelle's images/ with train.csv, val.csv and test.csv, "
    "learn2learn's mini-imagenet-cache-*.pkl, MetaOptNet's miniImageNet_category_split_*.pickle",
    "tiered-imagenet": "learn2learn's tiered-imagenet/*.pkl",
}
_PUBLISHED_AS = {
    "omniglot": "images_background.zip and images_evaluation.zip from github.com/brendenlake/omniglot",
    "cub": "Caltech's CUB_200_2011.tgz",
}


def download(benchmark: Benchmark) -> Path:
    if files := _PUBLISHED_AS.get(benchmark.name):
        raise UserError(f"Put {files} in a folder, packed or not, and pass it as --data PATH.")
    if benchmark.name not in CIFAR_BENCHMARKS:
        raise UserError(
            f"ImageNet's terms do not let {benchmark.name} be downloaded for you. Obtain ILSVRC-2012's "
            f"training images (image-net.org), {_IMAGENET_LAYOUTS[benchmark.name]}, or class folders named "
            "by ImageNet id, and pass --data PATH."
        )
    return cached_folder("downloads", "cifar-100", _download_cifar100)


def _download_cifar100(folder: Path) -> None:
    from torchvision.datasets import CIFAR100
    from torchvision.datasets.utils import download_and_extract_archive

    try:
        download_and_extract_archive(CIFAR100.url, folder, md5=CIFAR100.tgz_md5, remove_finished=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Cannot download CIFAR-100: {first_line(error)}. Fetch {CIFAR100.url} and pass it as --data."
        ) from None
