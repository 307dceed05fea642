"""What every stored format shares: array dtypes, snapshots and temporary files."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb

pytestmark = pytest.mark.unoptimised
SAMPLES = Path(__file__).parent / "samples"
KILL_DURING_SAVE = """
import os, signal, sys
import jaxbounds as jb
if sys.argv[2] == "named":
    del os.O_TMPFILE
os.fsync = lambda descriptor: os.kill(os.getpid(), signal.SIGKILL)
jb.Gaussian.around(2.0, std=1).save(sys.argv[1])
"""


def create_gaussian(mean=1.0):
    return jb.Gaussian.around(np.float32(mean), std=1)


def create_mixed_gaussian():
    frozen = {
        name: jnp.asarray(np.array([[0.5, -3]], jnp.dtype(name)))
        for name in ("bfloat16", "float16", "float8_e4m3fn", "float8_e5m2", "int4")
    }
    frozen["strings"] = np.array([["a", "β\0"]], np.dtypes.StringDType())
    frozen["empty"] = np.empty((0, 2), np.dtypes.StringDType())
    return jb.Gaussian.around((np.float32([1, 2]), frozen), std=(1, None))


def test_load_keeps_narrow_and_string_dtypes(tmp_path):
    saved = create_mixed_gaussian()
    saved.save(tmp_path / "mixed.npz")
    for path in tmp_path / "mixed.npz", SAMPLES / "gaussian-v2.npz":
        loaded = jb.Gaussian.load(path)
        for x, y in zip(jax.tree.leaves(loaded), jax.tree.leaves(saved), strict=True):
            assert (type(x), x.dtype, x.shape) == (type(y), y.dtype, y.shape)
            assert x.tolist() == y.tolist()


@pytest.mark.parametrize("dtype", [object, np.dtypes.StringDType(na_object=None)], ids=str)
def test_save_rejects_dtype_that_needs_pickle(dtype, tmp_path):
    gaussian = jb.Gaussian.around([1.0, np.array(["a", None], dtype)], std=1)
    with pytest.raises(ValueError, match=r"an array of dtype .* cannot be saved"):
        gaussian.save(tmp_path / "objects.npz")
    assert not list(tmp_path.iterdir())


def test_agent_load_reads_one_snapshot(tmp_path, monkeypatch):
    path, policy, load = tmp_path / "agent.npz", jb.online.UCB1(), np.load
    jb.online.Agent(jax.random.key(0), policy, num_arms=2).save(path)
    other = jb.online.Agent(jax.random.key(0), policy, num_arms=3)
    monkeypatch.setattr(np, "load", lambda *a, **k: (other.save(path), load(*a, **k))[1])
    loaded = jb.online.Agent.load(path, policy)
    assert loaded.num_arms == len(loaded.state.counts) == 2
    assert jb.online.Agent.load(path, policy).num_arms == 3


@pytest.mark.skipif(not hasattr(os, "O_TMPFILE"), reason="needs Linux")
@pytest.mark.parametrize(("kind", "expected_count"), [("unnamed", 1), ("named", 2)])
@pytest.mark.exhaustive
def test_save_leaves_no_temporary_file_after_kill(kind, expected_count, tmp_path):
    path = tmp_path / "posterior.npz"
    create_gaussian().save(path)
    process = subprocess.run([sys.executable, "-c", KILL_DURING_SAVE, path, kind])
    assert process.returncode == -signal.SIGKILL
    assert jb.Gaussian.load(path).mean == 1
    assert len(list(tmp_path.iterdir())) == expected_count
    create_gaussian().save(path)
    assert list(tmp_path.iterdir()) == [path]


def test_save_keeps_files_of_user_and_concurrent_writer(tmp_path, monkeypatch):
    path, backup, fsync = tmp_path / "p.npz", tmp_path / ".p.npz.20270109", os.fsync
    backup.touch()

    def save_concurrently(descriptor):
        monkeypatch.setattr(os, "fsync", fsync)
        create_gaussian(2).save(path)

    monkeypatch.delattr(os, "O_TMPFILE", raising=False)
    monkeypatch.setattr(os, "fsync", save_concurrently)
    create_gaussian(3).save(path)
    assert jb.Gaussian.load(path).mean == 3
    assert set(tmp_path.iterdir()) == {path, backup}


def test_save_keeps_permissions(tmp_path):
    (path := tmp_path / "private.npz").touch(0o600)
    create_gaussian().save(path)
    assert path.stat().st_mode & 0o777 == 0o600
