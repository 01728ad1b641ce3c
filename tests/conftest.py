import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench.harness import MINIRT


def pytest_addoption(parser):
    parser.addoption("--ci-models", action="store_true", help="only the real models that CI checks")
    parser.addoption("--installed", action="store_true", help="the installed module, not the built")


@dataclass
class Command:
    """The minirt command, at work in a folder of its own."""

    folder: Path

    def __call__(self, *arguments, code=0, **options):
        words = [str(word) for word in (MINIRT.absolute(), *arguments)]
        result = subprocess.run(
            words, cwd=self.folder, capture_output=True, text=True, timeout=120, **options
        )
        assert result.returncode in (code if isinstance(code, range) else [code]), (
            result.stdout + result.stderr
        )
        return result


@pytest.fixture
def minirt(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(tmp_path)
