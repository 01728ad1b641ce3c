import minirt
import numpy as np
import pytest


def test_an_unknown_opset_is_read_only_when_asked_for():
    model = b'<ir_version: 10, opset_import: ["": 99]> g (float x) => (float y) { y = Abs(x) }'
    with pytest.raises(minirt.Error, match="opset 99 is newer"):
        minirt.InferenceSession(model)
    options = minirt.SessionOptions()
    options.allow_newer_opsets = True
    assert minirt.InferenceSession(model, options).run(None, {"x": np.float32(-2)}) == [2]
