"""Default exports of scikit-learn, LightGBM and XGBoost, trained on seeded data."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Feed = dict[str, Array]
Export = Callable[[], tuple[Any, Feed]]
"""Trains a model, and returns it with ROWS rows of inputs that it has not seen."""

ROWS = 10_000
FEATURES = 30


def numbers(rows: int, classes: int) -> tuple[Array, Array, Array]:
    """Return rows to train on, their targets, and rows to run on. No classes mean a regression."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((rows + ROWS, FEATURES), np.float32)
    y = x[:rows, :10].sum(1) + 2 * x[:rows, 10] * x[:rows, 11] + rng.standard_normal(rows)
    if classes:
        y = np.digitize(y, np.quantile(y, np.linspace(0, 1, classes + 1)[1:-1]))
    return x[:rows], y, x[rows:]


def estimator(name: str, **settings: Any) -> Any:
    """Make a seeded estimator of scikit-learn's."""
    from sklearn.utils import all_estimators

    made = dict(all_estimators())[name](**settings)
    return made.set_params(random_state=0) if "random_state" in made.get_params() else made


def scikit(steps: str, classes: int = 2, rows: int = 2000, **settings: Any) -> Export:
    """Return the export of a pipeline over numbers. The settings are those of its last step."""

    def export() -> tuple[Any, Feed]:
        from skl2onnx import to_onnx
        from sklearn.pipeline import make_pipeline

        *first, last = steps.split()
        pipeline = make_pipeline(*map(estimator, first), estimator(last, **settings))
        x, y, unseen = numbers(rows, classes)
        return to_onnx(pipeline.fit(x, y), x[:1]), {"X": unseen}

    return export


def booster(library: str, classes: int = 2, **settings: Any) -> Export:
    """Return the export of a model of LightGBM or XGBoost."""

    def export() -> tuple[Any, Feed]:
        import onnxmltools
        from onnxmltools.convert.common.data_types import FloatTensorType

        if library == "lightgbm":
            import lightgbm

            kind = lightgbm.LGBMClassifier if classes else lightgbm.LGBMRegressor
            model = kind(verbose=-1, **settings)
        else:
            import xgboost

            model = (xgboost.XGBClassifier if classes else xgboost.XGBRegressor)(**settings)
        x, y, unseen = numbers(5000, classes)
        convert = getattr(onnxmltools, f"convert_{library}")
        types = [("X", FloatTensorType([None, FEATURES]))]
        return convert(model.fit(x, y), initial_types=types), {"X": unseen}

    return export


def categories() -> tuple[Any, Feed]:
    """Export a logistic regression over five columns of strings."""
    from skl2onnx import to_onnx
    from sklearn.pipeline import make_pipeline

    codes = np.random.default_rng(0).integers(0, 20, (2000 + ROWS, 5))
    x = np.char.add("category ", codes.astype(str))
    pipeline = make_pipeline(estimator("OneHotEncoder"), estimator("LogisticRegression"))
    pipeline.fit(x[:2000], codes[:2000].sum(1) > 47)
    return to_onnx(pipeline, x[:1]), {"X": x[2000:].astype(object)}


def text() -> tuple[Any, Feed]:
    """Export a classifier of texts of 5 to 40 words, from a vocabulary of 2,000."""
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.pipeline import make_pipeline

    rng = np.random.default_rng(0)
    letters = list("abcdefghijklmnopqrstuvwxyz")
    words = np.array(["".join(rng.choice(letters, rng.integers(2, 10))) for _ in range(2000)])
    lines = [words[rng.zipf(1.2, rng.integers(5, 41)) % len(words)] for _ in range(2000 + ROWS)]
    x = np.array([" ".join(line).capitalize() + "." for line in lines], object)
    pipeline = make_pipeline(estimator("TfidfVectorizer"), estimator("LogisticRegression"))
    pipeline.fit(x[:2000], [words[5] in line for line in lines[:2000]])
    model = to_onnx(pipeline, initial_types=[("X", StringTensorType([None, 1]))])
    # The default asks for en_US.UTF-8, without which ONNX Runtime refuses the model.
    for node in model.graph.node:
        if node.op_type == "StringNormalizer":
            node.attribute.add(name="locale", s=b"C", type=node.attribute[0].STRING)
    return model, {"X": x[2000:, None]}


CASES: dict[str, Export] = {
    "Decision tree": scikit("DecisionTreeClassifier"),
    "Random forest": scikit("RandomForestClassifier"),
    "Random forest, 10 classes": scikit("RandomForestClassifier", 10),
    "Extra trees, regression": scikit("ExtraTreesRegressor", 0, 5000),
    "Gradient boosting": scikit("GradientBoostingClassifier", rows=1000),
    "LightGBM": booster("lightgbm"),
    "LightGBM, 5 classes": booster("lightgbm", 5),
    "XGBoost": booster("xgboost"),
    "XGBoost, regression, 1,000 trees": booster("xgboost", 0, n_estimators=1000, eta=0.02),
    "Ridge": scikit("Ridge", 0),
    "Scaler, logistic regression": scikit("StandardScaler LogisticRegression", 3),
    "Imputer, PCA, SGD": scikit("SimpleImputer PCA SGDClassifier"),
    "One-hot, logistic regression": categories,
    "TF-IDF, logistic regression": text,
    "MLP": scikit("MLPClassifier", 3, max_iter=20),
    "Gaussian naive Bayes": scikit("GaussianNB", 3),
    "k nearest neighbours": scikit("KNeighborsClassifier", 3, 1000),
    "SVC": scikit("SVC", 3, 1000),
    "SVR": scikit("SVR", 0, 1000),
}
