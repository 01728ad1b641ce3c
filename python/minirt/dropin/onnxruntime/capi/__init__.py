"""The modules in which ONNX Runtime defines its classes. Packages import them by these names."""

import pkgutil

__path__ = pkgutil.extend_path(__path__, __name__)

from . import _pybind_state, onnxruntime_inference_collection, onnxruntime_pybind11_state  # noqa: F401
