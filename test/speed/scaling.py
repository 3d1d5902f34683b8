"""Two threads, and two MPI ranks of one thread, against one thread, on the 94 net.

Two unrelated copies that run at once show what the machine allows: a virtual machine's cores may share one real core.
"""

import contextlib
import statistics
from concurrent.futures import ThreadPoolExecutor

from test.speed.harness import alternate, contestant, parser, run_parts, verdict
from test.support.processes import MPIEXEC


def scaling(flags):
    with contextlib.ExitStack() as stack, ThreadPoolExecutor(2) as pool:

        def side(threads, launcher=()):
            env = {"NUM_CPU_THREADS": str(threads), "DEV": "CPU"}
            return stack.enter_context(contestant(env, launcher, side="ours", net="94", data=flags.cifar))

        copies, pairs = (side(1), side(1)), []
        rates = alternate(
            flags.rounds,
            one=copies[0],
            threads=side(2),
            copies=lambda: pairs.append(list(pool.map(lambda rate: rate(), copies))) or sum(pairs[-1]),
            ranks=side(1, (MPIEXEC, "-n", "2")),
        )
    print(f"one thread {rates['one']:,.0f} images/s")
    for name, target in (("threads", 1.8), ("ranks", 1.6), ("copies", None)):
        verdict(f"two {name} {rates[name]:,.0f} images/s; ratio", rates[name] / rates["one"], target)
    verdict("the slower copy against the faster", statistics.median(min(pair) / max(pair) for pair in pairs))


if __name__ == "__main__":
    options = parser(__doc__, "cifar")
    options.add_argument("--rounds", type=int, default=15)
    run_parts(options, scaling)
