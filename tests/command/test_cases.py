"""`minirt test`."""

from pathlib import Path

import onnx
import pytest
from support import NEGATE, X, json_of, save


def write_case(name, *expected_outputs):
    """A case that negates X, with a data set for each expected output."""
    for number, expected in enumerate(expected_outputs):
        (data := Path(f"cases/{name}/test_data_set_{number}")).mkdir(parents=True)
        onnx.save_tensor(onnx.numpy_helper.from_array(X, "unrelated"), data / "input_0.pb")
        onnx.save_tensor(onnx.numpy_helper.from_array(expected), data / "output_0.pb")
    save(NEGATE, f"cases/{name}/model.onnx")


@pytest.fixture
def cases(minirt):
    write_case("good", -X, -X)
    write_case("deep/bad", -X, X)
    return "cases"


def test_each_failure_is_named_and_the_counts_come_last(minirt, cases):
    write_case("broken", -X)
    Path("cases/broken/model.onnx").write_text("<html>")
    broken, bad, counts = minirt("test", cases, code=1).stdout.splitlines()
    assert broken.startswith("FAIL broken: ")
    assert bad.startswith("FAIL deep/bad: test_data_set_1, output 'y': 5 of 6 values differ")
    assert counts == "1 passed, 2 failed"


def test_a_case_is_chosen_by_folder_or_by_filter(minirt, cases):
    assert minirt("test", "cases/good").stdout == "1 passed, 0 failed\n"
    assert minirt("test", cases, "--filter", "goo").stdout == "1 passed, 0 failed\n"
    assert "no case" in minirt("test", cases, "--filter", "absent", code=2).stderr


def test_a_case_without_expected_outputs_fails(minirt):
    write_case("empty", -X)
    Path("cases/empty/test_data_set_0/output_0.pb").unlink()
    assert "1 output, but test_data_set_0 has 0" in minirt("test", "cases", code=1).stdout


def test_options_override_a_cases_own_tolerance(minirt):
    write_case("near", -X * 1.01)
    minirt("test", "cases", code=1)
    Path("cases/near/data.json").write_text('{"rtol": 0.02}')
    minirt("test", "cases")
    minirt("test", "cases", "--rtol", 0.001, code=1)


@pytest.mark.parametrize(
    ("lines", "failures"),
    [
        ("# A comment\n\ndeep/bad: on purpose\n", []),
        ("deep/bad: on purpose\ngood: (random) it may pass by chance\n", []),
        ("", ["deep/bad"]),
        ("deep/bad: on purpose\ngood: no longer\n", ["good"]),
        ("deep/bad: on purpose\nrenamed: long gone\n", ["renamed"]),
    ],
)
def test_the_list_of_expected_failures_must_be_exact(minirt, cases, lines, failures):
    Path("list.txt").write_text(lines)
    report = json_of(minirt, "test", cases, "--expected-failures", "list.txt", code=len(failures))
    assert [failure["case"] for failure in report["failures"]] == failures


def test_an_expected_failure_needs_a_reason(minirt, cases):
    Path("list.txt").write_text("deep/bad\n")
    assert "CASE: reason" in minirt("test", cases, "--expected-failures", "list.txt", code=2).stderr
