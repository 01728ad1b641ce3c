"""What the tests of the packages share."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from bench.harness import MINIRT, ROOT

BUILD = MINIRT.absolute().parent.parent
HERE = Path(__file__).parent
AVERAGE = ROOT / "examples/embed/average.onnxtxt"
JOBS = len(os.sched_getaffinity(0))
# A command that opens the library which follows it, and prints the start of GetBuildInfoString.
WHICH_RUNTIME = [
    sys.executable,
    "-c",
    """from ctypes import *; import sys
base = CFUNCTYPE(POINTER(CFUNCTYPE(c_void_p, c_uint)))(("OrtGetApiBase", CDLL(sys.argv[1])))()
print(cast(base[0](16), POINTER(CFUNCTYPE(c_char_p)))[254]().decode()[:6])""",
]

downloads = pytest.mark.skipif(
    not os.environ.get("CI"), reason="it downloads packages; CI and `make package-test` run it"
)


def call(*words, **variables):
    search_paths = ("LD_LIBRARY_PATH", "PYTHONPATH")
    environment = {key: value for key, value in os.environ.items() if key not in search_paths}
    result = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, env=environment | variables
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def libraries_of(program):
    return re.findall(r"=> (\S+)", call("ldd", program))


def assert_needs_only(folder, program):
    """Apart from the system's own libraries."""
    for path in libraries_of(program):
        assert path.startswith((str(folder), "/lib", "/usr/lib"))
