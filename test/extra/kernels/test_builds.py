"""The one source on each instruction set: run where this CPU can, and compiled elsewhere."""

import platform
import subprocess
import sys
from pathlib import Path

import pytest
from tinygrad.runtime.support.compiler_cpu import ClangCompiler
from tinygrad.runtime.support.elf import elf_loader, jit_loader

from extra.kernels.cpu import sources
from extra.kernels.cpu.convolution import toom_cook
from extra.runtime import compiler
from test.support.needs import qemu
from test.support.processes import NO_CHOICE, ROOT, run

pytestmark = pytest.mark.slow
KERNELS = sorted(path.stem for path in (ROOT / "extra/kernels").rglob("*.c"))
BUILDS = [(name, False) for name in KERNELS] + [(name, True) for name in sorted(sources.WITH_BFLOAT16)]
TILES = {False: sorted(toom_cook.PAIRS), True: [3, 4]}  # Winograd's, without and with bfloat16
CPU = Path("/proc/cpuinfo").read_text() if platform.system() == "Linux" else ""


def check_layers(env, *options, among=""):
    command = (
        sys.executable,
        "-m",
        "pytest",
        "-q",
        ROOT / "test/extra/kernels/test_cases.py",
        ROOT / "test/extra/kernels/test_winograd.py",
        ROOT / "test/extra/kernels/test_int16.py",
        ROOT / "test/extra/test_nn.py",
        ROOT / "test/extra/test_bfloat16.py",
        "-k",
        "not widest and not stock and not same_" + among,
    )
    said = run(*command, *options, env=NO_CHOICE | env).stdout
    assert " passed" in said
    return said


@qemu
def test_the_neon_build_under_qemu():
    said = check_layers(
        {"PYTHONPATH": ROOT}, "-p", "test.support.qemu", among=" and not winograd_convolutions_lose and not deep"
    )
    ran = said.partition("On ARM: ")[2].splitlines()[0].split()
    assert set(ran) == set(KERNELS) - {"worker", "spread", "take_scaled", "peak"}


@pytest.mark.skipif(" avx2 " not in CPU, reason="needs AVX2")
def test_the_avx2_build_on_three_threads():
    check_layers({"TINYFEED_TEST_DEV": "CPU:CLANG:x86_64,haswell", "NUM_CPU_THREADS": 3})


@pytest.mark.parametrize(("lanes", "vectors"), [(4, 2), (4, 4), (16, 4)], ids=["SSE", "NEON", "AVX-512"])
def test_the_tiles_of_other_instruction_sets_on_this_cpu(lanes, vectors, tmp_path):
    flags = f'"$@" -DLANES={lanes} -DVECTORS={vectors} -Wno-psabi'
    (wrapper := tmp_path / "cc").write_text(f'#!/bin/sh\nexec "{compiler.prepare()}" {flags}\n')
    wrapper.chmod(0o755)
    check_layers({"CC": wrapper})


@pytest.mark.parametrize("target", ["arm64,apple-m1", "x86_64,cooperlake", "x86_64,x86-64"])
def test_each_kernel_compiles_to_code_that_tinygrad_can_load(target):
    """Its loader links nothing, and jumps to the first byte."""
    compiler.prepare()
    builds = (
        (name, sources.source(name, bfloat16, definitions))
        for name, bfloat16 in BUILDS
        for definitions in (map(toom_cook.definitions, TILES[bfloat16]) if "winograd" in name else [""])
    )
    for name, source in builds:
        code = ClangCompiler(target.split(",")).compile(source)
        assert jit_loader(code)
        content = {section.name: section.content for section in elf_loader(code)[1]}
        symbols = [content[".symtab"][at : at + 24] for at in range(0, len(content[".symtab"]), 24)]
        [entry] = [symbol for symbol in symbols if symbol[4] == 0x12]  # the one global function
        assert entry[8:16] == bytes(8), name


def test_the_neon_build_multiplies_in_vectors():
    command = compiler.prepare(), "--target=arm64-none-elf", "-O2", "-S", "-x", "c", "-", "-o", "-"
    code = subprocess.run(command, input=sources.source("matmul"), capture_output=True, text=True, check=True).stdout
    assert sum("fmla" in line and ".4s" in line for line in code.splitlines()) >= 24
