"""A pytest plugin under which our kernels are built for 64-bit ARM and run by qemu: pytest -p test.support.qemu.

Each launch sends its buffers to that kernel's process and reads them back. tinygrad's own kernels stay on the host.
"""

import ctypes
import functools
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tinygrad.runtime.ops_cpu import CPUProgram

from extra.kernels.cpu import program
from extra.runtime import compiler

# There is no C library. One thread runs all of a kernel's tasks.
DRIVER = """
static long system_call(long number, long file, char *at, long size) {
  register long x8 asm("x8") = number, x0 asm("x0") = file, x1 asm("x1") = (long)at, x2 asm("x2") = size;
  asm volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2) : "memory");
  return x0;
}
static void exchange(long out, void *any, long size) {
  for (long done = 0, now; done < size; done += now)
    if ((now = system_call(63 + out, out, (char *)any + done, size - done)) <= 0) system_call(93, 0, 0, 0);
}
static char heap[1l << 29] __attribute__((aligned(64)));
static long state[14], sizes[14];
void _start(void) {
  for (char *at[14];;) {
    long n;
    exchange(0, &n, 8), exchange(0, sizes, 8 * n), at[0] = heap, state[1] = 3;
    for (long i = 0; i < n; i++) exchange(0, at[i], sizes[i]), at[i + 1] = at[i] + (sizes[i] + 63) / 64 * 64;
    *(long **)at[0] = state;
    void (*volatile kernel)(ARGUMENTS) = (void *)KERNEL;
    kernel(at[0], at[1], at[2], at[3], at[4], at[5], at[6], at[7], at[8], at[9], at[10], at[11], at[12]);
    for (long i = 1; i < n; i++) exchange(1, at[i], sizes[i]);
  }
}
""".replace("ARGUMENTS", ", ".join(["char *"] * 13))
FOLDER = tempfile.TemporaryDirectory()
sources, emulated = {}, []


@functools.cache
def process(name, source):
    stem = str(Path(FOLDER.name, f"{name}{hash(source)}"))
    flags = "--target=aarch64-none-elf", "-O2", "-ffreestanding", "-fno-math-errno", "-w", f"-DKERNEL={name}", "-c"
    subprocess.run(
        [compiler.prepare(), *flags, "-x", "c", "-", "-o", stem + ".o"], input=(source + DRIVER).encode(), check=True
    )
    subprocess.run([sys.executable, "-m", "ziglang", "ld.lld", stem + ".o", "-o", stem], check=True)
    return subprocess.Popen(["qemu-aarch64", stem], stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def pytest_configure():
    binary, start, call = program._binary, CPUProgram.__init__, CPUProgram.__call__

    def compile_and_remember(source):
        sources[code := binary(source)] = source
        return code

    def load(self, device, elf):
        start(self, device, elf)
        self.source = sources.get(elf.lib)

    def run(self, *buffers, **options):
        if not self.source:
            return call(self, *buffers, **options)
        arm, memories = (
            process(self.name, self.source),
            [(ctypes.c_char * b.size).from_address(b.va_addr) for b in buffers],
        )
        arm.stdin.writelines([struct.pack(f"{1 + len(buffers)}q", len(buffers), *map(len, memories)), *memories])
        arm.stdin.flush()
        for memory in memories[1:]:
            memory.raw = (answer := arm.stdout.read(len(memory)))
            assert len(answer) == len(memory), f"{self.name} crashed"
        emulated.append(self.name)
        return None

    program._binary, CPUProgram.__init__, CPUProgram.__call__ = compile_and_remember, load, run


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line("On ARM: " + " ".join(sorted(set(emulated))))
