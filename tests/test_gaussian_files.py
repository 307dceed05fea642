import errno
import io
import json
import os
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb

pytestmark = pytest.mark.unoptimised

SAMPLE = Path(__file__).parent / "samples" / "gaussian-v1.npz"


def example():
    params = {
        "layers": [{"w": np.float32([[1, -2], [0.1, 3]]), "b": np.float32([5, 6])}],
        "rest": (np.arange(3, dtype=np.int16), None, 7, "name", {2: np.float32(0.5)}),
    }
    return jb.Gaussian(params, {"layers": [{"w": [-1.5, 0.25], "b": None}], "rest": -3})


def assert_identical(a, b):
    assert jax.tree.structure(a) == jax.tree.structure(b)
    for x, y in zip(*map(jax.tree.leaves, (a, b)), strict=True):
        assert (type(x), getattr(x, "dtype", None)) == (type(y), getattr(y, "dtype", None))
        assert np.all(x == y)


def test_version_1_opens_whole(dtype):
    assert_identical(jb.Gaussian.load(SAMPLE), example())


def test_a_round_trip_keeps_every_bit(dtype, rng, tmp_path):
    params = [example().mean, rng.normal(size=5), jax.random.key(3)]
    saved = jb.Gaussian.around(params, std=0.3)
    saved.save(tmp_path / "posterior")
    assert os.listdir(tmp_path) == ["posterior"]
    assert_identical(jb.Gaussian.load(tmp_path / "posterior"), saved)
    assert_identical(jb.Gaussian.load(str(tmp_path / "posterior"), like=saved), saved)


def test_float64_is_not_rounded_silently(tmp_path):
    with jax.enable_x64(True):
        jb.Gaussian.around(0.1, std=1).save(tmp_path / "wide.npz")
    with pytest.raises(ValueError, match="jax_enable_x64"):
        jb.Gaussian.load(tmp_path / "wide.npz")


def test_functions_come_from_like(tmp_path):
    path, params = tmp_path / "f.npz", {"w": np.zeros(2), "f": jnp.tanh}
    jb.Gaussian.around(params, std=1).save(path)
    assert jb.Gaussian.load(path, like=params).mean["f"] is jnp.tanh
    for like, message in [
        (None, "like= must give the 'tanh'"),
        (params | {"f": jnp.sin}, "like= must give the 'tanh'"),
        (params | {"w": np.zeros(3)}, r"has shape \(2,\), and \(3,\) in like"),
        (params | {"v": 1.0}, r"only one has \['v'\]"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.Gaussian.load(path, like=like)


def rewritten(manifest=None, **arrays):
    with np.load(SAMPLE) as archive:
        members = dict(archive)
    text = json.dumps(json.loads(members["manifest"].tobytes()) | (manifest or {}))
    file = io.BytesIO()
    np.savez(file, **members | {"manifest": np.frombuffer(text.encode(), np.uint8)} | arrays)
    return file.getvalue()


class Trap:
    def __reduce__(self):
        return pytest.fail, ("a file was unpickled",)


def flipped_bit():
    content = bytearray(SAMPLE.read_bytes())
    with zipfile.ZipFile(SAMPLE) as archive:
        content[archive.getinfo("array_1.npy").header_offset - 1] ^= 1
    return content


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lambda: b"", "not an .npz archive"),
        (lambda: b"\x80\x04K\x01.", "not an .npz archive"),
        (lambda: SAMPLE.read_bytes()[:-30], "it is damaged"),
        (flipped_bit, "CRC"),
        (lambda: rewritten({"version": 3}), "format version 3, and this release"),
        (lambda: rewritten({"format": "other"}), "its format is 'other'"),
        (lambda: rewritten(array_0=np.array([Trap()])), "it is damaged"),
        (lambda: rewritten(array_0=np.float32([np.nan, 0])), "must be finite"),
    ],
)
def test_a_bad_file_is_refused(content, message, tmp_path):
    (tmp_path / "bad.npz").write_bytes(content())
    with pytest.raises(ValueError, match=message):
        jb.Gaussian.load(tmp_path / "bad.npz")


def test_a_full_disk_leaves_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (path := tmp_path / "posterior.npz").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space left on device: '.*/posterior\.npz'"):
        example().save(path)
    assert (os.listdir(tmp_path), path.read_bytes()) == (["posterior.npz"], b"old")
