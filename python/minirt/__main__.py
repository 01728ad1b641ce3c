"""Start the minirt command, which the wheel carries."""

from __future__ import annotations

import os
import signal
import sys
from pathlib import Path


def main() -> None:
    """Become the command."""
    # Python ignores these, and so would the command and any program that it starts.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(Path(__file__).parent / "bin/minirt", ["minirt", *sys.argv[1:]])


if __name__ == "__main__":
    main()
