import os

import pytest

CI_MODELS = ["minilm", "minilm-quantized", "silero-vad"]


def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("models"):
        names = mark.args
        if metafunc.config.getoption("--ci-models"):
            names = [name for name in names if name in CI_MODELS and os.environ.get("CI")]
        metafunc.parametrize("name", names)


def pytest_runtest_setup(item):
    if item.config.getoption("--ci-models") and not item.get_closest_marker("models"):
        pytest.skip("it runs only on demand")
