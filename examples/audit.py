#!/usr/bin/env python3
"""Find a set's likely wrong labels, near duplicates and leaks between splits. None of its files is changed."""

import json
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that a clone works without being installed

from datasets.flags import add_loading_flags, loading_options
from datasets.loading import plan_of
from datasets.photos import with_model
from datasets.tables import table_path, write_manifest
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
    parser.add_argument(
        "--manifest",
        type=Path,
        metavar="FILE.csv",
        help="also write each picture's split and label, with the suggestions",
    )
    add_loading_flags(parser)
    flags = parser.parse_args()
    out = flags.out and flags.out.expanduser()
    if out and (out.suffix.lower() not in (".html", ".htm") or out.is_dir() or not can_write(out.parent)):
        raise UsageError(
            f"{out} cannot be the page. Give --out a name that ends in .html, in a folder that can be written."
        )
    manifest, options = (
        flags.manifest and table_path(flags.manifest, "--manifest", "the manifest"),
        loading_options(flags),
    )
    data, net = with_model(flags.data, flags.model, **options)
    plan = manifest and plan_of(flags.data, **options | {"task": flags.task if data.task == "classes" else data.task})
    findings = audit(data, net, size=flags.size)
    if world().rank:
        return
    if out:
        write_output(out, pages.audit_page(findings, data).encode(errors="replace"))
    if plan:
        suggestions = {f["path"]: (f["suggested"], f["likely"]) for f in findings if f["issue"] == "label"}
        note(" ".join(write_manifest(plan, manifest, data.paths, suggestions)))
    for found in findings:
        if flags.json:
            print(json.dumps(found))
        else:
            label, suggested = (found.get(key) or "no tags" for key in ("label", "suggested"))
            what = (
                found.get("other")
                or f"is labelled {label}, and {'looks like' if found['likely'] else 'may be'} {suggested}"
            )
            say(found["issue"], found["path"], what, between="\t")
    note(f"{pages.count_in_words(findings)}. " + (f"The page is {out}." if out else "--out PAGE.html shows them."))


def main() -> None:
    run_command(command, ranks=True)


if __name__ == "__main__":
    main()
