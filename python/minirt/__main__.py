"""Start the minirt command, which the wheel carries."""

from __future__ import annotations

import os
import sys
from pathlib import Path


def main() -> None:
    """Become the command."""
    os.execv(Path(__file__).parent / "bin/minirt", ["minirt", *sys.argv[1:]])


if __name__ == "__main__":
    main()
