"""The compiled half of the `filterd` package, which has the interface."""

import os
import signal
import sys

PROGRAM = os.path.join(os.path.dirname(__file__), "filterd")


def main() -> None:
    """Becomes the program, which would inherit the signals that Python ignores."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execv(PROGRAM, ["filterd", *sys.argv[1:]])
