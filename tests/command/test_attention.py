"""Attention is fused in each of its spellings, and gives what the separate operators give."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator
from support import json_of, outputs_of, parse, save

CONSTANTS = {
    "half": np.float32(0.5),
    "three": np.float32(3),
    "zero": np.float32(0),
    "lowest": np.finfo(np.float32).min,
    "minus_infinity": np.float32(-np.inf),
}
ENDING = "p = Softmax(s) y = MatMul(p, v)"
FUSED = {
    "bare": f"s = MatMul(q, k) {ENDING}",
    "scaled scores": f"a = MatMul(q, k) b = Div(a, three) s = Add(b, bias) {ENDING}",
    "scaled factors": f"""a = Mul(q, half) b = Mul(three, k) c = MatMul(a, b)
        s = Add(bias, c) {ENDING}""",
    "scaled mask": f"a = MatMul(q, k) b = Add(a, bias) s = Mul(b, three) {ENDING}",
    "selected": f"a = MatMul(q, k) b = Where(keep, a, lowest) s = Add(b, bias) {ENDING}",
    "filled": f"a = MatMul(q, k) b = Add(a, bias) s = Where(keep, minus_infinity, b) {ENDING}",
    "guarded": """a = MatMul(q, k) m = Where(keep, zero, minus_infinity) s = Add(a, m)
        p = Softmax(s) n = IsNaN(p) w = Where(n, zero, p) y = MatMul(w, v)""",
}
NOT_FUSED = {
    "another axis": "s = MatMul(q, k) p = Softmax<axis=-2>(s) y = MatMul(p, v)",
    "a mild filler": f"a = MatMul(q, k) s = Where(keep, a, three) {ENDING}",
    "weights read twice": """s = MatMul(q, k) p = Softmax(s) o = MatMul(p, v)
        m = ReduceMax(p) y = Add(o, m)""",
}
# The axes before the matrices, of q, of k and v, and of the masks.
BATCHES = [((2, 3), (2, 3), (2, 1)), ((), (), ()), ((2, 2, 3), (2, 2, 1), (3,)), ((3,), (), (2, 1))]


def check(minirt, body, batches):
    """Compare with ONNX's reference, and return the kernels that ran."""
    queries, keys, masks = batches
    random = np.random.default_rng(0)
    shapes = {"q": (*queries, 7, 8), "k": (*keys, 8, 9), "v": (*keys, 9, 5), "bias": (*masks, 1, 9)}
    feed = {name: random.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}
    feed["keep"] = random.random((*masks, 7, 9)) < 0.6
    feed["keep"][..., 2, :] = False
    feed = {name: array for name, array in feed.items() if name in body}
    inputs = ", ".join(
        f"{'bool' if name == 'keep' else 'float'}{list(array.shape)} {name}"
        for name, array in feed.items()
    )
    model = parse(f"({inputs}) => (float[] y) {{ {body} }}", **CONSTANTS)
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(model).run(None, feed)
    np.savez("in.npz", **feed)
    found = outputs_of(minirt, save(model), "--input", "in.npz")["y"]
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-5)
    report = json_of(minirt, "bench", "model.onnx", "--input", "in.npz", "--runs", 1, "--profile")
    return " ".join(step["kernel"] for step in report["profile"])


@pytest.mark.parametrize("batches", BATCHES)
@pytest.mark.parametrize("spelling", FUSED)
def test_a_spelling_is_fused(minirt, spelling, batches):
    kernels = check(minirt, FUSED[spelling], batches)
    assert "attention" in kernels
    assert "gemm" not in kernels


@pytest.mark.parametrize("spelling", NOT_FUSED)
def test_what_only_resembles_attention_is_left(minirt, spelling):
    assert "attention" not in check(minirt, NOT_FUSED[spelling], BATCHES[0])
