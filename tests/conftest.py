import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest

from bench.harness import MINIRT


def pytest_addoption(parser):
    parser.addoption("--ci-models", action="store_true", help="only the real models that CI checks")
    parser.addoption("--installed", action="store_true", help="the installed module, not the built")


def forbid_skip(report):
    """Under CI a skipped test fails, as in tests/main.cpp. So does an expected failure."""
    if report.skipped and os.environ.get("CI"):
        reason = vars(report).pop("wasxfail", None) or report.longrepr
        report.outcome, report.longrepr = "failed", f"Under CI, no test may be skipped: {reason}"
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_make_collect_report():
    return forbid_skip((yield))


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    return forbid_skip((yield))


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
