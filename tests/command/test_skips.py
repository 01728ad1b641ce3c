"""Under CI, each way to skip a test fails it. tests/conftest.py has the rule."""

import os
import subprocess
import sys

from support import ROOT

TESTS = """import pytest
def test_skips(): pytest.skip("no tool")
@pytest.mark.skipif(True, reason="no tool")
def test_is_marked(): pass
@pytest.mark.parametrize("case", [])
def test_has_no_cases(case): pass
@pytest.mark.xfail
def test_is_expected_to_fail(): assert False
"""


def test_only_under_ci_a_skip_fails(tmp_path):
    (tmp_path / "test_some.py").write_text(TESTS)
    (tmp_path / "test_whole.py").write_text("import pytest; pytest.importorskip('absent')")

    def outcome(ci):
        options = ["-q", "-p", "tests.conftest", "--continue-on-collection-errors"]
        result = subprocess.run(
            [sys.executable, "-m", "pytest", *options],
            cwd=tmp_path,
            env=os.environ | {"CI": ci, "PYTHONPATH": str(ROOT)},
            capture_output=True,
            text=True,
        )
        return result.returncode, result.stdout.splitlines()[-1].partition(" in ")[0]

    assert outcome("") == (0, "4 skipped, 1 xfailed")
    assert outcome("true") == (1, "2 failed, 3 errors")
