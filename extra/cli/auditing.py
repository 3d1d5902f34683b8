"""The command `audit`."""

import json
from pathlib import Path

from extra.cli.flags import add_data, add_loading_flags, load_keywords, new_parser, page_path
from extra.runtime import parts
from extra.system.command import as_command, say
from extra.system.files import write_output
from extra.system.progress import note
from extra.system.world import world
from extra.trainer.presets import DEFAULT_MODEL
from extra.trainer.report import pages
from extra.trainer.transfer.auditing import Finding, findings_of
from extra.trainer.transfer.pretrained import Pretrained
from tinyfeed.datasets.loading import plan_of
from tinyfeed.datasets.tables.manifest import write_manifest
from tinyfeed.datasets.tables.writing import table_path


def _in_words(found: Finding) -> str:
    if "other" in found:
        return str(found["other"])
    label, suggested = (found[key] or "no tags" for key in ("label", "suggested"))
    return f"is labelled {label}, and {'looks like' if found['likely'] else 'may be'} {suggested}"


@as_command(ranks=True)
def audit() -> None:
    """Find a set's likely wrong labels, near duplicates and leaks between splits. None of its files is changed."""
    parser = new_parser(audit)
    add_data(parser)
    add = parser.add_argument
    add("--model", default=DEFAULT_MODEL, metavar="NAME|FOLDER", help=f"(default: {DEFAULT_MODEL})")
    add("--json", action="store_true", help="print each finding as a line of JSON")
    add("--out", type=Path, metavar="PAGE.html", help="also draw the findings on this page")
    add("--manifest", type=Path, metavar="FILE.csv", help="also write each picture's split, label and suggestion")
    add_loading_flags(parser)
    flags = parser.parse_args()
    out = flags.out and page_path(flags.out)
    manifest = flags.manifest and table_path(flags.manifest, "--manifest", "the manifest")
    keywords = load_keywords(flags)
    parts.require_for_models("The audit")
    pretrained, data = Pretrained.with_data(flags.model, flags.size, flags.data, keywords)
    if data.task != "classes":  # which a run in --model may have decided
        keywords["task"] = data.task
    plan = manifest and plan_of(flags.data, **keywords)
    findings = findings_of(data, pretrained)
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
            say(found["issue"], found["path"], _in_words(found), between="\t")
    note(f"{pages.count_in_words(findings)}. " + (f"The page is {out}." if out else "--out PAGE.html shows them."))
