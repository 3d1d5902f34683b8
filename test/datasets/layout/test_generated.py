"""A source is read exactly as it was laid out, or is refused with advice that works."""

import ast
import csv
import random
import re
from pathlib import Path

import pytest

from datasets import DatasetError, fetch_tokens, load
from datasets.loading import plan_of
from datasets.tables.manifest import as_manifest
from test.support import generated_columns, generated_texts
from test.support.generated import as_saved, make, rows_in


def check_manifest(made, data, seed):
    """It gives the same set again."""
    plan = plan_of(str(made.source))
    assert {*plan.used, *plan.left_out, *plan.labels} == {*plan.source.pictures, *plan.source.others}, made.story
    header, *rows = csv.reader(as_manifest(plan).decode("utf-8-sig").splitlines())
    assert data is None or all(bool(row[1]) != bool(row[-1]) for row in rows), made.story
    if data is None:  # the user fills it in
        truth = {row.path: row for row in made.rows}
        rows = [[path, *(truth[path][1:3] if path in truth else ("", "")), *rest] for path, _, _, *rest in rows]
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
    assert loaded >= 0.97 * clear > len(seeds) / 2


def readings(read, options, refusals):
    """What `read` gives, or what it gives under each option that its refusal advises. Some advice must be there."""
    try:
        return [read(**options)]
    except DatasetError as error:
        refusals.append(str(error))
    if stray := re.search(r"^(\S+) has files for its splits, and also (.*?), which .* Move that away", refusals[-1]):
        Path(stray[1], stray[2]).unlink()
        return readings(read, options, refusals)
    advice = re.findall(r"\b(\w+_column|config)=('.*?'|False)", refusals[-1])
    assert advice and not {name for name, _ in advice} & options.keys(), refusals
    return [
        own for name, value in advice for own in readings(read, options | {name: ast.literal_eval(value)}, refusals)
    ]


def check_each(seeds, make, read, truth):
    clear = loaded = 0
    for seed in seeds:
        made, refusals = make(seed, f"set{seed}"), []
        found = readings(lambda made=made, **options: read(made, **options), {}, refusals)
        assert truth(made) in found, (made.story, refusals)
        clear += made.is_clear
        loaded += made.is_clear and not refusals
    assert loaded >= 0.97 * clear > len(seeds) / 2 and clear < len(seeds)


def check_columns(seeds):
    def read(made, **options):
        return generated_columns.read(load(made.source, **made.options, **options))

    check_each(seeds, generated_columns.make, read, lambda made: (made.rows, made.groups))


def check_texts(seeds):
    def read(made, **options):
        tokens = fetch_tokens(made.source, **options)
        if tokens.whole is not None:
            return tokens.decode(tokens.whole[:]), None
        return tokens.decode(tokens.train[:]), tokens.decode(tokens.val[:])

    check_each(seeds, generated_texts.make, read, lambda made: (made.train, made.val))


@pytest.mark.parametrize("checks", [check, check_columns, check_texts])
@pytest.mark.parametrize(
    "seeds", [range(100), pytest.param(range(100, 2100), marks=pytest.mark.slow)], ids=["few", "many"]
)
def test_generated_sources(checks, seeds):
    checks(seeds)
