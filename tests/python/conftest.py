import sys

from bench.harness import MINIRT

sys.path.insert(0, str(MINIRT.absolute().parent.parent / "python"))
