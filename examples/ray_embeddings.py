"""Embed a Parquet file of sentences with MiniLM, on this machine or on the cluster at RAY_ADDRESS.

It needs minirt's `ray` extra, huggingface_hub and tokenizers before version 1.
"""

from __future__ import annotations

import argparse
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import ray
from huggingface_hub import hf_hub_download
from minirt.ray import Predictor
from tokenizers import Tokenizer

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
MOST_TOKENS = 256


class Embedder(Predictor):  # type: ignore[misc]
    """Adds the column `embedding` to batches that have the column `sentence`."""

    def __init__(self, model: Any, tokenizer: str) -> None:
        super().__init__(model, ["last_hidden_state"])
        self.tokenizer = Tokenizer.from_str(tokenizer)
        self.tokenizer.enable_truncation(MOST_TOKENS)
        self.tokenizer.enable_padding()

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        """Average the states of each sentence's tokens, and scale that to length 1."""
        texts = self.tokenizer.encode_batch(list(batch["sentence"]))
        mask = np.array([text.attention_mask for text in texts])
        tokens = {
            "input_ids": np.array([text.ids for text in texts]),
            "token_type_ids": np.array([text.type_ids for text in texts]),
            "attention_mask": mask,
        }
        states = super().__call__(tokens)["last_hidden_state"]
        sums = states.sum(axis=1, where=mask[..., None] == 1)
        return {**batch, "embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


def download() -> tuple[bytes, str]:
    """Return the model and its tokenizer. Only the driver needs to reach the hub."""
    model = Path(hf_hub_download(REPOSITORY, "onnx/model.onnx")).read_bytes()
    return model, Path(hf_hub_download(REPOSITORY, "tokenizer.json")).read_text("utf-8")


def main() -> None:
    """Run the command. Ray Data shows the progress."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", help="a Parquet file or folder with the column `sentence`")
    parser.add_argument("target", help="the folder to write Parquet files into")
    parser.add_argument("--cpus", type=int, default=1, help="for each worker")
    args = parser.parse_args()

    model, tokenizer = download()
    # A block goes to one worker, and a whole file of text would be only one.
    blocks = ray.data.read_parquet(args.source).repartition(target_num_rows_per_block=1024)
    blocks.map_batches(
        Embedder,
        fn_constructor_args=(ray.put(model), tokenizer),
        batch_size=32,
        num_cpus=args.cpus,
        compute=ray.data.ActorPoolStrategy(min_size=1),
    ).write_parquet(args.target)


if __name__ == "__main__":
    main()
