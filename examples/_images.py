"""Reads images in the two formats that MNIST and its relatives come in."""

import argparse
import gzip
import math
import struct
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

_IDX_NAMES = "train-images-idx3", "train-labels-idx1", "t10k-images-idx3", "t10k-labels-idx1"


class Images(NamedTuple):
    """Pixels from 0 to 255 `[n, height, width]`, and classes numbered from 0."""

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def read_images(name: str) -> Images:
    """Reads an .npz file with the fields of `Images`, or a folder of four IDX files."""
    path = Path(name)
    try:
        images = Images(*(_idx(path, n) for n in _IDX_NAMES)) if path.is_dir() else _npz(path)
        for x, y in images[:2], images[2:]:
            if x.dtype != np.uint8 or x.ndim != 3 or y.shape != x.shape[:1] or not x.size:
                raise ValueError("it must hold bytes [n, height, width], and a label for each")
    except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise argparse.ArgumentTypeError(f"{path} cannot be read: {error}") from None
    return images


def digits() -> Images:
    """Returns scikit-learn's small digits, which need no file."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    data = load_digits()
    x, test_x, y, test_y = train_test_split(data.images * (255 / 16), data.target, random_state=0)
    return Images(x, y, test_x, test_y)


def _npz(path: Path) -> Images:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise ValueError("it is neither an .npz file nor a folder of IDX files")
        file.seek(0)
        with np.load(file, allow_pickle=False) as archive:
            return Images(*(archive[field] for field in Images._fields))


def _idx(folder: Path, name: str) -> np.ndarray:
    plain = folder / f"{name}-ubyte"
    packed = plain.with_suffix(".gz")
    content = plain.read_bytes() if plain.is_file() else gzip.decompress(packed.read_bytes())
    ndim = int(name[-1])
    start = 4 + 4 * ndim
    if content[:4] != bytes([0, 0, 8, ndim]) or len(content) < start:
        raise ValueError(f"{plain.name} is not an IDX file of bytes")
    shape = struct.unpack(f">{ndim}I", content[4:start])
    if len(content) != start + math.prod(shape):
        raise ValueError(f"{plain.name} does not hold the {shape} values that it declares")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
