"""Knows the files that a run writes, by their names and by how they begin in every release."""

import re

MODEL = "model.safetensors"
METRICS = "metrics.jsonl"
REPORT = "report.html"
RESULT = "result.json"
SUMMARY = "summary.json"  # of several seeds, beside their folders
LOCK = ".lock"
HEAD = 1 << 14  # bytes that tell
_SEALED = rb'(?s).{8}\{"__metadata__":\{"tinyfeed":'
_BEGINNINGS = {
    MODEL: _SEALED,
    RESULT: rb'\{\n  "format": \d+,\n  "dataset": ',
    METRICS: rb'\{"step": 1, "epoch": 0, "loss": |\Z',
    REPORT: rb'(?s)<!doctype html>.*<body class="tinyfeed">.* a second\.</p>',
    SUMMARY: rb'\{\n  "format": \d+,\n  "seeds": ',
    LOCK: rb"\d*\s*\Z",
}
ENDINGS = *_BEGINNINGS, ".safetensors"  # of all those names, for a quick test of many files


def is_named_as_a_runs(name: str) -> bool:
    return name in _BEGINNINGS or (name.startswith("checkpoint-") and name.endswith(".safetensors"))


def is_of_a_run(name: str, head: bytes) -> bool:
    """Any name that is not listed above is taken for a checkpoint's."""
    return re.match(_BEGINNINGS.get(name, _SEALED), head) is not None


def is_page(head: bytes) -> bool:
    """Whether a file is one of our reports, audits or comparisons, by its first 512 bytes."""
    return re.match(rb"(?s)<!doctype html>.*system-ui, sans-serif; color: #1c2530", head) is not None
