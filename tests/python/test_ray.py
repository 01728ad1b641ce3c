"""The Ray extra, on a real local Ray."""

import itertools
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import minirt
import numpy as np
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from bench.harness import ROOT

pytest.importorskip("ray")
import pyarrow as pa
import pyarrow.parquet as pq
from minirt.ray import Predictor

# Ray would otherwise report its use, and take the address of an outside interface.
PRIVATE = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "HF_HUB_OFFLINE": "1",
    "PYTHONDONTWRITEBYTECODE": "",  # Or each of its many processes would compile Ray again.
}
# Only loopback exists in there, and all its processes end with the first.
NAMESPACE = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
NAMESPACE += ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"', "sh"]

WHO = ["A cat", "The old baker", "My neighbour's youngest daughter", "Nobody"]
DOES = ["sleeps", "reads a long letter", "repairs the roof", "sings", "counts coins", "waits"]
WHEN = [
    "",
    "at dawn",
    "in the rain",
    "every Tuesday",
    "while the others eat",
    "now",
    "again",
    "too",
]
SENTENCES = [" ".join(words) for words in itertools.product(WHO, DOES, WHEN)]


@pytest.fixture(scope="module")
def expected():
    """The embeddings from this one process, which also downloads the model for the job."""
    example = runpy.run_path(str(ROOT / "examples/ray_embeddings.py"))
    return example["Embedder"](*example["download"]())({"sentence": SENTENCES})["embedding"]


@pytest.fixture(scope="module")
def job(expected, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ray")
    table = pa.table({"row": range(len(SENTENCES)), "sentence": SENTENCES})
    pq.write_table(table, folder / "sentences.parquet")
    # Without this file in its home, Ray asks the clouds which it is on, even with statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    places = {
        "HOME": folder,
        "PYTHONPYCACHEPREFIX": folder / "bytecode",
        "HF_HUB_CACHE": HF_HUB_CACHE,
        "PYTHONPATH": Path(minirt.__file__).parent.parent,
    }
    can_isolate = shutil.which("unshare") and subprocess.call([*NAMESPACE, "true"]) == 0
    script = Path(__file__).with_name("ray_job.py").absolute()
    with tempfile.TemporaryDirectory() as sockets:  # Their paths must be short.
        result = subprocess.run(
            [*(NAMESPACE if can_isolate else []), sys.executable, script],
            cwd=folder,
            env=os.environ | PRIVATE | places | {"RAY_TMPDIR": sockets},
            capture_output=True,
            text=True,
            timeout=900,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    (folder / "printed.txt").write_text(result.stdout)
    return folder


@pytest.mark.parametrize("target", ["example", "survived"])
def test_each_row_comes_once_and_as_from_a_single_process(job, expected, target):
    table = pq.read_table(job / target).sort_by("row")
    assert table["sentence"].to_pylist() == SENTENCES
    # Batches are padded to different lengths, so sums are rounded differently.
    np.testing.assert_allclose(table["embedding"].to_pylist(), expected, 0, 1e-5)


def test_each_worker_loads_once_for_its_cpus_and_a_killed_one_is_replaced(job):
    workers, threads = np.loadtxt(job / "loads.txt", int).T
    assert (job / "killed.txt").exists()
    assert len(set(workers)) == len(workers) == 3
    assert set(threads) == {2}
    assert len(set(pq.read_table(job / "survived")["worker"].to_pylist())) >= 2


def test_the_documented_code_runs(job):
    assert "[2, 8, 2, 6, 6, 7, 1, 9]" in (job / "printed.txt").read_text()


def test_an_output_that_is_not_by_rows_is_named():
    model = b"""<ir_version: 8, opset_import: ["": 17]>
        g (float[n] x) => (float[n] y, float total) {
            y = Neg(x) total = ReduceSum <keepdims = 0> (x) }"""
    batch = {"x": np.ones(2, np.float32)}
    np.testing.assert_equal(Predictor(model, ["y"])(batch), {"x": [1, 1], "y": [-1, -1]})
    with pytest.raises(minirt.InvalidArgument, match="'total'"):
        Predictor(model)(batch)
