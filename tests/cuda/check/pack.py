"""Pack a folder that checks minirt on a machine with a GPU, with no network and no installing."""

import argparse
import re
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

HERE = Path(__file__).parent
ROOT = HERE.parents[2]
PROGRAMS = ["minirt", "cuda_tests", "time_on_gpu"]
MOST_BYTES = 60_000_000
# Any Linux host has these, and its driver and Python need its own.
HOST_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def libraries_of(program: Path) -> list[Path]:
    """List the shared libraries that must travel with a program."""
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    paths = [Path(path) for path in re.findall(r"=> (.+) \(0x", listing)]
    return [path for path in paths if not HOST_LIBRARIES.match(path.name)]


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("suite", type=Path, help="the data of ONNX's backend suite")
    arguments = parser.parse_args()
    module = arguments.build / "lib" / "libminirt_cuda.so"
    if not module.exists():
        sys.exit("The CUDA module was not built: it needs nvcc and cuDNN.")

    folder = arguments.build / "gpu-check"
    shutil.rmtree(folder, ignore_errors=True)
    (folder / "bin").mkdir(parents=True)
    (folder / "lib").mkdir()
    shutil.copy(module, folder / "lib")
    for name in PROGRAMS:
        program = arguments.build / "bin" / name
        shutil.copy(program, folder / "bin")
        for library in libraries_of(program):
            shutil.copy(library, folder / "lib")
    scripts = [HERE / "check.py", HERE / "workloads.py", ROOT / "models" / "fetch.py"]
    for file in [*scripts, ROOT / "tests" / "onnx_expected_failures.txt"]:
        shutil.copy(file, folder)
    with tarfile.open(folder / "suite.tar.gz", "w:gz", compresslevel=3) as archive:
        archive.add(arguments.suite, "suite")

    size = sum(file.stat().st_size for file in folder.rglob("*"))
    if size > MOST_BYTES:
        sys.exit(f"{folder} takes {size / 1e6:.0f} MB, more than {MOST_BYTES / 1e6:.0f}.")
    print(f"Packed {size / 1e6:.0f} MB. Copy {folder} to the GPU's host, and there run:")
    print("  python3 gpu-check/check.py")


if __name__ == "__main__":
    main()
