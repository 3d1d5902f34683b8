"""`load` gives exactly the set that was laid out, or refuses. Its manifest gives the same set again."""

import csv
import random
from pathlib import Path

import pytest

from datasets import DatasetError, load
from datasets.loading import plan_of
from datasets.tables.manifest import as_manifest
from test.support.generated import as_saved, make, rows_in


def check_manifest(made, data, seed):
    plan = plan_of(str(made.source))
    assert {*plan.used, *plan.left_out, *plan.labels} == {*plan.source.pictures, *plan.source.others}, made.story
    header, *rows = csv.reader(as_manifest(plan).decode("utf-8-sig").splitlines())
    assert data is None or all(bool(row[1]) != bool(row[-1]) for row in rows), made.story
    if data is None:  # the user fills it in
        truth = {row.path: row for row in made.rows}
        rows = [[path, *(truth[path][1:3] if path in truth else ("", "")), reason] for path, _, _, reason in rows]
    (rng := random.Random(seed)).shuffle(rows)
    Path("plan.csv").write_bytes(as_saved(rng, header, rows))
    again = load(made.source, labels="plan.csv")
    assert rows_in(again) == made.rows and (data is None or again.fingerprint == data.fingerprint), made.story


def check(seeds):
    clear, loaded = 0, 0
    for seed in seeds:
        made = make(seed, f"set{seed}")
        try:
            data = load(made.source)
        except DatasetError:
            data = None
        assert data is None or rows_in(data) == made.rows, made.story
        clear, loaded = clear + made.is_clear, loaded + (made.is_clear and data is not None)
        if data is None or seed % 4 == 0:
            check_manifest(made, data, seed)
    assert loaded >= 0.9 * clear > len(seeds) / 2


def test_generated_sources():
    check(range(100))


@pytest.mark.slow
@pytest.mark.parametrize("first", [100, 1100])
def test_many_more(first):
    check(range(first, first + 1000))
