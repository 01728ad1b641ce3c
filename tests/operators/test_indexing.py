"""Gathers, scatters, searches and Einsum."""

import numpy as np
import pytest
from comparison import case, check, error_of, f32, i64, normal

TYPES = [np.float32, np.float16, np.float64, np.int8, np.uint16, np.int64]
REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def small_arrays(rng, count, types=TYPES, least_rank=1):
    """Yield arrays with many ties, each with one of its axes."""
    for index in range(count):
        shape = rng.integers(1, 6, rng.integers(least_rank, 5))
        axis = int(rng.integers(-len(shape), len(shape)))
        yield rng.integers(-3, 4, shape).astype(types[index % len(types)]), axis


def element_indices(rng, x, axis):
    """Return indices along an axis, and the NumPy index that means the same."""
    shape = rng.integers(1, np.array(x.shape) + 1)
    shape[axis] = rng.integers(0, 8)
    places = list(np.indices(shape))
    places[axis] = rng.integers(-x.shape[axis], x.shape[axis], shape)
    return places[axis].astype(rng.choice([np.int32, np.int64])), tuple(places)


def tuples(rng, lengths, *shape):
    return np.stack([rng.integers(-length, length, shape) for length in lengths], -1)


def test_gathers(minirt, rng):
    cases = []
    for x, axis in [*small_arrays(rng, 30), (normal(rng, 300, 200), 1)]:
        indices, places = element_indices(rng, x, axis)
        cases.append(case("GatherElements", x, indices, axis=axis, expected=[x[places]]))
        batch = int(rng.integers(x.ndim))
        lengths = x.shape[batch : rng.integers(batch, x.ndim) + 1]
        indices = tuples(rng, lengths, *x.shape[:batch], 2, 150)
        places = (*np.indices(indices.shape[:-1])[:batch], *np.moveaxis(indices, -1, 0))
        cases.append(case("GatherND", x, indices, batch_dims=batch, expected=[x[places]]))
    check(minirt, cases)


@pytest.mark.parametrize("reduction", ["none", *REDUCTIONS])
def test_scatters_apply_their_updates_in_order(minirt, rng, reduction):
    cases = []
    for x, axis in small_arrays(rng, 24):
        rows = tuples(rng, x.shape[: rng.integers(x.ndim) + 1], 3, 2)
        for op, indices, places, attributes in [
            ("ScatterElements", *element_indices(rng, x, axis), {"axis": axis}),
            ("ScatterND", rows, tuple(np.moveaxis(rows, -1, 0)), {}),
        ]:
            y = x.copy()
            updates = rng.integers(-2, 3, x[places].shape).astype(x.dtype)
            if reduction == "none":
                y[places] = updates
            else:
                REDUCTIONS[reduction].at(y, places, updates)
            attributes["reduction"] = reduction
            cases.append(case(op, x, indices, updates, expected=[y], **attributes))
    check(minirt, cases)


def test_tensor_scatter_wraps_only_along_its_axis(minirt, rng):
    cache, update, starts = normal(rng, 5, 4, 3, 2), normal(rng, 5, 4, 2, 2), i64(0, 1, 2, 3, 8)
    y = cache.copy()
    for batch, start in enumerate(starts):
        y[batch][:, (start + np.arange(2)) % 3] = update[batch]
    check(minirt, [case("TensorScatter", cache, update, starts, mode="circular", expected=[y])], 24)


def test_masks_and_reversals(minirt, rng):
    cases = []
    for x, axis in small_arrays(rng, 18, [np.float32, np.int64], least_rank=2):
        k = rng.integers(-5, 6)
        cases += [case("Trilu", x, k, upper=upper) for upper in (0, 1)]
        cases.append(case("EyeLike", x.reshape(len(x), -1), k=int(k)))
        cases.append(case("OneHot", x.astype(np.int64), np.int64(2), f32(-1, 5), axis=axis))
        for time in (0, 1):
            lengths = rng.integers(1, x.shape[time] + 1, x.shape[1 - time])
            cases.append(case("ReverseSequence", x, lengths, time_axis=time, batch_axis=1 - time))
    check(minirt, cases, 21)


