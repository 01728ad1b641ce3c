"""Support vector machines and distances, against ONNX Runtime."""

import itertools
import json

import numpy as np
import pytest
from comparison import Graph, case, check, normal
from graphs import check as check_graph
from graphs import parse

KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def numbers(rng, count):
    return normal(rng, count).tolist()


def classifier(rng, x, counts, **changes):
    classes, vectors = len(counts), sum(counts)
    attributes = {
        "classlabels_ints": list(range(5, 5 + classes)),
        "kernel_params": [0.3, 0.5, 3.0],
        "vectors_per_class": counts,
        "support_vectors": numbers(rng, vectors * x.shape[-1]),
        "coefficients": numbers(rng, vectors * (classes - 1)),
        "rho": numbers(rng, classes * (classes - 1) // 2),
    }
    return case("ai.onnx.ml::SVMClassifier", x, expected=2, **attributes | changes)


def test_classifiers(minirt, rng):
    x = normal(rng, 23, 5)
    cases = []
    for kernel, counts in itertools.product(KERNELS, [[3, 4], [20, 0, 9, 41]]):
        duels = len(counts) * (len(counts) - 1) // 2
        sigmoids = {"prob_a": (-rng.random(duels)).tolist(), "prob_b": numbers(rng, duels)}
        cases += [classifier(rng, x, counts, kernel_type=kernel, **more) for more in ({}, sigmoids)]
    for transform, counts in [
        ("LOGISTIC", [2, 2]),
        ("LOGISTIC", [2, 1, 2]),
        ("SOFTMAX", [2, 1, 2]),
    ]:
        cases.append(classifier(rng, x, counts, post_transform=transform))
    cases += [
        classifier(rng, rows, [2, 1, 2]) for rows in (x[0], x.astype(np.int64), x.astype("d"))
    ]
    plain = {"classlabels_ints": [4, 2, 9], "coefficients": numbers(rng, 15), "rho": [0.5]}
    cases.append(case("ai.onnx.ml::SVMClassifier", x, expected=2, kernel_params=[0.0] * 3, **plain))
    check(minirt, cases, 21, 2e-4)


def test_regressors(minirt, rng):
    x = normal(rng, 23, 5)

    def regressor(vectors, **attributes):
        if vectors:
            attributes |= {"n_supports": vectors, "support_vectors": numbers(rng, 5 * vectors)}
        return case(
            "ai.onnx.ml::SVMRegressor",
            x,
            kernel_params=[0.3, 0.5, 2.0],
            coefficients=numbers(rng, vectors or 5),
            rho=[0.25],
            **attributes,
        )

    cases = [regressor(37, kernel_type=kind, one_class=one) for kind in KERNELS for one in (0, 1)]
    check(minirt, [*cases, regressor(0)], 21, 1e-4)


def test_a_radial_kernel_is_exact_far_from_the_origin(minirt, rng):
    x = 5000 + normal(rng, 9, 3)
    vectors = (5000 + normal(rng, 18)).tolist()
    check(
        minirt, [classifier(rng, x, [3, 3], kernel_type="RBF", support_vectors=vectors)], 21, 1e-5
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rho": [1.0]}, "rho has 1 entries, but needs 3"),
        ({"coefficients": [1.0]}, "coefficients has 1 entries"),
        ({"vectors_per_class": [2, 3]}, "a number of vectors for each"),
        ({"vectors_per_class": [2, -1, 4]}, "cannot have -1 vectors"),
        ({"support_vectors": [1.0] * 7}, "do not make 5 rows"),
        ({"support_vectors": [1.0] * 10, "kernel_type": "RBF"}, "has 4 features, but must have 2"),
        ({"prob_a": [1.0] * 3}, "prob_b"),
    ],
)
def test_broken_classifiers_are_refused(minirt, rng, changes, message):
    graph = Graph()
    graph.add(classifier(rng, normal(rng, 2, 4), [2, 1, 2], **changes))
    assert message in minirt(graph.save(21), "-i", "in.npz", code=range(3, 5)).stderr


def test_distances(minirt, rng):
    sizes = [(1, 3, 1), (1, 7, 300), (6, 1, 17), (37, 30, 150), (3, 300, 260)]
    cases = [
        case(
            "com.microsoft::CDist",
            normal(rng, rows, depth, dtype=dtype),
            normal(rng, columns, depth, dtype=dtype),
            metric=metric,
        )
        for rows, depth, columns in sizes
        for dtype, metric in [(np.float32, "sqeuclidean"), (np.float64, "euclidean")]
    ]
    check(minirt, cases, 21, 1e-5)


@pytest.mark.parametrize(
    ("carried", "axis", "is_recognized"),
    [("Identity", 1, True), ("Neg", 1, False), ("Identity", 0, False)],
)
def test_a_scan_over_points_is_one_step(minirt, rng, carried, axis, is_recognized):
    graph = f"""(float[n, 4] x) => (float[?, ?] y) {{
      same, by_point = Scan <num_scan_inputs = 1, body = b (float[?, 4] rows, float[4] point)
          => (float[?, 4] again, float[?] sums) <int64[1] axes = {{{axis}}}> {{
        again = {carried}(rows)
        differences = Sub(rows, point)
        sums = ReduceSumSquare <keepdims = 0> (differences, axes) }}> (x, points)
      y = Transpose(by_point) }}"""
    check_graph(minirt, parse(graph, points=normal(rng, 19, 4)), x=normal(rng, 6, 4))
    profile = json.loads(minirt("model.onnx", "-i", "in.npz", "--profile", "--json").stdout)
    kernels = [step["kernel"] for step in profile["profile"]]
    assert (kernels == ["squared-distances"]) == is_recognized
