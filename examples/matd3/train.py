"""MATD3 for three robots with a camera, trained in phases. Kill it at any time; the same command carries on.

    python examples/matd3/train.py runs/matd3

Each phase ends with a checkpoint that holds the model, and the next one starts with an empty store. Batches come
from the live store and the earlier phases' checkpoints, as from one buffer that holds them all.
"""

import argparse
import contextlib
import functools
import hashlib
import io
import json
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from agent import Matd3
from disk_replay import DiskReplay
from ram_replay import RamReplay
from world import EPISODE_STEPS, World, random_policy

EXPLORATION_NOISE = 0.5


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("store", type=Path, help="the store's directory")
    parser.add_argument("--buffer", choices=["replaydb", "ram"], default="replaydb", help="ram saves nothing")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--phases", type=int, default=3)
    parser.add_argument("--episodes", type=int, default=300, help="in each phase")
    parser.add_argument("--random-episodes", type=int, default=40, help="played before learning starts")
    parser.add_argument("--updates", type=int, default=10, help="after each episode")
    parser.add_argument("--batch", type=int, default=96)
    parser.add_argument("--checkpoint-every", type=int, default=25, metavar="EPISODES")
    parser.add_argument("--test-episodes", type=int, default=100)
    parser.add_argument("--json", type=Path, metavar="FILE", help="where to write the results")
    return parser.parse_args()


class Run:
    def __init__(self, options: argparse.Namespace, replay: DiskReplay | RamReplay) -> None:
        torch.manual_seed(options.seed)
        self.options = options
        self.replay = replay
        self.agent = Matd3()
        self.world = World()
        self.returns: list[float] = []  # one for each episode so far
        self.memory: list[tuple[int, float]] = []  # steps, resident MiB

    def train(self) -> None:
        if (state := self.replay.resume()) is None:
            self.save()
        else:
            self.load(state)
            print(f"resumed after episode {len(self.returns)}", flush=True)
        per_phase = self.options.episodes
        for phase in range(len(self.returns) // per_phase, self.options.phases):
            self.replay.enter_phase(phase, fresh=len(self.returns) == phase * per_phase)
            while len(self.returns) < (phase + 1) * per_phase:
                self.play_and_learn()
                if len(self.returns) % per_phase == 0:
                    self.save(finished_phase=phase)
                elif len(self.returns) % self.options.checkpoint_every == 0:
                    self.save()

    def play_and_learn(self) -> None:
        # Each episode has its own seed, so a checkpoint between episodes needs nothing from the env.
        rng = np.random.default_rng([self.options.seed, len(self.returns)])
        learning = len(self.returns) >= self.options.random_episodes
        policy = functools.partial(self.agent.act, noise=EXPLORATION_NOISE) if learning else random_policy(rng)
        total = 0.0
        for step in self.world.play(policy, seed=int(rng.integers(2**32, 2**63))):
            self.replay.add(step)
            total += float(step["reward"].mean())
        self.returns.append(total)
        for _ in range(self.options.updates if learning else 0):
            self.agent.learn(self.replay.sample(self.options.batch))

    def save(self, finished_phase: int | None = None) -> None:
        self.memory.append((len(self.returns) * EPISODE_STEPS, resident_mib()))
        state = {"agent": self.agent.state_dict(), "returns": self.returns, "memory": self.memory}
        torch.save({**state, "episodes": self.options.episodes}, file := io.BytesIO())
        self.replay.checkpoint(file.getvalue(), finished_phase)
        if recent := self.returns[-self.options.checkpoint_every :]:
            print(f"episode {len(self.returns)}: return {np.mean(recent):.1f}, {resident_mib():.0f} MiB", flush=True)

    def load(self, saved: bytes) -> None:
        state = torch.load(io.BytesIO(saved), weights_only=True)
        if state["episodes"] != self.options.episodes:
            raise SystemExit(f"{self.options.store} holds a run with --episodes {state['episodes']}")
        self.agent.load_state_dict(state["agent"])
        self.returns, self.memory = state["returns"], state["memory"]

    def results(self) -> dict[str, Any]:
        weights = b"".join(tensor.numpy().tobytes() for tensor in self.agent.online.state_dict().values())
        episodes = self.options.test_episodes
        return {
            "weights_sha256": hashlib.sha256(weights).hexdigest(),
            "test_returns": self.world.evaluate(self.agent.act, episodes),
            "random_returns": self.world.evaluate(random_policy(np.random.default_rng(0)), episodes),
            "training_returns": self.returns,
            "resident_mib": self.memory,
            "phase_steps": self.options.episodes * EPISODE_STEPS,
        }


def resident_mib() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    options = parse_arguments()
    torch.set_num_threads(1)  # the networks are small, and sums then always come in one order
    phase_steps = options.episodes * EPISODE_STEPS
    replay = (
        DiskReplay(options.store, phase_steps, options.seed)
        if options.buffer == "replaydb"
        else RamReplay(options.phases, phase_steps, options.seed)
    )
    with contextlib.closing(replay):
        run = Run(options, replay)
        run.train()
    results = run.results()
    print(f"test return {np.mean(results['test_returns']):.1f}, random policy {np.mean(results['random_returns']):.1f}")
    print(f"weights {results['weights_sha256'][:16]}")
    if options.json:
        options.json.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
