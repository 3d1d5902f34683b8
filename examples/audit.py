#!/usr/bin/env python3
"""Find a set's likely wrong labels, near duplicates and leaks between splits. None of its files is changed."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from datasets.flags import add_loading_flags, loading_options
from datasets.photos import with_model
from extra.errors import UsageError
from extra.system.command import Parser, run_command, say
from extra.system.files import can_write, write_output
from extra.system.progress import note
from extra.system.world import world
from extra.trainer import audit
from extra.trainer.presets import DEFAULT_MODEL
from extra.trainer.report import pages


def command() -> None:
    parser = Parser(description=__doc__)
    parser.add_argument("data", metavar="DATA", help="a set's name, or your own file or folder")
    parser.add_argument("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER", help=f"(default: {DEFAULT_MODEL})")
    parser.add_argument("--json", action="store_true", help="print each finding as a line of JSON")
    parser.add_argument("--out", type=Path, metavar="PAGE.html", help="also draw the findings on this page")
    add_loading_flags(parser)
    flags = parser.parse_args()
    out = flags.out and flags.out.expanduser()
    if out and (out.suffix.lower() not in (".html", ".htm") or out.is_dir() or not can_write(out.parent)):
        raise UsageError(
            f"{out} cannot be the page. Give --out a name that ends in .html, in a folder that can be written."
        )
    data, net = with_model(flags.data, flags.model, **loading_options(flags))
    findings = audit(data, net, size=flags.size)
    if world().rank:
        return
    if out:
        write_output(out, pages.audit_page(findings, data).encode(errors="replace"))
    for found in findings:
        if flags.json:
            print(json.dumps(found))
        else:
            what = found.get("other") or f"is labelled {found['label']}, and looks like {found['suggested']}"
            say(found["issue"], found["path"], what, between="\t")
    note(f"{pages.count_in_words(findings)}. " + (f"The page is {out}." if out else "--out PAGE.html shows them."))


def main() -> None:
    run_command(command, ranks=True)


if __name__ == "__main__":
    main()
