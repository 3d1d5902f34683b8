import atexit
import json
import os
import runpy
import sys
import traceback

from test import fake_cuda
from test.fake_cuda import driver


def run(words):
    if words[0] == "-m":
        sys.argv = words[1:]
        runpy.run_module(words[1], run_name="__main__", alter_sys=True)
    else:
        sys.argv = words
        sys.path.insert(0, os.path.dirname(os.path.abspath(words[0])))
        runpy.run_path(words[0], run_name="__main__")


def status_of(words):
    """Whatever the script ends with is said here, so that the count is the last line."""
    try:
        run(words)
    except SystemExit as stop:
        if isinstance(stop.code, int | None):
            return stop.code
        print(stop.code, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    else:
        return 0
    return 1


def say_launches():
    sys.stdout.flush()
    print(json.dumps(driver.launches), file=sys.stderr)


if __name__ == "__main__":
    if sys.argv[1:] in ([], ["-m"], ["--help"], ["-h"]):
        sys.exit(fake_cuda.__doc__)
    driver.install()
    atexit.register(say_launches)
    sys.exit(status_of(sys.argv[1:]))
