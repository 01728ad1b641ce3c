"""Run one benchmark with its options, or all of them: python -m bench [NAME] [OPTION...]."""

from __future__ import annotations

import subprocess
import sys

# Modules of this folder, each with a --help of its own. `compare` runs only when it is named.
BENCHMARKS = ["models", "workloads", "classical", "language", "operators", "sweep", "cliffs"]


def main() -> None:
    """Run the command."""
    words = sys.argv[1:]
    names = [words.pop(0)] if words and not words[0].startswith("-") else BENCHMARKS
    for name in names:
        if code := subprocess.call([sys.executable, "-m", f"bench.{name}", *words]):
            sys.exit(code)


if __name__ == "__main__":
    main()
