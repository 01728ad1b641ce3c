"""minirt from outside its checkout: installed and moved, as a tarball, and through FetchContent."""

import os
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from bench.harness import MINIRT, ROOT

BUILD = MINIRT.absolute().parent.parent
HERE = Path(__file__).parent
AVERAGE = ROOT / "examples/embed/average.onnxtxt"
AVERAGES = "Row 0 averages 2\nRow 1 averages 20\n"
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]


def call(*words, **variables):
    environment = {key: value for key, value in os.environ.items() if key != "LD_LIBRARY_PATH"}
    result = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, env=environment | variables
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """An installation that went through a tarball, and so lies where it was never installed."""
    folder = tmp_path_factory.mktemp("package")
    call("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", folder / "work")
    (tarball,) = folder.glob("work/minirt-*.tar.gz")
    with tarfile.open(tarball) as archive:
        archive.extractall(folder, filter="data")
    shutil.rmtree(folder / "work")
    return folder / tarball.name.removesuffix(".tar.gz")


@pytest.fixture(scope="module")
def library(prefix):
    (path,) = prefix.glob("lib*/**/libminirt.so")
    return path


@pytest.fixture
def build(prefix, library, tmp_path):
    """Compile a program against the installation, and return its path."""

    def compile_and_link(source, *flags):
        compiler = ["cc", "-std=c99"] if source.suffix == ".c" else ["c++", "-std=c++20"]
        paths = [f"-I{prefix}/include", f"-L{library.parent}", f"-Wl,-rpath,{library.parent}"]
        call(*compiler, *STRICT, source, "-o", tmp_path / "program", *paths, "-lminirt", *flags)
        return tmp_path / "program"

    return compile_and_link


def pkg_config(*packages, **variables):
    if not shutil.which("pkg-config"):
        pytest.skip("needs pkg-config")
    if not variables and subprocess.call(["pkg-config", "--exists", *packages]) != 0:
        pytest.skip(f"needs the system's {' and '.join(packages)}")
    return shlex.split(call("pkg-config", "--cflags", "--libs", *packages, **variables))


def test_the_command_needs_only_the_prefix_and_the_system(prefix):
    assert "means: float32 (1)" in call(prefix / "bin/minirt", AVERAGE)
    for path in re.findall(r"=> (\S+)", call("ldd", prefix / "bin/minirt")):
        assert path.startswith((str(prefix), "/lib", "/usr/lib"))


def test_the_library_is_small_versioned_and_exports_only_its_own_symbols(library):
    assert library.stat().st_size <= 12e6
    assert "soname: [libminirt.so.0]" in call("readelf", "--dynamic", library)
    symbols = call("nm", "--dynamic", "--defined-only", "--demangle", library).splitlines()
    own = r"\w+ \w ((typeinfo|typeinfo name|vtable) for )?minirt(::|_)|0+ A MINIRT_C"
    assert [symbol for symbol in symbols if not re.match(own, symbol)] == []


def test_find_package(prefix, tmp_path):
    source = shutil.copytree(ROOT / "examples/embed", tmp_path / "embed")
    call("cmake", "-S", source, "-B", tmp_path / "build", f"-DCMAKE_PREFIX_PATH={prefix}")
    call("cmake", "--build", tmp_path / "build")
    assert "100% tests passed" in call("ctest", "--test-dir", tmp_path / "build")


def test_pkg_config(library, tmp_path):
    flags = pkg_config("minirt", PKG_CONFIG_PATH=str(library.parent / "pkgconfig"))
    call("cc", "-std=c99", *STRICT, ROOT / "examples/embed.c", "-o", tmp_path / "embed", *flags)
    assert call(tmp_path / "embed", AVERAGE) == AVERAGES


def test_the_c_api(build):
    assert call(build(HERE / "c_api_test.c")) == "All checks passed\n"


def test_the_stream_example(build):
    assert re.findall(r"\d+", call(build(ROOT / "examples/stream.cpp"))) == ["2", "2", "5"]


def test_the_custom_operator_example(build):
    assert call(build(ROOT / "examples/custom_operator.cpp")) == "Median: 2\nMedian: 20\n"


def test_the_documented_code_compiles(build, tmp_path):
    text = "".join((ROOT / page).read_text() for page in ("README.md", "docs/embedding.md"))
    snippets = re.findall(r"^```cpp\n(.*?)^```", text, re.DOTALL | re.MULTILINE)
    assert snippets
    lines = "\n".join(f"{{\n{snippet}}}" for snippet in snippets).splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    body = [line for line in lines if line not in includes]
    context = "void snippets(const minirt::Model& model, const minirt::TensorMap& inputs) {"
    source = tmp_path / "snippets.cpp"
    source.write_text(
        "\n".join([*includes, "#include <iostream>", context, *body, "}int main(){}"])
    )
    build(source, "-Wno-unused")


def test_a_host_with_its_own_protobuf_spdlog_and_onetbb(build):
    program = build(HERE / "crowded_host.cpp", *pkg_config("protobuf", "spdlog", "tbb"))
    assert call(program, ROOT / "models/digits/digits.onnx") == "host: 64 runs agree\n"


@pytest.mark.slow
def test_fetch_content(tmp_path):
    """Builds the latest commit from nothing, which takes minutes."""
    source = shutil.copytree(ROOT / "examples/embed", tmp_path / "embed")
    fetch = f"""
        include(FetchContent)
        FetchContent_Declare(minirt GIT_REPOSITORY {ROOT.absolute().as_uri()}
            GIT_TAG {call("git", "-C", ROOT, "rev-parse", "HEAD")} OVERRIDE_FIND_PACKAGE)
        find_package"""
    lists = source / "CMakeLists.txt"
    lists.write_text(lists.read_text().replace("find_package", fetch))
    build = tmp_path / "build"
    call("cmake", "-S", source, "-B", build, "-DCMAKE_BUILD_TYPE=Release")
    call("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)))

    assert "0 tests failed out of 1\n" in call("ctest", "--test-dir", build)
    flags = (build / "CMakeFiles/embed.dir/flags.make").read_text()
    assert re.findall(r"CXX_FLAGS = (.*)", flags)[0].split() == ["-O3", "-DNDEBUG", "-std=gnu++20"]
    assert re.findall(r"CXX_DEFINES = (.*)", flags) == [""]


@pytest.mark.slow
def test_the_wheel(tmp_path):
    """Builds the latest commit from nothing, which takes minutes."""
    call(sys.executable, "-m", "venv", tmp_path / "env")
    tools = tmp_path / "env/bin"
    options = ["--no-deps", "--wheel-dir", tmp_path, "--config-settings=build-dir=build"]
    jobs = str(len(os.sched_getaffinity(0)))
    source = f"git+{ROOT.absolute().as_uri()}"
    call(tools / "pip", "wheel", *options, source, CMAKE_BUILD_PARALLEL_LEVEL=jobs)
    (wheel,) = tmp_path.glob("minirt-*.whl")
    call(tools / "pip", "install", "--no-compile", wheel, "auditwheel")

    assert "means: float32 (1)" in call(tools / "minirt", AVERAGE)
    script = f"import minirt; session = minirt.InferenceSession({str(AVERAGE)!r})\n"
    script += "print(session.run(None, {'table': [[1, 5]]})[0])"
    assert call(tools / "python", "-I", "-c", script) == "[3.]\n"
    # With a library outside the wheel and the system's base, the tag would be plain "linux".
    assert 'platform tag: "manylinux' in " ".join(call(tools / "auditwheel", "show", wheel).split())
