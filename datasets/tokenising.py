"""Tokenises a source of text into a folder of the store, in flat memory."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from extra.data.tokenizer import Characters, Documents, Encoded, Subwords, Tokenizer
from extra.errors import DatasetError
from extra.system.options import option
from extra.system.progress import progress

from . import store
from .archives import is_archive, list_archives
from .formats import documents, subsets
from .formats.text import notes_on_encodings
from .formats.token_files import META
from .layout.texts import TextPlan
from .members import Listing, Member, set_encoding
from .naming import examples
from .options import TextOptions

_MOST_MARKS = 2048
_WINDOWS, _WINDOW = 8, 256  # samples of a text's first pieces, and their characters. Later ones give fewer
_STEP = 1 << 16  # characters between two updates of the progress bar


class _Survey:
    """What subwords lose of a text. Its bytes cannot then be counted from its tokens, so some counts are marked."""

    def __init__(self, tokenizer: Subwords) -> None:
        self.tokenizer = tokenizer
        self.sampled = 0.0  # characters that are no spaces
        self.kept = 0.0  # those of them that come back from their tokens
        self.unknown = 0  # tokens
        self.is_exact = True
        self.marks = np.zeros((1, 2), np.int64)  # each the tokens and the bytes so far

    def add(self, encoded: Encoded) -> None:
        sizes = [len(text) if text.isascii() else len(text.encode()) for text in encoded.texts]
        windows = _WINDOWS if len(self.marks) == 1 else 1
        marks = np.concatenate([self.marks, self.marks[-1] + np.cumsum([encoded.counts, sizes], 1).T])
        steps = marks[:, 0] * _MOST_MARKS // max(1, marks[-1, 0])
        is_kept = np.diff(steps, prepend=-1) > 0
        is_kept[-1] = True
        self.marks = marks[is_kept]
        if self.tokenizer.unknown is not None:
            self.unknown += int(np.count_nonzero(encoded.ids == self.tokenizer.unknown))
        whole = "\n".join(encoded.texts)
        for start in range(0, len(whole), max(_WINDOW, -(-len(whole) // windows))):
            sample = whole[start : start + _WINDOW]
            back = self.tokenizer.round_trip(sample)
            self.is_exact &= back == sample
            self.sampled += len("".join(sample.split())) / windows
            self.kept += len("".join(back.split())) / windows

    @property
    def loses_most(self) -> bool:
        """A tokenizer may also drop what it lacks. One that writes a plain character for it cannot be judged."""
        is_lost = 2 * self.unknown > self.marks[-1, 0] or 2 * self.kept < self.sampled
        return bool(is_lost) and self.tokenizer.marks_unknown


def _with_line_breaks(texts: Documents) -> Iterator[str]:
    """Characters and bytes have no end token, so a document that ends inside a line gets a break before the next."""
    last = "\n"
    for blocks in texts:
        needs_break = last != "\n"
        for block in filter(None, blocks):
            yield "\n" + block if needs_break else block
            needs_break = False
            last = block[-1]


def _documents(members: Sequence[Member], split: str, plan: TextPlan[Member], doing: str, breaks: bool) -> Documents:
    """With a progress bar, which takes a character for a byte."""
    done = end = 0

    def counted(blocks: Iterable[str]) -> Iterator[str]:
        nonlocal done
        for block in blocks:
            yield block
            done += len(block)
            if done - bar.n > _STEP:
                bar.update(min(done, end) - bar.n)

    def each() -> Documents:
        nonlocal done, end
        for member in members:
            done = end
            end += member.size
            yield from documents.documents(member, split, plan)

    with progress(doing, sum(member.size for member in members), "B", delay=1, leave=False) as bar:
        yield from map(counted, [_with_line_breaks(each())] if breaks else each())


def left_out(listing: Listing, plan: TextPlan[Member]) -> list[str]:
    """A note on the files that are not read, if there are any."""
    used = {member for files in plan.splits.values() for member in files}
    left = [member.path for member in listing.members if member not in used and member.name != META]
    return [f"left out {examples(left)}"] if left else []


def _planned(
    listing: Listing, options: TextOptions, writer: store.Writer, stack: contextlib.ExitStack
) -> TextPlan[Member]:
    """Archives are opened if no text lies beside them."""
    notes: list[str] = []
    archives = [member for member in listing.members if is_archive(member)]
    if archives and not any(map(documents.is_data, listing.members)):
        listing = list_archives(listing.where, archives, writer.spool, stack)
    listing = subsets.narrowed(listing, options.config, notes) or listing
    set_encoding(listing.members, options.encoding)
    plan = documents.plan(listing.members, listing.where, options.column, writer.spool)
    plan.notes[:0] = notes + left_out(listing, plan)
    return plan


def _layout(plan: TextPlan[Member]) -> dict[str, str]:
    layout = {split: examples(member.path for member in files) for split, files in plan.splits.items()}
    columns = {fates.describe(): None for fates in plan.tables.values()}
    return layout | ({"columns": "\n".join(columns)} if columns else {})


def tokenise(
    listing: Listing,
    options: TextOptions,
    given: Tokenizer | None,
    writer: store.Writer,
    stack: contextlib.ExitStack,
    parted: bool = True,
) -> dict[str, Any]:
    """Returns the fields of the manifest. Documents that are not `parted` are joined as release 0.3 joined them."""
    plan = _planned(listing, options, writer, stack)
    splits = dict(plan.splits)
    if plan.by_column and parted:
        splits["val"] = [member for member, fates in plan.tables.items() if fates.split is not None]
    elif any(fates.split is not None for fates in plan.tables.values()):
        plan.notes.append("the splits are from the files' names, and not from the column that names them too")
        plan.named |= {"train", "val"}

    breaks = parted and not isinstance(given, Subwords) and (given is None or given.has_line_break)

    def texts(split: str, doing: str) -> Documents:
        return _documents(splits[split], split, plan, doing, breaks)

    tokenizer = given or Characters.of(blocks for split in splits for blocks in texts(split, "finding the characters"))
    dtype = np.min_scalar_type(max(0, tokenizer.size - 1))
    marks = {}
    for split, files in splits.items():
        survey = _Survey(tokenizer) if isinstance(tokenizer, Subwords) else None
        count = 0
        for encoded in tokenizer.encode_all(texts(split, f"tokenising {split}"), parted):
            count += len(encoded.ids)
            if len(encoded.ids):
                writer.append_tokens(split, encoded.ids.astype(dtype))
            if survey and encoded.texts:
                survey.add(encoded)
        if survey and survey.loses_most:
            raise DatasetError(
                f"The tokenizer does not know most of the text in {examples(map(str, files))}, which would become "
                f"<unk> or be dropped. Give one that was made for this language, or {option('tokenizer', 'bytes')}."
            )
        if not count and (split == "train" or not plan.by_column):
            rows = " for training" if plan.by_column else ""
            raise DatasetError(f"There is no text{rows} in {examples(map(str, files))}. Give files that hold some.")
        if survey and not survey.is_exact:
            marks[split] = survey.marks.tolist()
    notes = [*plan.notes, *notes_on_encodings(member for files in plan.splits.values() for member in files)]
    if plan.by_column:
        notes.append("a column gives the rows' splits, and those of test are left out")
    tokens = None if given else tokenizer.to_json()
    return {"notes": notes, "layout": _layout(plan), "marks": marks, "tokenizer": tokens}
