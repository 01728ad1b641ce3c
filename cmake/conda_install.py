"""Install conda-forge packages into a folder, with no conda program on the machine."""

from __future__ import annotations

import argparse
import asyncio
import os
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str], subdir: str, *, with_dependencies: bool) -> None:
    """Make the prefix hold the named packages.

    Libraries come without their dependencies, above all without conda's libstdc++, which would
    hide it if they did not load with the compiler's own.
    """
    platform = rattler.Subdir(subdir)
    records = []
    # Solved one by one, the packages need not agree on dependencies that are then left out.
    for group in [specs] if with_dependencies else [[spec] for spec in specs]:
        solution = await rattler.solve(
            ["conda-forge"],
            group,
            platforms=[platform, rattler.Subdir("noarch")],
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        wanted = {rattler.MatchSpec(spec).name.normalized for spec in group}
        records += [r for r in solution if with_dependencies or r.name.normalized in wanted]
    await rattler.install(records, prefix, show_progress=False)


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prefix", type=Path)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--with-dependencies", action="store_true")
    parser.add_argument("--platform", default=str(rattler.Subdir.current()))
    args = parser.parse_args()
    asyncio.run(
        install(args.prefix, args.specs, args.platform, with_dependencies=args.with_dependencies)
    )
    # Now and then, a thread of rattler aborts the interpreter while that shuts down.
    os._exit(0)


if __name__ == "__main__":
    main()
