"""Knows the files of detection and segmentation sets, and those that hold one picture's label each."""

import contextlib
import json
import re
from collections import Counter
from typing import NamedTuple

from extra.errors import DatasetError

from ..naming import SAYS_LABELS, splits_in
from ..tables import names
from .picture_index import PictureIndex
from .source import File, Plan

LABELS = "labels"  # the kind of a file such as 7.cls
_SAMPLE = 60  # files of one suffix that are looked at
_YOLO = re.compile(r"^ *(\d+)(?:\.0)?(?:[ \t]+[-\d.eE]+){4,}\s*$", re.MULTILINE)
_KITTI = re.compile(r"^ *([A-Za-z_]+)(?:[ \t]+[-\d.]+){4,}\s*$", re.MULTILINE)
_VOC = re.compile(r"<object>\s*(?:<(?!name)[^>]*>[^<]*)*?<name>([^<]*)")
_SHAPES = re.compile(r'"(shapes|bbox|boxes|polygon|objects)"\s*:')
_LABEL_KEY = re.compile(rf'"({"|".join(names.LABELS)})"\s*:', re.IGNORECASE)


class Annotations(NamedTuple):
    kind: str
    files: list[File]
    classes: list[tuple[File, str]]  # of some boxes, each with its picture


def _of_one_picture(name: str, head: str) -> tuple[str, list[str]] | None:
    """The kind of a file that has a picture's name, and the classes in it."""
    if "<annotation" in head:
        return "Pascal VOC", _VOC.findall(head)
    for kind, pattern in (("YOLO", _YOLO), ("KITTI", _KITTI)):
        if pattern.match(head.lstrip("\ufeff\r\n")):
            return kind, pattern.findall(head)
    if _SHAPES.search(head):
        return "JSON", re.findall(r'"label"\s*:\s*"([^"]*)', head)
    if _LABEL_KEY.search(head) or (name.lower().endswith((".txt", ".cls", ".label")) and len(head.split()) == 1):
        return LABELS, [head.strip()] * (len(head.split()) == 1)
    return None


def _is_coco(head: str, size: int) -> bool:
    keys = set(re.findall(r'"(\w+)"\s*:', head))
    whole = keys & {"annotations", "categories"} or (size > len(head.encode()) and {"id", "height"} <= keys)
    boxes = {"annotations", "image_id"} <= keys and keys & {"bbox", "segmentation"}
    return bool(({"images", "file_name"} <= keys and whole) or boxes or "supercategory" in keys)


def _coco_classes(file: File, index: PictureIndex, plan: Plan) -> list[tuple[File, str]]:
    with contextlib.suppress(DatasetError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        content = json.loads("\n".join(plan.source.lines(file))) if file.size < 1 << 24 else {}
        paths, boxes = {image["id"]: image["file_name"] for image in content["images"]}, content["annotations"]
        found = ((index.find(paths[box["image_id"]]), box) for box in boxes[:: len(boxes) // 1000 + 1])
        return [(pictures[0], str(box["category_id"])) for pictures, box in found if len(pictures) == 1]
    return []


def _stem(file: File) -> str:
    return file.name.rpartition(".")[0] or file.name


def _suffix(file: File) -> str:
    return file.name[len(_stem(file)) :]


def _beside_pictures(files: list[File], index: PictureIndex, plan: Plan) -> list[File]:
    """Those that have a picture's name, and those of their kind whose picture is missing."""
    named = [file for file in files if _stem(file) in index]
    beside = {f for f in named if not (_stem(f).isalpha() and (splits_in(_stem(f)) or SAYS_LABELS.search(_stem(f))))}
    places = {(file.parts[:-1], _suffix(file)) for file in beside}

    def is_orphan(file: File) -> bool:
        if (file.parts[:-1], _suffix(file)) not in places or not re.search(r"\d", _stem(file)):
            return False
        return not file.size or (_of_one_picture(file.name, plan.source.head(file)) or (LABELS,))[0] != LABELS

    return [file for file in files if file in beside or is_orphan(file)]


def find_annotations(others: list[File], index: PictureIndex, plan: Plan) -> list[Annotations]:
    """Leaves out the files that are about one picture each, and COCO's JSON. Returns those that annotate."""
    beside = _beside_pictures(others, index, plan)
    by_suffix: dict[str, list[File]] = {}
    for file in beside:
        by_suffix.setdefault(_suffix(file).lower(), []).append(file)
    plan.leave_out(beside, "about one picture")
    result = []
    for files in by_suffix.values():
        filled = [file for file in files if file.size]
        sample = filled[:: len(filled) // _SAMPLE + 1]
        read = {file: said for file in sample if (said := _of_one_picture(file.name, plan.source.head(file)))}
        if 2 * len(read) > len(sample):
            classes = []
            for file, (_, own) in read.items():
                pictures = index.find(_stem(file))
                nearest = sorted(pictures, key=lambda picture: -len({*picture.parts} & {*file.parts}))[:1]
                classes += [(picture, name) for picture in nearest for name in set(own)]
            result.append(Annotations(Counter(kind for kind, _ in read.values()).most_common(1)[0][0], files, classes))
    documents = [file for file in others if file.name.lower().endswith(".json") and file not in plan.left_out]
    if coco := [file for file in documents if _is_coco(plan.source.head(file), file.size)]:
        plan.leave_out(coco, "COCO's annotations")
        result.append(
            Annotations("COCO", coco, [pair for file in coco[:4] for pair in _coco_classes(file, index, plan)])
        )
    return result
