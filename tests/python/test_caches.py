"""Caches that minirt finds and keeps."""

import minirt
import numpy as np
import pytest

EXTEND = b"""<ir_version: 10, opset_import: ["": 21]>
    extend (float[b, n, 2] past, float[b, m, 2] x) => (float[b, k, 2] present, float[b, 2] y) {
      present = Concat <axis = 1> (past, x)
      axes = Constant <value_ints = [1]> ()
      y = ReduceSum <keepdims = 0> (present, axes) }"""
X = np.arange(6, dtype=np.float32).reshape(3, 1, 2)


def test_a_full_cache_loses_nothing_and_can_be_cut_back():
    session = minirt.InferenceSession(EXTEND)
    caches = session.make_caches(2, batch=3)
    (first,) = session.run_with_caches(None, {"x": X}, caches)
    (second,) = session.run_with_caches(["y"], {"x": 10 * X}, caches)
    with pytest.raises(minirt.InvalidArgument, match="is full"):
        session.run_with_caches(None, {"x": X}, caches)
    assert caches.length == 2
    caches.truncate(1)
    (third,) = session.run_with_caches(None, {"x": 100 * X}, caches)
    np.testing.assert_array_equal([first, second, third], [k * X[:, 0] for k in (1, 11, 101)])


def test_what_the_caches_stand_for_is_neither_fed_nor_returned():
    session = minirt.InferenceSession(EXTEND)
    caches = session.make_caches(2, batch=3)
    for names, feed in [(["present"], {"x": X}), (["y"], {"x": X, "past": X})]:
        with pytest.raises(minirt.InvalidArgument, match="twice"):
            session.run_with_caches(names, feed, caches)
    with pytest.raises(minirt.InvalidArgument, match="cannot be cut to 1"):
        caches.truncate(1)
    assert caches.length == 0


def test_the_usual_loop_changes_no_array_that_the_caller_holds():
    session = minirt.InferenceSession(EXTEND)
    past = np.zeros((3, 9000, 2), np.float32)
    for step in range(1, 9):
        past, _ = session.run(None, {"past": past, "x": step * X})
    kept, expected = past[:, 1:], past[:, 1:].copy()
    for _ in range(4):
        past, _ = session.run(None, {"past": -past, "x": X})
    np.testing.assert_array_equal(kept, expected)
    np.testing.assert_array_equal(kept[:, -8:], np.concatenate([k * X for k in range(1, 9)], 1))
