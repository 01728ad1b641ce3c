"""Where ONNX Runtime defines the classes that it writes in Python."""

from minirt import InferenceSession, IOBinding, OrtDevice, OrtValue, copy_tensors

from ._absent import AdapterFormat, ModelCompiler, SparseTensor

__all__ = [
    "AdapterFormat",
    "IOBinding",
    "InferenceSession",
    "ModelCompiler",
    "OrtDevice",
    "OrtValue",
    "Session",
    "SparseTensor",
    "copy_tensors",
    "get_ort_device_type",
]

Session = InferenceSession


def get_ort_device_type(device_type: str, device_index: int = 0) -> int:
    """Return the number that OrtDevice has for "cpu" or "cuda"."""
    return int(OrtDevice.make(device_type, device_index).device_type())
