import sys

from bench.harness import MINIRT


def pytest_configure(config):
    if not config.getoption("--installed"):
        sys.path.insert(0, str(MINIRT.absolute().parent.parent / "python"))
