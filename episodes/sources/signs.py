"""Signs that folders are not classes, or that the labels are for another task."""

import os
import re
from collections.abc import Collection

from episodes.decoding import suffix
from episodes.errors import some
from episodes.sources.base import split_named, words
from episodes.sources.tree import Tree, first_bytes

_IMAGES = {"images", "imgs", "img", "image", "jpegimages", "jpeg", "jpg", "png"}
_MASKS = re.compile(r"masks?|segmentations?( class| object)?|ground truth|gt|trimaps|labels|annotations?")
_STRUCTURE = re.compile(
    r"data|dataset|photos|pictures|pics|files|raw|processed|resized|originals?|thumbnails|labels?|masks|"
    r"annotations?|segmentations?|meta|sets?|splits?|parts?|batch|fold|shard|chunk|support|query|eval|"
    r"trainval|(un)?labell?ed|input|all"
)
_BOXES = {
    ".txt": (rb"\A\d+( +[01]?\.\d+(e-\d+)?| +[01]){4}", "YOLO"),
    ".xml": (rb"<bndbox>|<polygon|<box ", "Pascal VOC or CVAT"),
    ".json": (rb'"(bbox|segmentation|iscrowd|shape_type|supercategory)"', "COCO or LabelMe"),
}


def is_structure(name: str) -> bool:
    """Whether a folder's name, such as `train`, `images_01` or `part 2`, says nothing of its class."""
    if re.fullmatch(r"(?i)label[ _=-]?\d+", name):  # A numbered class.
        return False
    parts = [word for word in words(name) if not word.isdigit()]
    return bool(split_named(name) or parts) and all(
        split_named(name) or split_named(word) or word in _IMAGES or _STRUCTURE.fullmatch(word)
        for word in parts
    )


def doubtful(classes: Collection[str]) -> list[str]:
    """The names that show these not to be classes. "train" alone among others is a vehicle."""
    names = sorted(filter(is_structure, classes))
    many = len(names) == len(classes) or (len(names) > 1 and 4 * len(names) >= len(classes))
    return names if many else [name for name in names if name.lower() in ("images", "imgs", "jpegimages")]


def masks(images: Collection[str]) -> str | None:
    """A mask among the images: `a_mask.png` beside `a.png`, or a folder of them beside one of images."""
    folders = {image.rpartition(os.sep)[0] for image in images}
    parents = {os.path.dirname(folder) for folder in folders if is_structure(os.path.basename(folder))}
    for folder in sorted(folders):
        parent, name = os.path.split(folder)
        if parent in parents and _MASKS.fullmatch(" ".join(words(name))):
            siblings = (os.path.split(other) for other in folders if other != folder)
            if any(above == parent and _IMAGES.intersection(words(other)) for above, other in siblings):
                return folder
    marked = [image for image in images if "_mask." in image or "_segmentation." in image]
    stems = {os.path.splitext(image)[0] for image in images} if marked else set()
    return next((image for image in marked if image.rpartition("_")[0] in stems), None)


def other_task(tree: Tree) -> str:
    """A sentence on the boxes or masks in the tree, or nothing."""
    images, others = tree.files
    advice = "Classification needs one label for each image: crop the objects into <class>/<image>."
    for kind, (pattern, tool) in _BOXES.items():
        for file in [file for file in others if suffix(file) == kind][:20]:
            if re.search(pattern, first_bytes(file, 2**20)):
                return f"{tree.relative(file)} holds boxes or outlines, as in a {tool} export. {advice}"
    mask = masks(images)
    return f"There are segmentation masks, such as {tree.relative(mask)}. {advice}" if mask else ""


def other_files(tree: Tree) -> str:
    """A sentence on the files that the user may think hold labels, or nothing."""
    files = some(map(tree.relative, tree.files[1]), 4)
    return f"No column of image names beside one of labels was found in {files}. " if files else ""
