"""The command `compare`."""

from pathlib import Path

from extra.cli.flags import new_parser, page_path
from extra.system.command import as_command, say
from extra.system.files import write_output, writing_output
from extra.system.progress import note
from extra.trainer.report.comparison import Comparison
from tinyfeed.datasets.tables.cells import as_cell
from tinyfeed.datasets.tables.writing import as_csv, table_path, write_table


def _cell(value: object) -> str:
    if value is None:
        return ""
    return str(value) if isinstance(value, int | float) else as_cell(str(value))


@as_command()
def compare() -> None:
    """Set runs side by side: the settings in which they differ, their scores and times, and whether those differ.

    A folder that --runs wrote stands for its seeds, and is judged by their mean.
    """
    parser = new_parser(compare)
    parser.add_argument("runs", metavar="RUN", type=Path, nargs="+", help="the folders that training wrote")
    parser.add_argument("--csv", type=Path, metavar="FILE.csv", help="also write the table for a spreadsheet")
    parser.add_argument("--out", type=Path, metavar="PAGE.html", help="also write a page, with the curves overlaid")
    flags = parser.parse_intermixed_args()
    table = flags.csv and table_path(flags.csv, "--csv", "the table")
    out = flags.out and page_path(flags.out)
    comparison = Comparison([path.expanduser() for path in flags.runs])
    rows = comparison.table()
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        say("  ".join(text.ljust(width) for text, width in zip(row, widths, strict=True)).rstrip())
    for line in comparison.verdicts():
        say(line)
    if table:
        header, *values = comparison.values()
        said = write_table(table, as_csv(list(map(_cell, header)), [list(map(_cell, row)) for row in values]))
        note(" ".join([*said, f"Wrote {table}."]))
    if out:
        with writing_output(out):
            write_output(out, comparison.page().encode(errors="replace"))
        note(f"Wrote {out}.")
