"""A DQN run that can be killed at any moment. Started again, it ends with the weights of an unbroken run.

One checkpoint holds the steps, their priorities and, as its `state`, everything else that training depends on.
"""

import argparse
import hashlib
import io
import pickle
import random

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from replaydb.sb3 import PrioritizedDQN


class Checkpoints(BaseCallback):
    """Saves between rollouts: within one, the env is a step ahead of the model and the buffer."""

    def __init__(self, interval: int) -> None:
        super().__init__()
        self.interval = interval

    def _on_rollout_start(self) -> None:
        if self.model.num_timesteps % self.interval == 0:
            self.model.replay_buffer.store.checkpoint(state=dump(self.model))
            print(f"checkpoint at {self.model.num_timesteps}", flush=True)

    def _on_step(self) -> bool:
        return True


def dump(model: PrioritizedDQN) -> bytes:
    archive = io.BytesIO()
    model.save(archive)
    generators = random.getstate(), np.random.get_state(), torch.get_rng_state()
    return pickle.dumps((archive.getvalue(), model.get_env(), generators))


def load(state: bytes, path: str) -> PrioritizedDQN:
    archive, env, (python_state, numpy_state, torch_state) = pickle.loads(state)
    # With its seed, load() would seed the generators and the env anew.
    model = PrioritizedDQN.load(
        io.BytesIO(archive), env, force_reset=False, seed=None, replay_buffer_kwargs={"path": path}
    )
    random.setstate(python_state)
    np.random.set_state(numpy_state)
    torch.set_rng_state(torch_state)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--path", default="runs/resume")
    parser.add_argument("--steps", type=int, default=20_000)
    parser.add_argument("--interval", type=int, default=2000, help="steps between checkpoints, a multiple of 4")
    parser.add_argument("--buffer-size", type=int, default=10_000)
    arguments = parser.parse_args()

    model = PrioritizedDQN(
        "MlpPolicy",
        "CartPole-v1",
        learning_rate=2e-3,
        buffer_size=arguments.buffer_size,
        n_steps=3,
        target_update_interval=128,
        replay_buffer_kwargs={"path": arguments.path},
        seed=0,
    )
    if model.replay_buffer.store.checkpoints():
        with model.replay_buffer.store as store:
            model = load(store.restore(cut=False).state, arguments.path)
        print(f"resumed at {model.num_timesteps}")

    model.learn(arguments.steps - model.num_timesteps, Checkpoints(arguments.interval), reset_num_timesteps=False)
    model.replay_buffer.close()
    print("weights", hashlib.sha256(model.policy.parameters_to_vector().tobytes()).hexdigest())


if __name__ == "__main__":
    main()
