"""Compare minirt's CUDA back end with its CPU back end, and then time it beside its peers.

The kernels and ONNX's suite need only this folder, a driver, cuBLASLt and cuDNN (PyTorch's copies
will do). The two models are made here, by PyTorch, transformers and onnx.
"""

from __future__ import annotations

import argparse
import importlib.util
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fetch
import workloads

HERE = Path(__file__).resolve().parent
MINIRT = HERE / "bin" / "minirt"
TESTS = HERE / "bin" / "cuda_tests"
MOST_SECONDS = 450
CPU_NOTE = "runs on the CPU"

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_OFFLINE="1")
warnings.simplefilter("ignore")  # The exporter has many.


@dataclass(frozen=True)
class Sizes:
    """How large the workloads are."""

    matrix_side: int = 16384
    text_length: int = 128
    image_side: int = 224
    runs: int = 50


class CheckError(Exception):
    """A step found something wrong."""


class MissingError(Exception):
    """A step cannot run on this machine."""


def require(*modules: str) -> None:
    """Skip the step unless Python has these."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise MissingError(f"Python has no {module}")


def library_path() -> str:
    """Put this folder's libraries, and NVIDIA's from Python packages, after the caller's own."""
    from_python = [folder for entry in sys.path for folder in Path(entry).glob("nvidia/*/lib")]
    folders = [os.environ.get("LD_LIBRARY_PATH"), HERE / "lib", *from_python]
    return ":".join(str(folder) for folder in folders if folder)


def median_seconds(work: Callable[[], object], runs: int) -> float:
    """Time work that returns when the GPU is done, as time_on_gpu does."""
    seconds = []
    for _ in range(3 + runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[3:])


def time_torch(function: Callable[..., Any], inputs: list[Any], runs: int) -> float | None:
    """Time PyTorch in eager mode and without TF32, if it has a GPU."""
    import torch

    if not torch.cuda.is_available():
        return None
    torch.backends.cudnn.allow_tf32 = False
    on_gpu = [tensor.cuda() for tensor in inputs]
    if isinstance(function, torch.nn.Module):
        function.cuda()
    with torch.inference_mode():
        return median_seconds(lambda: (function(*on_gpu), torch.cuda.synchronize()), runs)


def time_onnxruntime(model: bytes, feed: dict[str, Any], runs: int) -> float | None:
    """Time ONNX Runtime's CUDA provider without TF32, if it is there."""
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    import onnxruntime

    provider = "CUDAExecutionProvider"
    if provider not in onnxruntime.get_available_providers():
        return None
    session = onnxruntime.InferenceSession(model, providers=[(provider, {"use_tf32": 0})])
    if provider not in session.get_providers():
        return None
    binding = session.io_binding()
    for name, tensor in feed.items():
        value = onnxruntime.OrtValue.ortvalue_from_numpy(tensor.cpu().numpy(), "cuda", 0)
        binding.bind_ortvalue_input(name, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "cuda")
    return median_seconds(lambda: session.run_with_iobinding(binding), runs)


def print_times(name: str, own: float, torch: float | None, ort: float | None, more: str) -> None:
    """Print a line of the benchmark. A ratio above 1 means that minirt is faster."""
    ratios = [f"{peer / own:.2f}" if peer else "absent" for peer in (torch, ort)]
    print(
        f"  {name:16}{own * 1e3:10.3f} ms   PyTorch {ratios[0]}, ONNX Runtime {ratios[1]}  {more}"
    )


