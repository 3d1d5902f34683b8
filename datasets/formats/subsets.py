"""Narrows a repository's files to those of one subset, by its card."""

import itertools
import re
from dataclasses import replace
from typing import Any

from extra.errors import DatasetError

from ..archives import is_archive
from ..layout import card as cards
from ..layout.file_splits import check_whole
from ..layout.source import with_parents
from ..members import Listing, Member
from ..naming import has_picture_suffix
from .text import is_text, lines

CARD = "README.md"
# What may label a subset's files, though its patterns leave it out.
BESIDE = re.compile(r"metadata\.(csv|jsonl|parquet)|class(es|names)\.txt", re.IGNORECASE)


def configs_in(card: Member) -> Any:
    """The `configs` at the head of a card, or None if it has none."""
    text = filter(str.strip, lines(card)) if is_text(card) else iter(())
    if next(text, "").strip() != "---":
        return None
    front = list(itertools.takewhile(lambda line: line.rstrip() != "---", text))
    if not any(re.match(r"""["']?configs\b""", line) for line in front):
        return None
    from huggingface_hub import RepoCard  # which takes a while to import

    try:
        configs = RepoCard("\n".join(["---", *front, "---", ""])).data.to_dict().get("configs")
    except Exception as error:  # the library passes on the errors of its YAML parser
        raise DatasetError(f"The head of {card} is no YAML ({' '.join(str(error).split())[:160]}). Mend it.") from None
    return None if isinstance(configs, list) and all(isinstance(each, str) for each in configs) else configs


def _card(listing: Listing) -> Member | None:
    """The one that lies above all the files."""
    named = [member for member in listing.members if member.parts[-1] == CARD]
    card = min(named, key=lambda member: len(member.parts), default=None)
    top = card.parts[:-1] if card else ()
    return card if not top or all(member.parts[: len(top)] == top for member in listing.members) else None


def narrowed(listing: Listing, wanted: str | None, notes: list[str]) -> Listing | None:
    """None if nothing says yet which files to take, as where they are all inside one archive."""
    members = listing.members
    if (card := _card(listing)) and (configs := configs_in(card)):
        chosen = cards.select(cards.choose_config(configs, wanted, card), card, members, notes)
    elif wanted is None or (len(members) == 1 and is_archive(members[0])):
        return None
    else:
        chosen = cards.select_by_name(wanted, members, listing.where)
    taken = [member for member in members if member in chosen]
    check_whole(taken, members)
    above = with_parents(member.parts[:-1] for member in taken)
    names_pictures = not any(has_picture_suffix(member.name) or is_archive(member) for member in taken)
    kept, left = list[Member](), list[Member]()
    for member in members:
        member.split = chosen.get(member)
        is_beside = BESIDE.fullmatch(member.name) and member.parts[:-1] in above
        is_named = names_pictures and has_picture_suffix(member.name)  # by a table's rows, perhaps
        (kept if member in chosen or is_beside or is_named else left).append(member)
    if left := [member for member in left if member is not card]:
        notes.append(f"left out {len(left):,} files that are not in the subset, such as {left[0].path}")
    return replace(listing, members=kept)
