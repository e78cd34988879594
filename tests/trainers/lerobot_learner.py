"""LeRobot's learner, with a queue of transitions in place of the actor and the server that it talks to.

Its arguments are a folder, "replaydb" or "stock", and the first and the end of the transitions to send.
"""

import pathlib
import queue
import sys
import threading

from lerobot.configs.default import DatasetConfig
from lerobot.configs.types import FeatureType, PolicyFeature
from lerobot.envs.configs import HILSerlRobotEnvConfig
from lerobot.policies.gaussian_actor.configuration_gaussian_actor import GaussianActorConfig
from lerobot.rl import SACAlgorithmConfig, learner
from lerobot.rl.train_rl import TrainRLServerPipelineConfig
from lerobot.transport.utils import transitions_to_bytes

import replaydb.lerobot
from support.lerobot import STATE_KEYS, state, transition

folder, kind, first, end = pathlib.Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:])
if kind == "replaydb":
    replaydb.lerobot.use_in(learner, memory="32MiB")

inputs = {
    STATE_KEYS[0]: PolicyFeature(FeatureType.VISUAL, (3, 64, 64)),
    STATE_KEYS[1]: PolicyFeature(FeatureType.STATE, (2,)),
}
outputs = {"action": PolicyFeature(FeatureType.ACTION, (3,))}
policy = GaussianActorConfig(
    input_features=inputs,
    output_features=outputs,
    push_to_hub=False,
    online_step_before_learning=10,
    online_buffer_capacity=500,
    offline_buffer_capacity=500,
)
features = inputs | outputs
cfg = TrainRLServerPipelineConfig(
    dataset=DatasetConfig("tests/demonstrations", root=str(folder / "demonstrations")),
    env=HILSerlRobotEnvConfig(task="push", features=features, features_map={key: key for key in features}),
    policy=policy,
    algorithm=SACAlgorithmConfig.from_policy_config(policy),
    output_dir=folder / "run",
    resume=first > 0,
    batch_size=8,
    save_freq=4,
    log_freq=1,
)
cfg = learner.handle_resume_logic(cfg)


class Progress:
    def log_dict(self, d, **_):
        if "loss_critic" in d:
            sizes = d["replay_buffer_size"], d["offline_replay_buffer_size"]
            print(f"update {d['Optimization step']} with {sizes} has the loss {d['loss_critic']}")


sent = queue.Queue()
steps = [transition(t, state=state(t, 64), next_state=state(t + 1, 64)) for t in range(first, end)]
sent.put(transitions_to_bytes(steps))
learner.add_actor_information_and_train(cfg, Progress(), threading.Event(), sent, queue.Queue(), queue.Queue())