class Check:
    """The steps, which share a scratch folder and a deadline."""

    def __init__(self, scratch: Path, sizes: Sizes) -> None:
        self.scratch = scratch
        self.sizes = sizes
        self.deadline = time.monotonic() + MOST_SECONDS
        self.networks: dict[Path, fetch.Network] = {}
        self.device = "no device"

    def run(self, *command: object, seconds: float = 90) -> subprocess.CompletedProcess[str]:
        """Run a program, and fail the step if it fails."""
        result = subprocess.run(
            [str(word) for word in command],
            env={**os.environ, "LD_LIBRARY_PATH": library_path()},
            timeout=min(seconds, self.deadline - time.monotonic()),
            capture_output=True,
            text=True,
            check=False,
        )
        if result.returncode != 0:
            lines = f"{result.stderr}{result.stdout}".splitlines()
            raise CheckError("\n".join([line for line in lines if CPU_NOTE not in line][-60:]))
        return result

    def time_minirt(self, model: Path) -> float:
        """Time a model with its data on the device, and learn the device's name."""
        timer = HERE / "bin" / "time_on_gpu"
        answer = self.run(timer, model, self.sizes.text_length, self.sizes.runs).stdout
        seconds, self.device = answer.strip().split(" ", 1)
        return float(seconds)

    def find_device(self) -> None:
        """Run the smallest of models."""
        workloads.OPERATORS[0].write(model := self.scratch / "probe.onnxtxt", 2)
        self.time_minirt(model)
        print(f"  {self.device}")

    def kernels(self) -> None:
        """Compare each kernel, and the runtime, with the CPU."""
        self.run(TESTS, "--gtest_brief=1")

    def backend_suite(self) -> None:
        """Run ONNX's test cases."""
        with tarfile.open(HERE / "suite.tar.gz") as archive:
            archive.extractall(self.scratch)
        failures = ["--expected-failures", HERE / "onnx_expected_failures.txt"]
        result = self.run(MINIRT, "test", self.scratch / "suite", "--device", "cuda", *failures)
        print(f"  {result.stdout.strip().splitlines()[-1]}")

    def models(self) -> None:
        """Compare both models with the CPU, and see that no node stays there."""
        require("torch", "transformers", "onnx")
        import numpy as np

        networks = {
            "minilm": workloads.minilm(self.sizes.text_length),
            "resnet50": workloads.resnet50(self.sizes.image_side),
        }
        for name, network in networks.items():
            model = self.scratch / f"{name}.onnx"
            fetch.export(lambda network=network: network)(model)
            np.savez(inputs := model.with_suffix(".npz"), **network.examples)
            self.networks[model] = network
            results = {}
            for device in ("cpu", "cuda"):
                output = self.scratch / f"{device}.npz"
                run = self.run(
                    MINIRT, model, "--input", inputs, "--save", output, "--device", device
                )
                if CPU_NOTE in run.stderr:
                    raise CheckError(run.stderr)
                results[device] = np.load(output)[network.output]
            error = np.abs(results["cuda"] - results["cpu"]).max() / np.abs(results["cpu"]).max()
            print(f"  {name}: differs from the CPU by {error:.1e} of the largest output")
            if not error <= 1e-3:
                raise CheckError(f"{name} differs by more than 1e-3")

    def time_models(self) -> None:
        """Time both models at batch 1."""
        if not self.networks:
            raise MissingError("the models were not made")
        for model, network in self.networks.items():
            own = self.time_minirt(model)
            torch = time_torch(network.module, list(network.examples.values()), self.sizes.runs)
            ort = time_onnxruntime(model.read_bytes(), network.examples, self.sizes.runs)
            print_times(model.stem, own, torch, ort, "")

    def time_operators(self) -> None:
        """Time memory-bound operators, against the bandwidth of PyTorch's copy."""
        require("torch", "onnx")
        import onnx.parser
        import torch

        side, runs = self.sizes.matrix_side, self.sizes.runs
        x = torch.randn(side, side, device="cuda" if torch.cuda.is_available() else "cpu")
        copy = time_torch(torch.empty_like(x).copy_, [x], runs)
        if copy:
            print(f"  a copy moves {2 * x.nbytes / copy / 1e9:.0f} GB/s")
        for operator in workloads.OPERATORS:
            operator.write(model := self.scratch / "operator.onnxtxt", side)
            own = self.time_minirt(model)
            typed = x.to(getattr(torch, workloads.TORCH_TYPES[operator.dtype]))
            binary = onnx.parser.parse_model(model.read_text()).SerializeToString()
            rate = operator.bytes_moved(side) / own
            more = f"{rate / 1e9:.0f} GB/s"
            if copy:
                more += (
                    f", {rate * copy / 2 / x.nbytes:.0%} of a copy (target {operator.target:.0%})"
                )
            in_torch = time_torch(operator.in_torch, [typed], runs)
            print_times(
                operator.name, own, in_torch, time_onnxruntime(binary, {"x": typed}, runs), more
            )

    def sanitize(self, tool: str, *command: object) -> None:
        """Run a program under compute-sanitizer. One test exhausts memory on purpose."""
        if (sanitizer := shutil.which("compute-sanitizer")) is None:
            raise MissingError("compute-sanitizer is not on the PATH")
        options = ["--tool", tool, "--error-exitcode", 1, "--report-api-errors", "no"]
        self.run(sanitizer, *options, *command)

    def memcheck(self) -> None:
        """Look for bad accesses, in all tests but the one on 16 GB, and in both models."""
        self.sanitize("memcheck", TESTS, "--gtest_brief=1", "--gtest_filter=-*CountsBeyond*")
        for model in self.networks:
            self.sanitize(
                "memcheck", MINIRT, model, "--input", model.with_suffix(".npz"), "--device", "cuda"
            )

    def racecheck(self) -> None:
        """Look for races in the kernels that share memory."""
        tests = "CudaReductions.*:*.Transposes:*.Scans:*.Softmax:*.Normalizes"
        self.sanitize("racecheck", TESTS, "--gtest_brief=1", f"--gtest_filter={tests}")

    def attempt(self, step: Callable[[], None]) -> str:
        """Run a step, and say how it went."""
        print(f"{step.__name__}:", flush=True)
        try:
            if time.monotonic() > self.deadline:
                raise CheckError("no time is left")
            step()
        except MissingError as error:
            print(f"  {error}")
            return "skipped"
        except Exception as error:  # The other steps still have something to tell.
            print(f"  {type(error).__name__}: {error}")
            return "FAILED"
        return "passed"


def main() -> int:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true", help="tiny workloads, to try the script")
    sizes = Sizes(64, 6, 32, 1) if parser.parse_args().small else Sizes()
    with tempfile.TemporaryDirectory() as scratch:
        check = Check(Path(scratch), sizes)
        if check.attempt(check.find_device) != "passed":
            print("Nothing has run on a GPU.")
            return 4
        steps = [check.kernels, check.backend_suite, check.models, check.time_models]
        steps += [check.time_operators, check.memcheck, check.racecheck]
        outcomes = {step.__name__: check.attempt(step) for step in steps}
    print(f"\nOn {check.device}:")
    for name, outcome in outcomes.items():
        print(f"  {name:16}{outcome}")
    return int("FAILED" in outcomes.values())


if __name__ == "__main__":
    sys.exit(main())
