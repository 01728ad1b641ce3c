"""Windows that reach beyond their input."""

import itertools

import numpy as np
import pytest
from comparison import case, check, error_of, normal
from graphs import assert_close, parse, peer, run


@pytest.mark.parametrize("opset", [12, 22])
def test_a_window_larger_than_its_input_gives_what_onnx_runtime_does(minirt, opset):
    rng = np.random.default_rng(0)
    ops = [("MaxPool", {}), ("AveragePool", {}), ("AveragePool", {"count_include_pad": 1})]
    paddings = [{}, {"pads": [1, 0, 1, 1]}, {"auto_pad": "VALID"}]
    # The height, and the window's height and stride. Some leave one row, and some none.
    heights = [(2, 3, 3), (1, 2, 2), (1, 4, 4), (2, 5, 4), (2, 4, 2), (2, 5, 2), (2, 3, 1)]
    cases = [
        case(op, x, kernel_shape=[kernel, 2], strides=[stride, 2], **counting, **padding)
        for (op, counting), padding, (height, kernel, stride) in itertools.product(
            ops, paddings, heights
        )
        for x in [normal(rng, 1, 3, height, 5)]
    ]
    x = normal(rng, 1, 2, 2, 5)
    cases.append(case("LpPool", x, kernel_shape=[3, 2], strides=[3, 2]))
    rounding_up = {"kernel_shape": [2, 2], "strides": [2, 2], "ceil_mode": 1}
    cases.append(case("MaxPool", x, auto_pad="VALID", **rounding_up))
    check(minirt, cases, opset, 1e-6)


@pytest.mark.parametrize("height", [1, 2, 3, 7])
def test_the_shape_after_such_a_window_holds_for_any_height(minirt, height):
    graph = """(float[1, 1, h, 2] x) => (int64[4] size, float[1, ?] flat) {
      y = MaxPool <kernel_shape = [3, 2], strides = [3, 2]> (x)
      size = Shape(y)
      flat = Flatten(y) }"""
    x = normal(np.random.default_rng(0), 1, 1, height, 2)
    assert_close(run(minirt, parse(graph), x=x), peer(graph, x=x))


def test_a_convolution_larger_than_its_input_is_refused(minirt):
    x, filters = np.ones((1, 1, 2, 2), np.float32), np.ones((1, 1, 3, 3), np.float32)
    assert "does not fit" in error_of(minirt, case("Conv", x, filters, strides=[2, 2]))


def test_a_quantized_average_counts_all_of_a_window_over_the_edge(minirt):
    # Multiples of 36 leave no mean halfway between two steps.
    x = 36 * np.random.default_rng(0).integers(0, 8, (2, 2, 5, 4), np.uint8)
    parameters = (np.float32(0.5), np.uint8(0)) * 2
    window = {"kernel_shape": [2, 3], "strides": [2, 2], "ceil_mode": 1}
    cases = [
        case("com.microsoft::QLinearAveragePool", x, *parameters, **window, **more)
        for counts, last, pads in itertools.product([0, 1], [0, 1], [[0] * 4, [0, 1, 0, 1]])
        for more in [{"count_include_pad": counts, "channels_last": last, "pads": pads}]
    ]
    check(minirt, cases)
