"""Fits a reward model in JAX on the steps in runs/jax."""

import jax
import jax.numpy as jnp
import numpy as np

import replaydb


@jax.jit
def update(weights: jax.Array, steps: dict[str, jax.Array]) -> jax.Array:
    return weights - 0.1 * jax.grad(lambda w: jnp.mean((steps["obs"] @ w - steps["reward"]) ** 2))(weights)


with replaydb.open("runs/jax", capacity=100_000, seed=0) as store:
    obs = np.random.default_rng(0).standard_normal((1000, 3), np.float32)
    store.extend(obs=obs, reward=obs @ np.array([1, -2, 3], np.float32))

    weights = jnp.zeros(3)
    for _ in range(50):
        weights = update(weights, dict(store.sample(64)))  # JAX moves NumPy arrays to the device of the weights
    print("weights:", [round(weight, 2) for weight in weights.tolist()])
