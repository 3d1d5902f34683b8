"""Planning a million names, in several layouts. The time is that from the listing to the sorted rows."""

import sys
import time
from pathlib import Path

from datasets.formats.image_folder import plan_members
from datasets.members import Listing, Member, list_path
from datasets.options import LoadOptions
from test.speed.harness import alternate, parser, run_measured, run_parts, verdict

CLASSES = 1000


def in_folders(rows):
    return [f"{'train' if n % 10 else 'test'}/c{n // 10 % CLASSES}/p{n}.jpg" for n in range(rows)], {}


def by_table(rows):
    lines = (f"p{n},c{n // 10 % CLASSES},{'train' if n % 10 else 'test'}\n" for n in range(rows))
    return [f"images/p{n}.jpg" for n in range(rows)], {"labels.csv": ["id,label,split\n", *lines]}


def by_lists_with_masks(rows):
    """Each class numbers its files alike. Half of the names are masks."""
    stems = [f"c{n % CLASSES}/{n // CLASSES}" for n in range(rows // 2)]
    lists = {"train.txt": stems[len(stems) // 10 :], "test.txt": stems[: len(stems) // 10]}
    paths = [f"{side}/{stem}.{suffix}" for side, suffix in (("images", "jpg"), ("masks", "png")) for stem in stems]
    return paths, {name: [f"{stem}\n" for stem in listed] for name, listed in lists.items()}


def joined(rows):
    paths = [f"c{n // 10 % CLASSES}/p{n}.jpg" for n in range(rows)]
    columns = {"images": paths, "train_test_split": [int(n % 10 > 0) for n in range(rows)]}
    columns["image_class_labels"] = [n // 10 % CLASSES for n in range(rows)]
    tables = {f"{name}.txt": [f"{n} {cell}\n" for n, cell in enumerate(cells, 1)] for name, cells in columns.items()}
    return [f"images/{path}" for path in paths], tables


LAYOUTS = in_folders, by_table, by_lists_with_masks, joined


def laid_out(layout, rows, scratch):
    if not (folder := Path(scratch, f"{layout.__name__}{rows}")).exists():
        paths, tables = layout(rows)
        folder.mkdir()
        Path(f"{folder}.names").write_text("".join(f"{path}\n" for path in sorted(paths)))
        for name, lines in tables.items():
            (folder / name).write_text("".join(lines))
    return folder


def plan(folder):
    """The tables lie in `folder`. The pictures are only names, in the file beside it."""
    listing, _ = list_path(Path(folder))
    with open(f"{folder}.names") as names:
        paths = enumerate((line[:-1].split("/") for line in names), 1)
        pictures = [Member((*map(sys.intern, parts[:-1]), parts[-1]), size) for size, parts in paths]
    started = time.perf_counter()
    made = plan_members(pictures, Listing(folder, listing.members + pictures), LoadOptions(None, False, False))
    classes, splits = made.rows()
    assert not made.doubts and len(classes) == CLASSES and len(splits["train"]) == 9 * len(splits["test"]), made.doubts
    print(time.perf_counter() - started)


def million(flags):
    for layout in LAYOUTS:
        private = []

        def turn(rows, layout=layout, private=private):
            folder = laid_out(layout, rows, flags.scratch)
            measured = run_measured(sys.executable, "-c", f"from test.speed.planning import plan; plan('{folder}')")
            private.append(max(measured.resident))
            return float(measured.output)

        small, large = alternate(flags.rounds, small=lambda: turn(100_000), large=lambda: turn(1_000_000)).values()
        verdict(f"{layout.__name__}: a million names", large, 20, at_most=True, unit=" s")
        verdict(f"  a tenth of them {small:.2f} s; ratio", large / small, 12, at_most=True)
        verdict("  memory, with the listing", max(private) / 1e6, 1000, at_most=True, unit=" MB")


if __name__ == "__main__":
    options = parser(__doc__)
    options.add_argument("--rounds", type=int, default=3)
    run_parts(options, million)
