"""Rotary embedding is one step in each of its spellings, and gives what ONNX's reference does."""

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from support import json_of, outputs_of, parse, save

TYPE_NAMES = {np.float16: "float16", np.float32: "float", np.float64: "double"}
SLICED = "a = Slice(x, n0, n13, last) b = Slice(x, n13, largest, last)"
SPLIT = "a, b = Split<axis=-1, num_outputs=2>(x)"
SWAPPED = "n = Neg(b) r = Concat<axis=-1>(n, a) s = Mul(x, cos) t = Mul(sin, r) y = Add(t, s)"
TURNED = """p = Mul(a, cos) q = Mul(b, sin) s = Mul(b, cos) t = Mul(a, sin)
    u = Sub(p, q) v = Add(s, t) y = Concat<axis=3>(u, v)"""
PARTIAL = """a = Slice(x, n0, n4, last) rest = Slice(x, n4, largest, last)
    c = Slice(a, n0, n2, last) d = Slice(a, n2, n4, last) n = Neg(d) r = Concat<axis=-1>(n, c)
    s = Mul(a, cos) t = Mul(r, sin) u = Add(s, t) y = Concat<axis=-1>(u, rest)"""
# Each with the width of its tables.
FUSED = {
    "sliced": (f"{SLICED} {SWAPPED}", 26),
    "split": (f"{SPLIT} {SWAPPED}", 26),
    "half by half": (f"{SLICED} {TURNED}", 13),
    "partial": (PARTIAL, 4),
}
NOT_FUSED = {
    "halves in order": (f"{SLICED} {SWAPPED.replace('(n, a)', '(a, n)')}", 26),
    "uneven parts": (f"{SLICED.replace('n13', 'n4')} {SWAPPED}", 26),
    "one column": (f"{SLICED} {SWAPPED}", 1),
    "tables exchanged": (f"{SLICED} {TURNED.replace('Mul(b, cos)', 'Mul(b, sin)')}", 13),
}


def kernels_after_comparing(minirt, model, feed, tolerance=1e-6):
    np.savez("in.npz", **feed)
    (expected,) = ReferenceEvaluator(model).run(None, feed)
    found = outputs_of(minirt, save(model), "--input", "in.npz")["y"]
    np.testing.assert_allclose(found, expected, tolerance, tolerance, strict=True)
    report = json_of(minirt, "bench", "model.onnx", "--input", "in.npz", "--runs", 1, "--profile")
    return [step["kernel"] for step in report["profile"]]


def spelled(body, width, dtype=np.float32):
    rng = np.random.default_rng(0)
    shapes = {"x": (2, 3, 5, 26), "cos": (2, 1, 5, width), "sin": (5, width)}
    kind = TYPE_NAMES[dtype]
    model = parse(
        f"""({kind}[b,3,n,26] x, {kind}[b,1,n,{width}] cos, {kind}[n,{width}] sin) => ({kind}[] y)
        {{ {body} }}""",
        last=np.int64([-1]),
        largest=np.int64([2**63 - 1]),
        **{f"n{number}": np.int64([number]) for number in (0, 2, 4, 13)},
    )
    return model, {name: rng.normal(size=shape).astype(dtype) for name, shape in shapes.items()}


@pytest.mark.parametrize("spelling", FUSED)
def test_a_spelling_is_one_step(minirt, spelling):
    assert kernels_after_comparing(minirt, *spelled(*FUSED[spelling])) == ["rotate"]
    assert "rotate" in kernels_after_comparing(minirt, *spelled(*FUSED[spelling], np.float16), 4e-3)
    kernels_after_comparing(minirt, *spelled(*FUSED[spelling], np.float64), 1e-14)


@pytest.mark.parametrize("spelling", NOT_FUSED)
def test_what_only_resembles_it_is_left(minirt, spelling):
    assert "rotate" not in kernels_after_comparing(minirt, *spelled(*NOT_FUSED[spelling]))


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize(
    ("shape", "features"), [((2, 3, 70, 90), 0), ((2, 70, 270), 0), ((2, 70, 270), 58)]
)
def test_the_operator_is_one_step(minirt, interleaved, shape, features):
    rng = np.random.default_rng(0)
    tables = rng.normal(size=(2, 2, 70, (features or 90) // 2)).astype(np.float32)
    attributes = f"num_heads=3, interleaved={interleaved}, rotary_embedding_dim={features}"
    model = parse(
        f"(float{list(shape)} x) => (float[] y) {{ y = RotaryEmbedding<{attributes}>(x, c, s) }}",
        c=tables[0],
        s=tables[1],
    )
    model.opset_import[0].CopyFrom(onnx.helper.make_opsetid("", 23))
    feed = {"x": rng.normal(size=shape).astype(np.float32)}
    assert kernels_after_comparing(minirt, model, feed) == ["rotate"]
