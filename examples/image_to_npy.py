"""Turn a photograph into the array that an ImageNet classifier takes: float32 (1, 3, size, size).

Needs NumPy and Pillow. A model's card gives its size, mean and deviation.
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def to_array(
    image: Image.Image,
    size: int = 224,
    mean: Sequence[float] = IMAGENET_MEAN,
    std: Sequence[float] = IMAGENET_STD,
) -> NDArray[np.float32]:
    """Crop the image's central square, scale it, and normalize each channel."""
    upright = ImageOps.exif_transpose(image).convert("RGB")
    pixels = np.asarray(ImageOps.fit(upright, (size, size))) / 255
    channels = ((pixels - mean) / std).transpose(2, 0, 1)
    return np.ascontiguousarray(channels[np.newaxis], np.float32)


def main() -> None:
    """Run the command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image")
    parser.add_argument("output", help="the .npy file to write")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--mean", type=float, nargs=3, default=IMAGENET_MEAN)
    parser.add_argument("--std", type=float, nargs=3, default=IMAGENET_STD)
    args = parser.parse_args()
    np.save(args.output, to_array(Image.open(args.image), args.size, args.mean, args.std))


if __name__ == "__main__":
    main()
