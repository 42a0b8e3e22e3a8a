"""Functions that go wrong inside a parser process. It imports this module, so it is kept light."""

import os
import signal
import sys
import time


def hang() -> None:
    signal.pause()


def process_id() -> int:
    return os.getpid()


def meet(folder) -> int:
    """Returns once another process has been here too."""
    (folder / str(os.getpid())).touch()
    while len(os.listdir(folder)) < 2:
        time.sleep(0.01)
    return os.getpid()


def parent_id() -> int:
    return os.getppid()


def leave_a_mark() -> bool:
    """Whether an earlier call in this process has left one."""
    found = "MARK" in os.environ
    os.environ["MARK"] = "1"
    return found


def has_imported(module) -> bool:
    return module in sys.modules


def wrong_type() -> int:
    return ["text"]


def answer_with(data) -> None:
    """Replaces the next answer, as a parser that was taken over could."""
    sys.modules["__main__"]._packed = lambda *answer: data


class Touch:
    """Makes a folder when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)