def test_top_k_prefers_the_first_of_equals(minirt, rng):
    long_rows = [(rng.integers(0, 500, (5, 4000)).astype(np.float32), 1), (np.arange(900.0), 0)]
    cases = []
    for x, axis in [*small_arrays(rng, 30), *long_rows]:
        for largest in (0, 1):
            k = rng.integers(min(x.shape[axis], 40) + 1)
            order = np.argsort(x * (-1.0 if largest else 1.0), axis, stable=True)
            best = order.take(np.arange(k), axis)
            expected = [np.take_along_axis(x, best, axis), best]
            cases.append(case("TopK", x, i64(k), axis=axis, largest=largest, expected=expected))
    x, best = f32(-0.0, np.inf, 0.0, -np.nan, -np.inf), i64(3, 1, 0, 2, 4)
    check(minirt, [*cases, case("TopK", x, i64(5), expected=[x[best], best])])


def test_selections(minirt, rng):
    cases = [case("NonZero", np.float32(2), expected=[np.zeros((0, 1), np.int64)])]
    for x, axis in small_arrays(rng, 24, [np.float32, np.int8, np.int64]):
        cases.append(case("NonZero", x, expected=[np.array(np.nonzero(x))]))
        for attributes in ({}, {"axis": axis}):
            cases.append(case("Compress", x, rng.random(x.shape[axis]) < 0.5, **attributes))
            cases += [case("Unique", x % 2, sorted=s, expected=4, **attributes) for s in (0, 1)]
    check(minirt, cases)


def test_non_max_suppression(minirt, rng):
    boxes, scores = rng.random((2, 90, 4), np.float32), rng.random((2, 3, 90), np.float32)
    limits = [(), (i64(7),), (i64(2**62), f32(0.3)), (i64(50), f32(0.5), f32(0.6))]
    cases = [
        case("NonMaxSuppression", boxes, scores.round(1), *some, center_point_box=centres)
        for some in limits
        for centres in (0, 1)
    ]
    check(minirt, [*cases, case("NonMaxSuppression", boxes[:, :0], scores[..., :0], i64(3))])


def test_einsum(minirt, rng):
    cases = []
    for index in range(150):
        lengths = dict(zip("abcdZ", rng.integers(index % 10 > 0, 5, 5), strict=True))
        terms = ["".join(rng.choice([*lengths], rng.integers(4))) for _ in range(index % 4 + 1)]
        stacks = [[(), (2,), (3, 1), (3, 2)][rng.integers(4)] for _ in terms]
        inputs = [
            rng.integers(-2, 3, (*stack, *map(lengths.get, term))).astype(TYPES[index // 4 % 6])
            for stack, term in zip(stacks, terms, strict=True)
        ]
        equation = ", ".join(f"...{term}" for term in terms)
        if index % 3:
            kept = rng.permutation(sorted(set("".join(terms))))[: rng.integers(4)]
            equation += f" -> {''.join(kept)}..."
        y = np.einsum(equation, *(x.astype(type_for_sums(x)) for x in inputs))
        cases.append(
            case("Einsum", *inputs, equation=equation, expected=[y.astype(inputs[0].dtype)])
        )
    check(minirt, cases)


def type_for_sums(x):
    return np.float64 if x.dtype.kind == "f" else np.int64


X = np.zeros((2, 3), np.float32)


@pytest.mark.parametrize(
    ("one", "message"),
    [
        (case("GatherElements", X, [[0, -3]]), "index -3 is out of range"),
        (case("GatherElements", X, [[0] * 4]), "longer than the data along axis 1"),
        (case("GatherND", X, [[1, 3]]), "index 3 is out of range"),
        (case("GatherND", X, [[0, 0, 0]]), "name 3 axes"),
        (case("ScatterElements", X, [[2]], [f32(1)]), "index 2 is out of range"),
        (case("ScatterND", X, [[0]], X), "not (1,3)"),
        (case("TensorScatter", X, X, i64(0, 1), axis=1), "index 3 is out of range"),
        (case("TensorScatter", X, X, i64(0, -1), axis=1), "index -1 is out of range"),
        (case("ReverseSequence", X, i64(1, 2, 3)), "cannot have the length 3"),
        (case("TopK", X, i64(4), expected=2), "k is 4"),
        (case("Compress", X, [False, False, True], axis=0), "beyond an axis of length 2"),
        (case("NonMaxSuppression", X, X), "do not fit"),
        (case("Einsum", X, equation="ii"), "differs in length"),
        (case("Einsum", X, equation="ij->ik"), "'k'"),
        (case("Einsum", X, equation="i"), "does not fit a rank of 2"),
    ],
    ids=lambda value: getattr(value, "op", ""),
)
def test_bad_input_is_refused(minirt, one, message):
    assert message in error_of(minirt, one)
