"""Outputs that are written into the caller's arrays, which may be the inputs too."""

import minirt
import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest


def model(graph):
    header = '<ir_version: 10, opset_import: ["": 21]>'
    return onnx.parser.parse_model(f"{header} main {graph}").SerializeToString()


ACCUMULATE = model("""(float[2, 3] s, float[2, 3] x) => (float[2, 3] t, float[2, 3] y) {
    t = Add(s, x) y = Neg(x) }""")
EXTEND = model("""(float[2, n, 2] past, float[2, m, 2] x) => (float[2, k, 2] present, float y) {
    present = Concat <axis = 1> (past, x) y = ReduceSum <keepdims = 0> (present) }""")
X = np.arange(6, dtype=np.float32).reshape(2, 3)


@pytest.mark.parametrize("ort", [minirt, onnxruntime])
def test_state_is_updated_in_the_callers_array(ort):
    session = ort.InferenceSession(ACCUMULATE)
    array = np.zeros((2, 3), np.float32)
    state = ort.OrtValue.ortvalue_from_numpy(array)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_input("s", state)
    binding.bind_ortvalue_output("t", state)
    binding.bind_output("y")
    for _ in range(3):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(array, 3 * X)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [3 * X, -X])
    written = binding.get_outputs()[0]
    assert written.data_ptr() == array.ctypes.data
    assert (written.shape(), written.data_type()) == ([2, 3], "tensor(float)")


def test_overlapping_addresses_give_the_right_result():
    session = minirt.InferenceSession(ACCUMULATE)
    memory = np.arange(8, dtype=np.float32)
    binding = session.io_binding()
    binding.bind_input("s", "cpu", 0, np.float32, [2, 3], memory.ctypes.data)
    binding.bind_cpu_input("x", X)
    binding.bind_output("t", "cpu", 0, onnx.TensorProto.FLOAT, [2, 3], memory[2:].ctypes.data)
    session.run_with_iobinding(binding)
    assert memory.tolist() == [0, 1, 0, 2, 4, 6, 8, 10]


def test_a_cache_grows_where_it_lies_until_it_is_full():
    session = minirt.InferenceSession(EXTEND)
    storage = np.zeros((2, 5, 2), np.float32)
    cache = minirt.OrtValue.ortvalue_from_numpy(storage).with_room(axis=1)
    binding = session.io_binding()
    binding.bind_ortvalue_input("past", cache)
    binding.bind_ortvalue_output("present", cache)
    binding.bind_output("y")
    whole = np.arange(16, dtype=np.float32).reshape(2, 4, 2)
    sums = []
    for part in np.split(whole, [3], axis=1):
        binding.bind_cpu_input("x", part)
        session.run_with_iobinding(binding)
        sums.append(binding.get_outputs()[1].numpy())
    assert sums == [whole[:, :3].sum(), whole.sum()]
    np.testing.assert_array_equal(storage[:, :4], whole)

    binding.bind_cpu_input("x", whole[:, :2])
    with pytest.raises(minirt.InvalidArgument, match="room for 5, and needs 6"):
        session.run_with_iobinding(binding)
    np.testing.assert_array_equal(cache.numpy(), whole)
    assert session.run(["y"], {"past": cache, "x": whole[:, :0]}) == [whole.sum()]


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.zeros((3, 2), np.float32).T, "C-contiguous"),
        (np.broadcast_to(X, (2, 3)), "writable"),
        (np.zeros((2, 3), object), "numbers"),
        (np.zeros((2, 3), np.float64), "its buffer is float64"),
        (np.zeros((2, 4), np.float32), r"its buffer is float32 \(2,4\)"),
    ],
)
def test_a_buffer_that_cannot_take_the_output_is_refused(array, cause):
    session = minirt.InferenceSession(ACCUMULATE)
    binding = session.io_binding()
    binding.bind_cpu_input("s", X)
    binding.bind_cpu_input("x", X)
    binding.bind_ortvalue_output("t", minirt.OrtValue.ortvalue_from_numpy(array))
    with pytest.raises(minirt.InvalidArgument, match=cause):
        session.run_with_iobinding(binding)


def test_overlapping_buffers_are_refused():
    session = minirt.InferenceSession(ACCUMULATE)
    memory = np.zeros(11, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("s", X)
    binding.bind_cpu_input("x", X)
    binding.bind_output("t", "cpu", 0, np.float32, [2, 3], memory[5:].ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, [2, 3], memory.ctypes.data)
    with pytest.raises(minirt.InvalidArgument, match="'y' overlaps"):
        session.run_with_iobinding(binding)


@pytest.mark.parametrize("ort", [minirt, onnxruntime])
def test_values_go_from_run_to_run(ort):
    session = ort.InferenceSession(ACCUMULATE)
    x = ort.OrtValue.ortvalue_from_numpy(X)
    (first,) = session.run_with_ort_values(["t"], {"s": x, "x": x})
    second, _ = session.run_with_ort_values(None, {"s": first, "x": x})
    np.testing.assert_array_equal([np.asarray(first), second.numpy()], [2 * X, 3 * X])
    assert (second.tensor_size_in_bytes(), second.element_type()) == (24, onnx.TensorProto.FLOAT)
    np.testing.assert_array_equal(session.run(["y"], {"s": x, "x": second})[0], -3 * X)


def test_bfloat16_passes_through_dlpack_both_ways():
    session = minirt.InferenceSession(
        model("(bfloat16[3, 2] x) => (bfloat16[3, 2] y) { y = Neg(x) }")
    )
    bits = X.astype(ml_dtypes.bfloat16).view(np.uint16)
    value = minirt.OrtValue.ortvalue_from_numpy_with_onnx_type(bits.T, onnx.TensorProto.BFLOAT16)

    class Foreign:
        def __dlpack__(self):
            return value.__dlpack__()

    (result,) = session.run_with_ort_values(None, {"x": Foreign()})
    shared = minirt.OrtValue.from_dlpack(result.to_dlpack())
    assert (shared.data_ptr(), shared.data_type()) == (result.data_ptr(), "tensor(bfloat16)")
    del result
    assert shared.numpy().astype(np.float32).tolist() == (-X.T).tolist()


def test_dlpack_keeps_an_array_read_only_and_refuses_other_types():
    frozen = X.copy()
    frozen.flags.writeable = False
    assert (
        not minirt.OrtValue.from_dlpack(frozen.__dlpack__(max_version=(1, 0)))
        .numpy()
        .flags.writeable
    )
    with pytest.raises(minirt.InvalidArgument, match="lacks DLPack's element type"):
        minirt.OrtValue.from_dlpack(X.astype(np.complex64).__dlpack__())
