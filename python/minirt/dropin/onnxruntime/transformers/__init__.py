"""The helper that inference needs, and ONNX Runtime's tools for transformers if it is installed."""

import pkgutil
import sys

__path__ = pkgutil.extend_path(__path__, __name__)
sys.path.extend(__path__[1:])  # Those tools import each other by their bare names.
