import json

import numpy as np
import onnx
import pytest
from graphs import assert_close, check, parse, peer, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, WIDTH, HIDDEN = 3, 7, 20


def make(op, settings="", *, steps=5, direction="bidirectional", lengths=None, layout=0, **sizes):
    """Return a model with a symbolic batch, and inputs for it. With peepholes, it is a Scan."""
    batch, hidden = sizes.get("batch", BATCH), sizes.get("hidden", HIDDEN)
    rng = np.random.default_rng(0)
    sides = 2 if direction == "bidirectional" else 1

    def draw(*shape):
        return (rng.uniform(-2, 2, shape) / hidden**0.5).astype(np.float32)

    rows = GATES[op] * hidden
    weights = {"w": draw(sides, rows, WIDTH), "r": draw(sides, rows, hidden)}
    weights |= {"b": draw(sides, 2 * rows), "p": draw(sides, 3 * hidden)}
    feed = {"x": draw(steps, batch, WIDTH), "h": draw(sides, batch, hidden)}
    outputs = ["y", "last"]
    if op == "LSTM":
        feed["c"] = draw(sides, batch, hidden)
        outputs.append("memory")
    declared = [f"float[?, ?, ?] {name}" for name in feed]
    if steps == 1:
        declared[0] = f"float[1, batch, {WIDTH}] x"
    if lengths:
        feed["lengths"] = np.array(lengths, np.int32)
        declared.append("int32[?] lengths")
    inputs = ["x, w, r, b", "lengths" if lengths else '""', "h, c" if op == "LSTM" else "h"]
    inputs += ["p"] if op == "LSTM" and sizes.get("peepholes") else []
    attributes = f'hidden_size = {hidden}, direction = "{direction}", layout = {layout}{settings}'
    graph = f"""({", ".join(declared)}) => ({", ".join(f"float[] {name}" for name in outputs)}) {{
      {", ".join(outputs)} = {op} <{attributes}> ({", ".join(inputs)}) }}"""
    return parse(graph, **weights), feed


@pytest.mark.parametrize("op", GATES)
@pytest.mark.parametrize(
    "options",
    [
        {"direction": "forward"},
        {"direction": "reverse", "lengths": [5, 1, 3]},
        {"lengths": [2, 5, 4]},
        {"steps": 1},
        {"steps": 1, "lengths": [1, 1, 1]},
        {"settings": ", clip = 0.3"},
        {"peepholes": True, "lengths": [2, 5, 4]},
        {"steps": 70, "batch": 1},
        {"steps": 23, "batch": 67, "lengths": [1 + row * 7 % 21 for row in range(67)]},
        {"hidden": 370, "batch": 5, "lengths": [1, 5, 2, 4, 4]},
        {"hidden": 370, "batch": 17, "direction": "forward"},
    ],
    ids=lambda options: str(options)[:60],
)
def test_directions_lengths_and_clipping(minirt, op, options):
    model, feed = make(op, **options)
    check(minirt, model, **feed)


@pytest.mark.parametrize(
    ("op", "settings"),
    [
        ("GRU", "linear_before_reset = 1"),
        ("LSTM", "input_forget = 1"),
        ("RNN", 'activations = ["Relu", "Softsign"]'),
        (
            "LSTM",
            'activations = ["HardSigmoid", "Elu", "ScaledTanh", "Sigmoid", "Affine", "LeakyRelu"], '
            "activation_alpha = [0.3, 0.9, 1.2, 0.5, 0.1], activation_beta = [0.4, 0.7, 0.2]",
        ),
    ],
)
def test_variants_of_the_cell(minirt, op, settings):
    model, feed = make(op, ", " + settings)
    check(minirt, model, **feed)
    check(minirt, model, "--no-opt", **feed)


def test_the_batch_may_come_first(minirt):
    model, feed = make("LSTM")
    y, last, memory = peer(model, **feed).values()
    swapped = {name: value.swapaxes(0, 1).copy() for name, value in feed.items()}
    expected = {"y": y.transpose(2, 0, 1, 3), "last": last.swapaxes(0, 1)}
    found = run(minirt, make("LSTM", layout=1)[0], **swapped)
    assert_close(found, expected | {"memory": memory.swapaxes(0, 1)})


def test_no_steps_leave_the_state_as_it_was(minirt):
    model, feed = make("GRU", steps=0)
    expected = {"y": np.zeros((0, 2, BATCH, HIDDEN), np.float32), "last": feed["h"]}
    assert_close(run(minirt, model, **feed), expected)


def test_a_state_for_another_batch_is_refused(minirt):
    model, feed = make("GRU")
    assert "(2,20)" in run(minirt, model, x=feed["x"], h=feed["h"][:, :2], code=4)


@pytest.mark.parametrize("op", GATES)
def test_weights_may_come_at_run_time(minirt, op):
    model, feed = make(op, lengths=[2, 5, 4])
    for tensor in model.graph.initializer:
        feed[tensor.name] = onnx.numpy_helper.to_array(tensor)
        model.graph.input.append(onnx.helper.make_tensor_value_info(tensor.name, 1, None))
    del model.graph.initializer[:]
    check(minirt, model, **feed)


def test_weights_that_an_exporter_reorders_are_folded(minirt):
    """PyTorch cuts each matrix into its gates, and joins them in ONNX's order."""
    graph = """(float[3, 1, 300] x) => (float[] y) {
      i = Slice(m, at0, at1) f = Slice(m, at1, at2) c = Slice(m, at2, at3) o = Slice(m, at3, at4)
      joined = Concat <axis = 0> (i, o, f, c)
      w = Unsqueeze(joined, at0)
      y = LSTM <hidden_size = 300> (x, w, w) }"""
    rng = np.random.default_rng(0)
    cuts = {f"at{index}": np.array([300 * index]) for index in range(5)}
    model = parse(graph, m=rng.uniform(-0.1, 0.1, (1200, 300)).astype(np.float32), **cuts)
    check(minirt, model, x=rng.uniform(-1, 1, (3, 1, 300)).astype(np.float32))
    report = minirt("model.onnx", "-i", "in.npz", "--profile", "--json").stdout
    assert [step["kernel"] for step in json.loads(report)["profile"]] == ["recurrence"]


@pytest.mark.parametrize("op", GATES)
def test_only_the_last_state_may_be_wanted(minirt, op):
    model, feed = make(op, lengths=[2, 5, 4])
    del model.graph.output[0]
    check(minirt, model, **feed)


@pytest.mark.parametrize("op", GATES)
def test_float16_layers(minirt, op):
    model, feed = make(op, hidden=80)
    expected = peer(model, **feed)
    for value in (*model.graph.input, *model.graph.output):
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT16
    for tensor in model.graph.initializer:
        narrow = onnx.numpy_helper.to_array(tensor).astype(np.float16)
        tensor.CopyFrom(onnx.numpy_helper.from_array(narrow, tensor.name))
    found = run(minirt, model, **{name: x.astype(np.float16) for name, x in feed.items()})
    for name, value in expected.items():
        np.testing.assert_allclose(found[name], value, atol=2e-3)
