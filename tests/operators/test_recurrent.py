import numpy as np
import pytest
from graphs import assert_close, check, parse, peer, run

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
BATCH, WIDTH, HIDDEN = 3, 7, 20


def make(op, settings="", *, steps=5, direction="bidirectional", lengths=None, layout=0):
    """Return a model with all optional inputs and a symbolic batch, and inputs for it."""
    rng = np.random.default_rng(0)
    sides = 2 if direction == "bidirectional" else 1

    def draw(*shape):
        return rng.uniform(-0.5, 0.5, shape).astype(np.float32)

    rows = GATES[op] * HIDDEN
    weights = {"w": draw(sides, rows, WIDTH), "r": draw(sides, rows, HIDDEN)}
    weights |= {"b": draw(sides, 2 * rows), "p": draw(sides, 3 * HIDDEN)}
    feed = {"x": draw(steps, BATCH, WIDTH), "h": draw(sides, BATCH, HIDDEN)}
    outputs = ["y", "last"]
    if op == "LSTM":
        feed["c"] = draw(sides, BATCH, HIDDEN)
        outputs.append("memory")
    declared = [f"float[?, ?, ?] {name}" for name in feed]
    if steps == 1:
        declared[0] = f"float[1, batch, {WIDTH}] x"
    if lengths:
        feed["lengths"] = np.array(lengths, np.int32)
        declared.append("int32[?] lengths")
    inputs = ["x, w, r, b", "lengths" if lengths else '""', "h, c, p" if op == "LSTM" else "h"]
    attributes = f'hidden_size = {HIDDEN}, direction = "{direction}", layout = {layout}{settings}'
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
    ],
    ids=str,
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
