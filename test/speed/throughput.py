"""Images a second, ours beside PyTorch's: loading, augmentation and the optimizers included. Also for GPU=1."""

import contextlib
import platform
from pathlib import Path

from extra.runtime import backend
from test.speed.harness import KEEP_MEMORY, alternate, contestant, parser, say_machine, verdict

HELD_TO_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def has_fast_autocast():
    """Without bfloat16 instructions, autocast is many times slower than float32, and not worth the wait."""
    cpu = Path("/proc/cpuinfo")
    return backend.default_device() != "CPU" or (cpu.exists() and "bf16" in cpu.read_text())


def races(cifar, mnist):
    """Each is a target, our side, and its rivals, of which the fastest counts."""

    def against_pytorch(target, variants=("float32",), env=({}, {}), **task):
        rivals = {
            f"PyTorch {v}": {"side": "pytorch", "variant": v, "env": KEEP_MEMORY | env[1], **task} for v in variants
        }
        return target, {"side": "ours", "env": env[0], **task}, rivals

    full = {"net": "94", "data": cifar}
    modes = ["float32", "compile", *["autocast", "autocast compile"] * has_fast_autocast()]
    found = {"94": against_pytorch(2, **full), "94-fastest-mode": against_pytorch(1, modes, **full)}
    if backend.default_device() == "CPU" and has_fast_autocast():
        target, ours, rivals = against_pytorch(2, ["autocast"], **full)
        found["94-bfloat16"] = target, ours | {"variant": "bfloat16"}, rivals
    found["quick"] = against_pytorch(1.5, net="quick", data=cifar)
    found["mnist"] = against_pytorch(1.5, net="mnist", data=mnist)
    for net, data in (("94", cifar), ("quick", cifar), ("mnist", mnist)):
        found[f"{net}-inference"] = against_pytorch(1.5, net=net, data=data, mode="infer")
    found["own-loop"] = against_pytorch(1, net="own_loop", data=mnist)
    found["resnet"] = against_pytorch(1, net="resnet", data=cifar)
    if backend.default_device() == "CPU" and platform.machine() == "x86_64":
        found["94-avx2"] = against_pytorch(1.5, env=({"DEV": "CPU:CLANG:x86_64,haswell"}, HELD_TO_AVX2), **full)
    return found


def main():
    options = parser(__doc__, "cifar", "mnist")
    options.add_argument("--rounds", type=int, default=7)
    flags = options.parse_args()
    say_machine()
    known = races(flags.cifar, flags.mnist)
    for name in flags.parts or known:
        target, ours, rivals = known[name]
        with contextlib.ExitStack() as stack:
            sides = {side: stack.enter_context(contestant(**task)) for side, task in ({"ours": ours} | rivals).items()}
            rates = alternate(flags.rounds, **sides)
        told = ", ".join(f"{side} {rate:,.0f}" for side, rate in rates.items())
        verdict(f"{name}: {told} images/s; ratio", rates["ours"] / max(rates[side] for side in rivals), target)


if __name__ == "__main__":
    main()
