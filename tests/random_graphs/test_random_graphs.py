"""Plain, optimized and exported runs of random graphs all agree with ONNX Runtime.

Where that fails or differs, ONNX's reference evaluator decides. MINIRT_RANDOM_GRAPHS sets how many
graphs are tried.
"""

import json
import os
import re
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest
from generator import Generator
from networks import NetworkGenerator
from oracles import onnxruntime_runner, referee_runner

BATCH = 100
COUNT = int(os.environ.get("MINIRT_RANDOM_GRAPHS", "300"))
RTOL, ATOL = 1e-3, 2e-3


def agree(found, expected):
    return found is not None and all(
        one.shape == other.shape and np.allclose(one, other, RTOL, ATOL)
        for one, other in zip(found, expected, strict=True)
    )


class Case:
    """A graph with its feeds and their results, in a folder as `minirt test` takes it."""

    def __init__(self, seed):
        self.model, feeds = (NetworkGenerator if seed % 3 else Generator)(seed).build()
        self.path = Path(f"cases/{seed}/model.onnx")
        self.path.parent.mkdir(parents=True)
        onnx.save(self.model, self.path)
        self.feeds, self.expected = dict(enumerate(feeds)), {}
        peer, self.referee = onnxruntime_runner(self.model), referee_runner(self.model)
        for number, feed in self.feeds.items():
            self.expect(number, peer(feed) or self.referee(feed))

    def expect(self, number, outputs):
        """A feed that nobody can run is left out."""
        if outputs is None:
            return
        self.expected[number] = outputs
        (folder := self.path.with_name(f"test_data_set_{number}")).mkdir(exist_ok=True)
        for kind, arrays in (("input", self.feeds[number].values()), ("output", outputs)):
            for index, array in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{kind}_{index}.pb")

    def appeal(self, reason):
        """Take the referee's results for the feed that failed. False if they change nothing."""
        if not (named := re.match(r"test_data_set_(\d+)", reason)):
            return False
        number = int(named[1])
        verdict = self.referee(self.feeds[number])
        if verdict is None or agree(verdict, self.expected[number]):
            return False
        self.expect(number, verdict)
        return True

    def export_runs_elsewhere(self):
        exported = onnx.load(self.path)
        onnx.checker.check_model(exported, full_check=True)
        runners = onnxruntime_runner(exported), referee_runner(exported)
        return all(
            any(agree(run(self.feeds[number]), outputs) for run in runners)
            for number, outputs in self.expected.items()
        )


def failures_of(minirt, cases, *options):
    options = ["--rtol", RTOL, "--atol", ATOL, "--json", *options]
    while True:
        report = json.loads(minirt("test", "cases", *options, code=range(2)).stdout)
        assert report["passed"] + report["failed"] == len(cases)
        appeals = [cases[int(one["case"])].appeal(one["reason"]) for one in report["failures"]]
        if not any(appeals):
            return [f"{one['case']}: {one['reason']}" for one in report["failures"]]


@pytest.mark.parametrize("first_seed", range(0, COUNT, BATCH))
def test_random_graphs(minirt, first_seed):
    cases = {seed: Case(seed) for seed in range(first_seed, first_seed + BATCH)}
    failures = {"plain": failures_of(minirt, cases, "--no-opt")}
    failures["optimized"] = failures_of(minirt, cases)
    for case in cases.values():
        minirt("optimize", case.path, "-o", case.path)
    failures["exported"] = failures_of(minirt, cases)
    failures["elsewhere"] = [seed for seed in cases if not cases[seed].export_runs_elsewhere()]
    assert not any(failures.values()), json.dumps(failures, indent=1)
    shutil.rmtree("cases")
