"""Decodes many images on all cores.

Pillow spends most of a small image's time in Python, so the workers are processes. They run this file, and not
`multiprocessing`, which would import the user's script again in each of them. Each has pipes of its own. The
workers of a pool such as loky's share one, and if one is killed while it sends its pixels, that pool waits for ever.
"""

import contextlib
import itertools
import pickle
import signal
import struct
import subprocess
import sys
import warnings
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image

from extra.data import images
from extra.data.survey import Survey
from extra.errors import DatasetError


class Decoded(NamedTuple):
    pixels: images.Pixels  # of the images that could be read
    shapes: list[images.Shape]  # of those before resizing
    unreadable: dict[int, str]  # the others' positions, and why
    survey: Survey

    @property
    def natural(self) -> set[images.Shape]:
        return set(self.shapes)


def _plain_png(content: bytes, shape: images.Shape) -> images.Pixels | None:
    """The pixels of a PNG that has this very shape and holds nothing else, as most thumbnails do.

    Opening a picture costs Pillow more than decoding a small one, so its decoder is called directly.
    """
    channels, height, width = shape
    header = struct.pack(">4sIIBB3x", b"IHDR", width, height, 8, 2 if channels == 3 else 0)
    if content[12:29] != header or content[33:41] != struct.pack(">I4s", max(0, len(content) - 57), b"IDAT"):
        return None
    mode = "RGB" if channels == 3 else "L"
    flat = Image.frombytes(mode, (width, height), content[41:-16], "zip", mode).tobytes()
    return np.frombuffer(flat, np.uint8).reshape(height, width, channels).transpose(2, 0, 1)


def decode(contents: list[bytes], shape: images.Shape, rule: images.Rule) -> Decoded:
    pixels, shapes, unreadable, survey = [], [], {}, Survey()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of large photos and odd metadata
        for position, content in enumerate(contents):
            with contextlib.suppress(ValueError):  # of a damaged one, which Pillow then describes
                if rule.crop is None and (plain := _plain_png(content, shape)) is not None:
                    pixels.append(plain)
                    shapes.append(shape)
                    continue
            try:
                with images.opened(content) as image:
                    found = images.natural_shape(image)
                    pixels.append(images.to_pixels(image, shape, rule=rule))
                    survey.look_at(image)
                shapes.append(found)
            except images.UnreadableError as error:
                unreadable[position] = str(error)
    return Decoded(np.array(pixels, np.uint8).reshape(-1, *shape), shapes, unreadable, survey)


@contextlib.contextmanager
def _worker() -> Iterator["subprocess.Popen[bytes]"]:
    path = [str(entry) for entry in sys.path]
    code = f"import sys; sys.path[:] = {path!r}; from extra.data.decoders import _serve; _serve()"
    process = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    try:
        yield process
    finally:
        process.kill()
        with contextlib.suppress(BrokenPipeError):
            process.communicate()


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    # Under PYTHONUNBUFFERED, sys.stdout would drop the rest of a write that Ctrl-Z cuts short.
    with contextlib.suppress(EOFError, pickle.UnpicklingError), open(sys.stdout.fileno(), "wb") as answers:
        while True:
            pickle.dump(decode(*pickle.load(sys.stdin.buffer)), answers)
            answers.flush()


def decode_groups(
    groups: Iterable[list[bytes]], shape: images.Shape, rule: images.Rule, workers: int
) -> Generator[Decoded, None, None]:
    """`decode` of each group, in order. With no `workers` it is all done in this process."""
    if not workers:
        yield from (decode(group, shape, rule) for group in groups)
        return
    busy: deque[subprocess.Popen[bytes]] = deque()

    def answer() -> Decoded:
        output = busy.popleft().stdout
        assert output is not None
        decoded: Decoded = pickle.load(output)
        return decoded

    with contextlib.ExitStack() as stack:
        processes = [stack.enter_context(_worker()) for _ in range(workers)]
        try:
            for process, group in zip(itertools.cycle(processes), groups):
                done = [answer()] if len(busy) == workers else []
                assert process.stdin is not None
                pickle.dump((group, shape, rule), process.stdin)
                process.stdin.flush()
                busy.append(process)
                yield from done
            while busy:
                yield answer()
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            raise DatasetError(
                "A process that decodes images died, perhaps for want of memory. Try NUM_CPU_THREADS=1."
            ) from None
