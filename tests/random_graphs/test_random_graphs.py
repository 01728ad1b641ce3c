"""Plain, optimized and exported runs of random graphs all agree with other implementations.

docs/reliability.md says who decides, and how closely. MINIRT_RANDOM_GRAPHS sets how many graphs are
tried.
"""

import contextlib
import copy
import itertools
import json
import os
import random
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import pytest
import variants
from generator import Generator, InvalidError
from networks import NetworkGenerator
from oracles import onnxruntime_runner, referee_runner

BATCH = 100
COUNT = int(os.environ.get("MINIRT_RANDOM_GRAPHS", "300"))
RTOL, ATOL = 1e-3, 2e-3


@dataclass
class Kind:
    """`slack` widens the tolerance by so many times the referee's distance from float32."""

    vary: object
    slack: float = 0
    rtol: float = RTOL
    largest_value: float = 200


PLAIN = Kind(variants.unchanged)
NOT_FINITE = Kind(variants.with_nan_and_infinity)
KINDS = [
    *[PLAIN] * 9,
    *[NOT_FINITE] * 3,
    *[Kind(variants.in_float16, slack=4, rtol=2**-8, largest_value=32)] * 4,
    Kind(variants.quantized_dynamically, slack=2),
    Kind(variants.as_qdq, slack=2),
    Kind(variants.as_qoperator, slack=2),
    Kind(variants.as_matmul_nbits),
]


def largest_difference(one, other):
    if one.shape != other.shape:
        return np.inf
    return float(
        np.nan_to_num(np.abs(np.float64(one) - other), nan=np.inf, posinf=np.inf).max(initial=0)
    )


class Case:
    """A graph with its feeds and their results, in a folder as `minirt test` takes it."""

    def __init__(self, seed):
        self.kind = KINDS[seed % len(KINDS)]
        self.path = Path(f"cases/{seed}/model.onnx")
        self.path.parent.mkdir(parents=True)
        rng = random.Random(f"variant {seed}")
        shares_names = rng.random() < 0.25
        # Not every graph has something to quantize, or a feed that others can run.
        for attempt in itertools.count():
            assert attempt < 100, f"no graph of the kind {self.kind} could be drawn"
            generator = (NetworkGenerator if seed % 3 else Generator)(seed + (attempt << 32))
            generator.largest_value = self.kind.largest_value
            generator.is_finite = self.kind is not NOT_FINITE
            with contextlib.suppress(InvalidError):
                self.draw(rng, *generator.build())
                break
        if shares_names:
            variants.share_names(self.model)
        variants.save(rng, self.model, self.path)
        tolerance = {"rtol": self.kind.rtol, "atol": self.atol}
        self.path.with_name("data.json").write_text(json.dumps(tolerance))

    def draw(self, rng, original, original_feeds):
        self.model, self.feeds = self.kind.vary(rng, *copy.deepcopy((original, original_feeds)))
        try:
            onnx.checker.check_model(self.model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            raise InvalidError from error
        self.referee = referee_runner(copy.deepcopy(self.model))
        self.expected, self.atol = {}, ATOL
        peer = onnxruntime_runner(original) if self.kind is PLAIN or self.kind.slack else None
        for number, feed in enumerate(self.feeds):
            exact = peer and peer(original_feeds[number])
            outputs = (self.kind is PLAIN and exact) or self.referee(feed)
            if outputs is None or (self.kind.slack and exact is None):
                continue
            if self.kind.slack:
                distance = max(map(largest_difference, outputs, exact))
                if not np.isfinite(distance):
                    continue
                self.atol = max(self.atol, ATOL + self.kind.slack * distance)
            self.expect(number, outputs)
        if not self.expected:
            raise InvalidError

    def expect(self, number, outputs):
        self.expected[number] = outputs
        (folder := self.path.with_name(f"test_data_set_{number}")).mkdir(exist_ok=True)
        for kind, arrays in (("input", self.feeds[number].values()), ("output", outputs)):
            for index, array in enumerate(arrays):
                onnx.save_tensor(onnx.numpy_helper.from_array(array), folder / f"{kind}_{index}.pb")

    def agree(self, found, expected):
        return found is not None and all(
            one.shape == other.shape
            and np.allclose(np.float32(one), np.float32(other), self.kind.rtol, self.atol, True)
            for one, other in zip(found, expected, strict=True)
        )

    def appeal(self, reason):
        """Take the referee's results for the feed that failed. False if they change nothing."""
        if not (named := re.match(r"test_data_set_(\d+)", reason)):
            return False
        number = int(named[1])
        verdict = self.referee(self.feeds[number])
        if verdict is None or self.agree(verdict, self.expected[number]):
            return False
        self.expect(number, verdict)
        return True

    def export_runs_elsewhere(self):
        exported = onnx.load(self.path)
        onnx.checker.check_model(exported, full_check=True)
        runners = onnxruntime_runner(exported), referee_runner(exported)
        return all(
            any(self.agree(run(self.feeds[number]), outputs) for run in runners)
            for number, outputs in self.expected.items()
        )


def failures_of(minirt, cases, *options):
    while True:
        report = json.loads(minirt("test", "cases", "--json", *options, code=range(2)).stdout)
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
