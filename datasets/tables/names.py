"""What the conventional names of columns mean, in their `plain` spelling, and which split a cell names."""

import functools
import re
import unicodedata

from extra.errors import DatasetError

from ..naming import FILLERS, other_words, split_named, splits_in
from .table import plain

LABELS = (
    *("label", "labels", "class", "target", "digit", "category", "y", "cls", "classes", "tags"),
    *("classname", "labelname", "classlabel", "classid", "labelid", "categoryid", "categoryname", "classindex"),
)
TAGS = "tags", "tag", "keywords"
# Names that speak of classes too, though a column that has one of `LABELS` comes first.
KINDS = "breed", "species", "genus", "diagnosis", "dx", "disease", "emotion", "kind", "type", "grade", "variant"
CHATS = "messages", "conversations", "conversation"
TEXTS = "text", "content", "document", "body", "story", *CHATS  # the best first
FILES = re.compile(r"(image|img|file|picture|photo)?(file|name|path|id|filename|filepath)?s?")
ROW_NUMBERS = "", "id", "index", "idx", "row", "imageid", "unnamed:0", "uuid", "uid", "key"

_NUMBERED = r"(id|uid|no\.?|nr\.?|num|number|#|code|key|name)"
GROUPS = re.compile(
    rf"(group|identity|patient|subject|subj|participant|scene|specimen|donor|session|video|recording){_NUMBERED}?"
    r"|(person|individual|user|animal|mouse|plant|item|case|lesion|study|studyinstance|exam|slide|sequence|clip|speaker"
    r"|writer|p|pt|.+(patient|subject|participant))u?id"
)
TAKES = "session", "video", "recording"  # beside another group, they may only count up within it
GROUPS_OR_LABELS = "group", "identity"  # they are the labels where nothing else is
# Columns that are labels only if the user chooses them. The first kind describes the file, and is never advised.
TECHNICAL = re.compile(
    r"(image|img|original)?(width|height|url|md5|sha\d*|hash|checksum|licen[cs]e)|bytes|filesize|channels|reason"
    r"|text|captions?|prompt|description"
)
FOLDS = re.compile(r"(k|cv)?fold(id|no|number|index)?")
NOTES = re.compile(r"(note|comment|remark|annotator|labell?er|rater|reviewer)s?|date|timestamp|(created|updated)at")
# Columns and tables on the circumstances of a picture. They are labels only where there are no others.
CONTEXT = re.compile(
    r"(author|photographer|artist|credit|attribution|source|camera|device|site|location|country|date|time|timestamp"
    r"|year|size|format|mode|fold|patient|subject|note|comment|title|caption|attr|attribute|loc|landmark|keypoint"
    r"|score|loss|prediction|hash|checksum|exif|licen[cs]e|url|bbox)s?(id|name|taken)?"
)
ABOUT_TEXT = re.compile(
    r"meta(data)?|lang(uage)?|source|url|uri|link|date|time|timestamp|created(at)?|author|user(name)?|licen[cs]e|hash"
    r"|domain|topic|type|file(name)?|path|value"
)
BOXES = re.compile(r"b?box(es)?|[xy]m(in|ax)|(bbox|roi\.?)?[xy][12]|segmentation|encodedpixels|rlemask|rle")

SPLITS = "split", "set", "usage", "subset", "partition", "phase"
NUMBERED_SPLITS = "evalpartition"  # CelebA's
_YES, _NO = ("true", "1", "1.0", "yes"), ("false", "0", "0.0", "no")


def _flag(yes: str, no: str) -> dict[str, str]:
    return dict.fromkeys(_YES, yes) | dict.fromkeys(_NO, no)


# The columns in which a code stands for each split.
SPLIT_CODES = {
    **dict.fromkeys(("isvalid", "isval", "isvalidation", "validation"), _flag("val", "train")),
    **dict.fromkeys(("istrain", "istraining", "istrainingimage", "istrainingimg", "train"), _flag("train", "test")),
    **dict.fromkeys(("istest", "istesting", "test", "holdout", "isholdout", "heldout"), _flag("test", "train")),
    NUMBERED_SPLITS: {"0": "train", "1": "val", "2": "test"},
}
_OF_FER2013 = {"publictest": "val", "privatetest": "test"}


@functools.lru_cache(4096)
def split_in_cell(cell: str, column: str = "") -> str | None:
    cell = unicodedata.normalize("NFKC", cell)
    if column in SPLIT_CODES:
        return SPLIT_CODES[column].get(plain(cell))
    name = cell.title() if cell.isupper() else cell
    return "train" if splits_in(name) == {"train", "val"} else _OF_FER2013.get(plain(cell)) or split_named(name)


def is_split_word(cell: str) -> bool:
    """`Validation` and `test_set` are, and `test_tube` is not."""
    if len(cell) > 40:  # it may be a whole document
        return False
    return plain(cell) in _OF_FER2013 or bool(split_in_cell(cell) and other_words(cell.title()) <= FILLERS)


def unknown_split(origin: object, cell: str, where: str) -> DatasetError:
    return DatasetError(
        f"{origin} has the split {cell!r} in {where}. Write train, val or test there, or rename the column."
    )
