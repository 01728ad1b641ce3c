"""What the GPU check runs: single operators, and two architectures with seeded weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fetch

TORCH_TYPES = {"float": "float32", "float16": "float16", "double": "float64"}
ELEMENT_BYTES = {"float": 4, "float16": 2, "double": 8}


@dataclass(frozen=True)
class Operator:
    """A model of one node from x to y, with its equivalent in PyTorch."""

    name: str
    node: str
    in_torch: Callable[[Any], Any]
    result_rank: int
    # How often the input's bytes cross the memory bus, and the share of bandwidth to reach.
    passes: int = 1
    target: float = 0.9
    dtype: str = "float"

    def write(self, path: Path, side: int) -> None:
        """Write the model, for a square input."""
        axes = f"[{','.join('?' * self.result_rank)}]" if self.result_rank else ""
        path.write_text(
            '<ir_version: 10, opset_import: ["" : 21]>\n'
            f"g ({self.dtype}[{side},{side}] x) => ({self.dtype}{axes} y)\n"
            "<int64[1] rows = {0}, int64[1] columns = {1}, int64 axis = {1}>\n"
            f"{{ y = {self.node} }}\n"
        )

    def bytes_moved(self, side: int) -> int:
        """Count the least traffic."""
        return self.passes * side * side * ELEMENT_BYTES[self.dtype]


OPERATORS = [
    *(
        Operator(f"Sum {name}", "ReduceSum<keepdims=0>(x)", lambda x: x.sum(), 0, dtype=dtype)
        for dtype, name in TORCH_TYPES.items()
    ),
    Operator("Mean", "ReduceMean<keepdims=0>(x)", lambda x: x.mean(), 0),
    Operator("L2", "ReduceL2<keepdims=0>(x)", lambda x: x.norm(), 0),
    Operator("Sum of rows", "ReduceSum(x, columns)", lambda x: x.sum(1), 2),
    Operator("Sum of columns", "ReduceSum(x, rows)", lambda x: x.sum(0), 2),
    Operator("Transpose", "Transpose(x)", lambda x: x.t().contiguous(), 2, passes=2, target=0.8),
    Operator("CumSum", "CumSum(x, axis)", lambda x: x.cumsum(1), 2, passes=2, target=0.8),
]


def minilm(length: int) -> fetch.Network:
    """Make the architecture of all-MiniLM-L6-v2, with inputs at batch 1."""
    import torch
    from transformers import BertConfig, BertModel

    torch.manual_seed(0)
    config = BertConfig(
        hidden_size=384, num_hidden_layers=6, num_attention_heads=12, intermediate_size=1536
    )
    examples = {
        "input_ids": torch.randint(config.vocab_size, (1, length)),
        "attention_mask": torch.ones(1, length, dtype=torch.int64),
        "token_type_ids": torch.zeros(1, length, dtype=torch.int64),
    }
    examples["attention_mask"][0, -2:] = 0  # Padding makes the export keep the mask.
    return fetch.transformer(BertModel(config), examples, "last_hidden_state", fetch.TEXT_AXES)


def resnet50(side: int) -> fetch.Network:
    """Make ResNet-50, with inputs at batch 1."""
    import torch
    from transformers import ResNetConfig, ResNetForImageClassification

    torch.manual_seed(0)
    model = ResNetForImageClassification(ResNetConfig(num_labels=1000))
    # Measured statistics keep the activations near 1, as in a trained network.
    torch.optim.swa_utils.update_bn([torch.randn(4, 3, side, side)], model)
    examples = {"pixel_values": torch.randn(1, 3, side, side)}
    return fetch.transformer(model, examples, "logits", fetch.BATCH_AXIS)
