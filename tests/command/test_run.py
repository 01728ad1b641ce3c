"""What `run`, `bench` and `info` print, save and exit with."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import NEGATE, ROOT, X, assert_same, identity, json_of, outputs_of, parse, save

DIGITS = ROOT / "models/digits"
DENSE = """(float[batch, 64] x) => (float[batch, 32] y) {
    [project] hidden = MatMul(x, w)
    [normalize] y = Softmax(hidden) }"""
WEIGHTS = np.random.default_rng(0).standard_normal((64, 32), np.float32)


@pytest.fixture
def negate(minirt):
    """The arguments that run a model on X, giving y = -X."""
    np.save("x.npy", X)
    return save(NEGATE), "-i", "x.npy"


def test_the_shipped_classifier_reads_its_samples_as_scikit_learn_does(minirt):
    files = ["-i", DIGITS / "samples.npz", "--expect", DIGITS / "expected.npz"]
    report = json_of(minirt, DIGITS / "digits.onnx", *files, "--top", 1)
    labels = "  ".join(
        f"row {row}: {best['index']}" for row, (best,) in enumerate(report["outputs"][0]["top"])
    )
    assert labels in (DIGITS / "samples.txt").read_text()


def test_an_output_is_shown_with_type_shape_range_and_values(minirt, negate):
    lines = minirt("run", *negate).stdout.splitlines()
    assert lines[:2] == ["y: float32 (2,3), from -3 to 2", "  2 1 -0 -1 -2 -3"]
    (output,) = json_of(minirt, *negate)["outputs"]
    assert (output["shape"], output["min"], output["max"]) == ([2, 3], -3, 2)


def test_top_ranks_each_row_with_nan_last(minirt):
    np.save("x.npy", np.array([[1, np.nan, 5], [7, 7, -1]], np.float32))
    lines = minirt(identity("float[2, 3]"), "-i", "x.npy", "--top", 2).stdout.splitlines()
    assert lines[0].endswith("from -1 to 7, 1 NaN")
    assert lines[1:3] == ["  row 0: 2 (5), 0 (1)", "  row 1: 0 (7), 1 (7)"]


def test_names_from_a_model_stay_text(minirt):
    model = parse(NEGATE)
    name = "/head/出力\x1b[2J\n:0"
    model.graph.output[0].name = model.graph.node[0].output[0] = name
    save(model)
    for command in ("run", "info"):
        assert "/head/出力\\x1b[2J\\n:0" in minirt(command, "model.onnx").stdout
        assert json_of(minirt, command, "model.onnx")["outputs"][0]["name"] == name
    assert list(outputs_of(minirt, "model.onnx")) == [name]


def test_types_that_numpy_lacks_are_saved_wider(minirt):
    outputs = outputs_of(minirt, identity("bfloat16"), "-i", "x=1.5")
    assert_same(outputs["y"], np.float32(1.5))
    minirt("model.onnx", "-i", "x=1.5", "--expect", "out.npz")


def test_output_returns_an_inner_value(minirt):
    np.save("x.npy", x := np.eye(64, dtype=np.float32))
    model = save(parse(DENSE, w=WEIGHTS))
    outputs = outputs_of(minirt, model, "-i", "x.npy", "--output", "hidden")
    assert list(outputs) == ["hidden"]
    assert_same(outputs["hidden"], x @ WEIGHTS)


@pytest.mark.parametrize(
    ("expected", "options", "difference"),
    [
        (-X, [], None),
        (-X * 1.0005, [], None),
        (-X * 1.0005, ["--rtol", 1e-4], "5 of 6 values differ; the worst is at (1,2)"),
        (-X + 0.5, ["--atol", 0.6], None),
        (np.where(X == 1, np.nan, -X), ["--atol", 1e9], "expected nan, found -1"),
        (np.where(X == 1, np.inf, -X), [], "expected inf, found -1"),
        (-X.astype(np.float64), [], "expected float64 (2,3), found float32 (2,3)"),
        (-X[np.newaxis], [], "expected float32 (1,2,3), found float32 (2,3)"),
    ],
)
def test_expect(minirt, negate, expected, options, difference):
    np.savez("want.npz", y=expected)
    result = minirt(*negate, "--expect", "want.npz", *options, code=1 if difference else 0)
    assert (difference or "1 output as expected") in result.stdout


def test_expect_compares_integers_exactly_and_misses_no_name(minirt):
    arguments = [identity("int64"), "-i", f"x={2**60}", "--expect", "want.npz", "--atol", 10]
    np.savez("want.npz", y=2**60 + 1)
    assert f"expected {2**60 + 1}, found {2**60}" in minirt(*arguments, code=1).stdout
    np.savez("want.npz", z=2**60)
    assert "z: there is no such output" in minirt(*arguments, code=1).stdout


def test_a_failed_save_leaves_the_old_file_and_nothing_else(minirt):
    Path("out.npz").write_text("earlier")
    arguments = [save(NEGATE), "--dim", "batch=10000", "-o", "out.npz"]

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    result = minirt(*arguments, code=4, preexec_fn=fill_disk, restore_signals=False)
    assert "cannot write out.npz" in result.stderr
    assert Path("out.npz").read_text() == "earlier"
    assert sorted(path.name for path in Path().iterdir()) == ["model.onnx", "out.npz"]


def test_saving_through_a_link_keeps_the_link(minirt, negate):
    Path("target.npz").touch()
    Path("out.npz").symlink_to("target.npz")
    assert_same(outputs_of(minirt, *negate)["y"], -X)
    assert Path("out.npz").is_symlink()


@pytest.mark.parametrize(
    ("options", "code", "cause"),
    [
        (["--frobnicate"], 2, "--frobnicate"),
        (["--threads", 0], 2, "--threads"),
        (["--timeout", "nan"], 2, "--timeout"),
        (["--max-memory", "lots"], 2, "--max-memory"),
        (["--disable", "no-such-rule"], 2, "transpose-to-reshape"),
        (["--output", "nowhere"], 2, "nowhere"),
        (["-i", "absent.npy"], 2, "absent.npy"),
        (["--dim", "batch=1000000", "--max-memory", "1M"], 4, "(1000000,3) would exceed"),
        (["--dim", "batch=1000000000000"], 4, "this machine's memory"),
        (["--device", "cuda:999"], 4, "cuda"),
        (["-o", "absent/out.npz"], 4, "absent/out.npz"),
    ],
)
def test_exit_codes(minirt, options, code, cause):
    result = minirt(save(NEGATE), *options, code=code)
    assert cause in result.stderr.lower()
    assert result.stdout == ""


def test_an_error_is_json_too(minirt):
    assert "absent.onnx" in json_of(minirt, "absent.onnx", code=3)["error"]


@pytest.mark.parametrize(
    "command", [[], ["run"], ["info"], ["bench"], ["test"], ["inspect"], ["optimize"]]
)
def test_help_has_examples(minirt, command):
    assert "Examples:\n  minirt " in minirt(*command, "--help").stdout


def test_info_describes_a_model(minirt):
    summary = json_of(minirt, "info", save(parse(DENSE, w=WEIGHTS)))
    assert [(value["name"], value["shape"]) for value in summary["inputs"]] == [
        ("x", ["batch", 64])
    ]
    assert summary["operators"] == {"MatMul": 1, "Softmax": 1}
    assert summary["opsets"] == {"ai.onnx": 21}
    assert summary["weight_bytes"] == WEIGHTS.nbytes
    assert "x  float32 (batch,64)" in minirt("info", "model.onnx").stdout


def test_info_names_all_unsupported_operators(minirt):
    model = save("(float x) => (float y) { a = Twirl(x) b = Relu(a) y = Swirl(b) }")
    result = minirt("info", model, code=3)
    for text in (result.stdout, result.stderr):
        assert "Twirl" in text
        assert "Swirl" in text


def test_bench_counts_its_runs_and_checks_the_last_one(minirt, negate):
    np.savez("want.npz", y=-X)
    report = json_of(minirt, "bench", *negate, "--runs", 1234, "--expect", "want.npz")
    assert (report["runs"], report["differences"]) == (1234, [])
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"] <= report["p99_ms"]
    assert min(report[key] for key in ("load_ms", "first_run_ms", "peak_rss_mb")) > 0


@pytest.mark.parametrize("command", [["run"], ["bench", "--runs", 2]])
def test_profile_and_trace_name_the_original_nodes(minirt, command):
    arguments = [*command, save(parse(DENSE, w=WEIGHTS)), "--dim", "batch=8"]
    steps = json_of(minirt, *arguments, "--profile", "--trace", "trace.json")["profile"]
    assert {node for step in steps for node in step["nodes"]} == {"project", "normalize"}

    events = json.loads(Path("trace.json").read_text())["traceEvents"]
    (product,) = (event for event in events if "project" in event["args"]["nodes"])
    assert product["ph"] == "X"
    assert product["args"]["flops"] == 2 * 8 * 64 * 32
    assert "GFLOP/s" in minirt(*arguments, "--profile").stdout


def test_the_image_script_makes_what_a_classifier_takes(minirt):
    Image.new("RGB", (60, 40), (255, 0, 51)).save("photo.png")
    script = [sys.executable, ROOT / "examples/image_to_npy.py", "photo.png", "x.npy"]
    subprocess.run([*script, "--mean", "0", "0.5", "0", "--std", "1", "1", "0.1"], check=True)
    image = outputs_of(minirt, identity("float[1, 3, 224, 224]"), "-i", "x.npy")["y"]
    np.testing.assert_allclose(image[0, :, 100, 100], [1, -0.5, 2])
