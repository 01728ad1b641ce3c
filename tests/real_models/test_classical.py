"""Default exports from scikit-learn and LightGBM, against ONNX Runtime."""

import json

import numpy as np
import onnx
import pytest

from bench.peers import onnxruntime_outputs, onnxruntime_session

RNG = np.random.default_rng(0)
X = RNG.normal(size=(300, 6)).astype(np.float32)
X[:, 5] = RNG.integers(0, 5, 300)
VALUES = X[:, 0] * X[:, 1] + np.sin(X[:, 2]) + (X[:, 5] == 3)
TARGETS = {
    "value": VALUES,
    "values": np.stack([VALUES, X[:, 3]], 1),
    "binary": (VALUES > 0) * 4 + 3,
    "names": np.array(["low", "middle", "high"])[np.digitize(VALUES, [-0.4, 0.6])],
}
WITH_GAPS = np.where(RNG.random(X.shape) < 0.1, np.float32("nan"), X)


def check(minirt, model, x):
    onnx.save(model, "model.onnx")
    np.save("x.npy", x)
    minirt("model.onnx", "-i", "x.npy", "-o", "out.npz")
    found = np.load("out.npz")
    for name, expected in onnxruntime_outputs(onnxruntime_session("model.onnx"), {"X": x}).items():
        if isinstance(expected, list):  # ZipMap's dictionaries.
            outputs = json.loads(minirt("info", "model.onnx", "--json").stdout)["outputs"]
            (labels,) = (output["labels"] for output in outputs if output["name"] == name)
            expected = np.array([[row[label] for label in labels] for row in expected], np.float32)
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(found[name], expected, 1e-4, 1e-5, strict=True)
        else:
            assert found[name].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("steps", "target"),
    [
        *(
            (classifier, target)
            for target in ["binary", "names"]
            for classifier in [
                "DecisionTreeClassifier",
                "RandomForestClassifier",
                "GradientBoostingClassifier",
                "StandardScaler LogisticRegression",
                "Normalizer LogisticRegression",
                "LinearSVC",
                "MLPClassifier",
                "KNeighborsClassifier",
                "StandardScaler SVC",
                "NuSVC",
            ]
        ),
        ("ExtraTreesRegressor", "values"),
        ("SVR", "value"),
        ("OneClassSVM", "value"),
        ("GradientBoostingRegressor", "value"),
        ("MinMaxScaler SelectKBest Ridge", "value"),
        ("Binarizer LinearRegression", "values"),
        ("SimpleImputer RobustScaler PCA", "value"),
    ],
)
def test_scikit_learn(minirt, steps, target):
    from skl2onnx import to_onnx
    from sklearn.pipeline import make_pipeline
    from sklearn.utils import all_estimators

    kinds = dict(all_estimators())
    pipeline = make_pipeline(*(kinds[name]() for name in steps.split()))
    # An odd number of trees leaves no tie for rounding to settle.
    settings = {"random_state": 0, "n_estimators": 15, "k": 4}
    for key in pipeline.get_params():
        if (name := key.rpartition("__")[2]) in settings:
            pipeline.set_params(**{key: settings[name]})
    x = WITH_GAPS if "Imputer" in steps else X
    pipeline.fit(x[:200], TARGETS[target][:200])
    check(minirt, to_onnx(pipeline if len(pipeline) > 1 else pipeline[0], x[:1]), x)


@pytest.mark.parametrize("encoder", ["OneHotEncoder", "OrdinalEncoder"])
def test_categories(minirt, encoder):
    from skl2onnx import to_onnx
    from sklearn import preprocessing

    x = np.stack([TARGETS["names"], X[:, 5].astype(str)], 1)
    check(minirt, to_onnx(getattr(preprocessing, encoder)().fit(x), x[:1]), x)


@pytest.mark.parametrize("vectorizer", ["CountVectorizer", "TfidfVectorizer"])
def test_texts(minirt, vectorizer):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction import text

    words = np.array(["Pay", "within", "30", "days,", "the", "invoice!", "a", "THANKS"])
    x = np.array([" ".join(RNG.choice(words, count % 9)) for count in range(40)])
    fitted = getattr(text, vectorizer)(ngram_range=(1, 2), stop_words=["the"]).fit(x[:20])
    types = [("X", StringTensorType([None, 1]))]
    check(minirt, to_onnx(fitted, initial_types=types, options={"locale": "C"}), x[:, None])


@pytest.mark.parametrize("target", ["value", "binary", "names"])
def test_lightgbm(minirt, target):
    import lightgbm
    from onnxmltools import convert_lightgbm
    from onnxmltools.convert.common.data_types import FloatTensorType

    kind = lightgbm.LGBMRegressor if target == "value" else lightgbm.LGBMClassifier
    booster = kind(n_estimators=30, verbose=-1, n_jobs=1, min_data_per_group=5)
    booster.fit(WITH_GAPS, TARGETS[target], categorical_feature=[5])
    model = convert_lightgbm(booster, initial_types=[("X", FloatTensorType([None, 6]))])
    check(minirt, model, WITH_GAPS)
