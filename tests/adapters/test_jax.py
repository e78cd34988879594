"""Passing batches to JAX, and the JAX example."""

import gc
import os
import subprocess
import sys

import numpy as np

import replaydb
from support.examples import EXAMPLES, run_example


def test_batches_pass_through_dlpack_without_a_copy_and_stay_intact(tmp_path):
    import jax

    times = np.arange(50)
    with replaydb.open(tmp_path / "s", capacity=100) as store:
        camera = np.broadcast_to(times.astype(np.uint8)[:, None, None], (50, 33, 33))
        store.extend(obs={"camera": camera, "t": times.astype(np.float32)}, done=times % 2 == 1)
        with store.batches(7) as batches:
            batch = dict(next(batches))
            arrays = jax.tree.map(lambda array: jax.numpy.from_dlpack(array, copy=False), batch)
            addresses = [array.ctypes.data for array in jax.tree.leaves(batch)]
            assert [array.unsafe_buffer_pointer() for array in jax.tree.leaves(arrays)] == addresses
            drawn = batch["obs"]["t"].copy()
            del batch
            gc.collect()
            for _ in range(20):  # these reuse the buffers that nobody holds
                next(batches)
    np.testing.assert_array_equal(arrays["obs"]["t"], drawn)
    np.testing.assert_array_equal(arrays["obs"]["camera"], camera[drawn.astype(int)])
    np.testing.assert_array_equal(arrays["done"], drawn % 2 == 1)


def test_example(tmp_path, monkeypatch, capsys):
    assert run_example("jax_regression.py", tmp_path, monkeypatch, capsys) == "weights: [1.0, -2.0, 3.0]\n"


def test_the_example_trains_on_the_device_of_its_weights(tmp_path):
    """A second CPU device stands for an accelerator: the default device, but not the one that holds NumPy's arrays."""
    program = (
        "import jax, runpy, sys\n"
        "jax.config.update('jax_default_device', jax.devices()[1])\n"
        "print(runpy.run_path(sys.argv[1])['weights'].device.id)"
    )
    run = subprocess.run(
        [sys.executable, "-c", program, EXAMPLES / "jax_regression.py"],
        cwd=tmp_path,
        env={**os.environ, "JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"},
        capture_output=True,
        text=True,
    )
    assert run.stdout == "weights: [1.0, -2.0, 3.0]\n1\n", run.stderr
