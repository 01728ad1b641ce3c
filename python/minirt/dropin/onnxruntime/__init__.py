"""minirt under ONNX Runtime's name, for any program that has this package's folder on its path.

Where ONNX Runtime is installed too, its tools, such as `quantization`, remain submodules of this
package, and the sessions that they make are minirt's.
"""

import importlib.machinery
import importlib.util
import pkgutil
import sys
from pathlib import Path


def _import_minirt() -> None:
    """Import the package that this one lies in, which the program's environment may lack."""
    spec = importlib.machinery.PathFinder.find_spec("minirt", [str(Path(__file__).parents[3])])
    if "minirt" in sys.modules or spec is None or spec.loader is None:
        return
    sys.modules["minirt"] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules["minirt"]
        raise


_import_minirt()
__path__ = pkgutil.extend_path(__path__, __name__)

from minirt import *  # noqa: E402, F403

from . import capi  # noqa: E402, F401
from .capi._absent import *  # noqa: E402, F403
from .capi.onnxruntime_pybind11_state import SessionIOBinding, get_version_string  # noqa: E402, F401

__version__ = version = get_version_string()
package_name = "onnxruntime"
cuda_version = ""
