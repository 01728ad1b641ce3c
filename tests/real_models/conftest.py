import os

import pytest

# These need no PyTorch.
CI_MODELS = ["minilm", "minilm-quantized", "silero-vad", "ocr-detector", "ocr-reader"]


def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("models"):
        metafunc.parametrize("name", mark.args)


def pytest_collection_modifyitems(config, items):
    def is_for_ci(item):
        return item.get_closest_marker("models") and item.callspec.params["name"] in CI_MODELS

    if config.getoption("--ci-models"):
        config.hook.pytest_deselected(items=[item for item in items if not is_for_ci(item)])
        items[:] = filter(is_for_ci, items)


def pytest_runtest_setup(item):
    if item.config.getoption("--ci-models") and not os.environ.get("CI"):
        pytest.skip("it downloads a model; CI and `make test-models` run it")
