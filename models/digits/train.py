"""Train the digit classifier that `make run` shows, and write it and its samples beside this file.

The data is scikit-learn's copy of "Optical Recognition of Handwritten Digits", by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, 1998, CC BY 4.0). Needs scikit-learn and onnx.
"""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

FOLDER = Path(__file__).parent
SAMPLE_COUNT = 8
FULL_INK = 16
GRAPH = """
<ir_version: 8, opset_import: ["": 18]>
digits (float[batch, 8, 8] pixels) => (float[batch, 10] probabilities) {
  row = Flatten(pixels)
  scaled = Div(row, full_ink)
  hidden = Gemm(scaled, hidden_weights, hidden_bias)
  active = Relu(hidden)
  scores = Gemm(active, output_weights, output_bias)
  probabilities = Softmax(scores)
}
"""


def to_onnx(network: MLPClassifier) -> onnx.ModelProto:
    """Put the trained weights into the graph."""
    model = onnx.parser.parse_model(GRAPH)
    weights = {
        "full_ink": FULL_INK,
        "hidden_weights": network.coefs_[0],
        "hidden_bias": network.intercepts_[0],
        "output_weights": network.coefs_[1],
        "output_bias": network.intercepts_[1],
    }
    for name, values in weights.items():
        array = np.asarray(values, np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    onnx.checker.check_model(model, full_check=True)
    return model


def draw(images: NDArray[Any], labels: NDArray[Any]) -> str:
    """Draw the images side by side as text, each over its row number and its label."""
    shades = np.array(list(" .+#"))[np.digitize(images, [3, 7, 11])]
    lines = ["  ".join("".join(image[row]) for image in shades) for row in range(8)]
    lines.append("  ".join(f"row {row}: {label}" for row, label in enumerate(labels)))
    title = "Handwritten digits that the model was not trained on, with their labels:"
    return "\n".join([title, "", *(line.rstrip() for line in lines), "", ""])


def main() -> None:
    """Run the command."""
    digits = load_digits()
    known, held_out, known_labels, held_out_labels = train_test_split(
        digits.data / FULL_INK, digits.target, test_size=0.2, random_state=0
    )
    network = MLPClassifier(hidden_layer_sizes=[64], max_iter=1000, random_state=0)
    network.fit(known, known_labels)
    print(f"{network.score(held_out, held_out_labels):.1%} of {len(held_out)} held-out are right")

    samples, labels = held_out[:SAMPLE_COUNT], held_out_labels[:SAMPLE_COUNT]
    images = (samples * FULL_INK).reshape(-1, 8, 8).astype(np.float32)
    probabilities = network.predict_proba(samples).astype(np.float32)
    onnx.save(to_onnx(network), FOLDER / "digits.onnx")
    np.savez(FOLDER / "samples.npz", pixels=images)
    np.savez(FOLDER / "expected.npz", probabilities=probabilities)
    (FOLDER / "samples.txt").write_text(draw(images, labels))


if __name__ == "__main__":
    main()
