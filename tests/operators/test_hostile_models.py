"""Models that once crashed, hung or ran away with memory. `make sanitize` runs them too."""

import onnx
import pytest

HEADER = '<ir_version: 10, opset_import: ["": 22, "com.microsoft": 1]> main '
LIMITS = ("--timeout", "20", "--max-memory", "100M")
HUGE = 2**50


def ones(count):
    return ",".join(["1"] * count)


def in_branch(nodes, constants):
    """Put nodes into a branch, where the rewrites see them even if they do not fit their inputs."""
    return f"""(float[1, 1, 3] x) => (float y) <{constants}> {{
        never = IsNaN(x) always = Not(never) any = ReduceMax <keepdims = 0> (always)
        y = If(any) <then_branch = a () => (float r) {{ {nodes} }},
                     else_branch = b () => (float r) {{ r = Neg(x) }}> }}"""


RUNS = {
    "a cubic grid of 30 axes, with NaN on the last": f"""(float x) => (float y)
        <float[{ones(32)}] image = {{1}}, float[{ones(31)}, 30] g = {{nan, {ones(29)}}}> {{
        grid = Add(g, x)
        y = GridSample <mode = "cubic", padding_mode = "border"> (image, grid) }}""",
}

REFUSED = {
    "scalar filters before a batch norm": (
        in_branch(
            "c = Conv(x, w) r = BatchNormalization(c, v, v, v, v)",
            "float w = {1}, float[1] v = {1}",
        ),
        "at least 3 axes",
    ),
    "quantized weights with no rows": (
        f"""(float[1, 0] x) => (float y) <int8[0, {HUGE}] w = {{}}, float s = {{1}}> {{
        q = QuantizeLinear(x, s) a = DequantizeLinear(q, s) b = DequantizeLinear(w, s)
        y = MatMul(a, b) }}""",
        "memory",
    ),
    "a huge window of empty filters": (
        f"""(float[1, 0, 1] x) => (float y) <float[0, 1, {2**31}] w = {{}}> {{
        y = ConvTranspose <output_shape = [4]> (x, w) }}""",
        "memory",
    ),
    "regions of a wide, empty image": (
        f"""(float[1, 1, 0, {2**25}] x, float[1, 4] r) => (float y) <int64[1] i = {{0}}> {{
        y = RoiAlign(x, r, i) }}""",
        "the images are empty",
    ),
}


@pytest.mark.parametrize("name", RUNS)
def test_it_runs(minirt, name):
    onnx.save(onnx.parser.parse_model(HEADER + RUNS[name]), "model.onnx")
    assert "float32" in minirt("model.onnx", *LIMITS).stdout


@pytest.mark.parametrize("name", REFUSED)
def test_it_is_refused(minirt, name):
    graph, cause = REFUSED[name]
    onnx.save(onnx.parser.parse_model(HEADER + graph), "model.onnx")
    assert cause in minirt("model.onnx", *LIMITS, code=range(3, 5)).stderr
