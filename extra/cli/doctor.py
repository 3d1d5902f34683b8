"""The command `doctor`."""

import os
import platform
import re
import shutil
import subprocess
import sys
from importlib import metadata
from pathlib import Path

from extra.system.cache import cache_roots
from extra.system.command import Parser, as_command, say
from extra.system.files import can_write
from extra.system.limits import affinity, fast_cores, usable_memory
from extra.system.version import VERSION

ROOT = str(Path(__file__).resolve().parents[2])
BACKENDS = "CPU", "METAL", "CUDA", "NV", "AMD", "CL"
CHOOSERS = "DEV", "GPU", "CLANG", *BACKENDS
OWN_SETTINGS = "TINYFEED_OFFLINE", "TINYFEED_ACCELERATE", "TINYFEED_KERNELS"
SETTINGS = *CHOOSERS, "CC", "NUM_CPU_THREADS", "CUDA_VISIBLE_DEVICES", *OWN_SETTINGS
PACKAGES = "tinygrad numpy Pillow ziglang huggingface_hub pyarrow onnx mpi4py nvidia-cuda-nvrtc-cu12 nvidia-cuda-nvrtc"
PACKAGES += " triton tensorboardX"
FEATURES = r"\b(avx2|fma|avx512f|avx512_bf16|amx_bf16|asimd|bf16|sve)\b"
PATIENCE = 120  # seconds


def line(name: str, text: str) -> None:
    """The home folder is written as ~, since its name is often the user's."""
    home = os.path.expanduser("~")
    say(f"{name + ':':<15}", " ".join((text.replace(home, "~") if len(home) > 1 else text).split()), flush=True)


def versions() -> str:
    found = {name: next(iter(metadata.distributions(name=name)), None) for name in PACKAGES.split()}
    return ", ".join(f"{name} {package.version}" for name, package in found.items() if package)


def room(folder: Path) -> str:
    there = next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))
    state = "can be written" if os.access(there, os.W_OK) and can_write(there) else "cannot be written"
    return f"{folder}, which {state}, with {shutil.disk_usage(there).free / 1e9:.1f} GB free"


def ask(question: str, backend: str | None = None) -> tuple[bool, str]:
    """Each question goes to a process of its own, since a faulty driver may crash or hang."""
    env = {name: value for name, value in os.environ.items() if not (backend and name in CHOOSERS)}
    code = f"import sys; sys.path.insert(0, {ROOT!r}); from extra.kernels.checkup import answer; answer(*sys.argv[1:])"
    try:
        done = subprocess.run(
            [sys.executable, "-c", code, question, *filter(None, [backend])],
            env=env | ({backend: "1"} if backend else {}),
            capture_output=True,
            errors="replace",
            timeout=PATIENCE,
        )
    except subprocess.TimeoutExpired:
        return False, f"it gave no answer in {PATIENCE} s. Update its driver."
    last = (done.stderr.strip().splitlines() or [f"status {done.returncode}"])[-1]
    return done.returncode == 0, done.stdout or f"the check crashed ({last}). Reinstall tinygrad, or the driver."


@as_command()
def doctor() -> None:
    """Say what works on this machine, and the remedy for what does not. The output is fit to paste into a bug report.

    It exits with 1 if the backend that a run would choose does not work.
    """
    Parser(description=doctor.__doc__).parse_args()
    line("tinyfeed", f"{VERSION} on Python {platform.python_version()}, {platform.platform()}")
    line("packages", versions())
    line("variables", " ".join(f"{name}={os.environ[name]}" for name in SETTINGS if name in os.environ) or "none set")
    flags = set(re.findall(FEATURES, info.read_text())) if (info := Path("/proc/cpuinfo")).exists() else set()
    line("CPU features", " ".join([platform.machine(), *sorted(flags)]))
    line("cores", f"{fast_cores()} of {len(affinity())} run the kernels; {usable_memory() / 1e9:.1f} GB of memory")
    line("compiler", ask("compiler")[1])
    line("kernel cache", ask("cache")[1])
    for root in cache_roots(None):
        line("data cache", room(root))
    listed, table = ask("patches")
    line("patches", "what tinyfeed replaces in tinygrad, why, and what happens without it" if listed else table)
    for row in table.splitlines() * listed:
        say(f"  {row}")
    for backend in BACKENDS:
        works, said = ask("backend", backend)
        line(backend, said if works else f"does not work: {said.split(' is set, but ', 1)[-1]}")
    works, said = ask("choice")
    line("chosen backend", said if works else f"does not work: {said}")
    sys.exit(int(not works))
