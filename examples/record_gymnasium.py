"""Records four CartPole envs into runs/cartpole, then reads their episodes and 3-step returns."""

import gymnasium

import replaydb.gymnasium

envs = replaydb.gymnasium.VectorRecorder(gymnasium.make_vec("CartPole-v1", 4), "runs/cartpole", capacity=100_000)
envs.reset(seed=0)
for _ in range(200):
    envs.step(envs.action_space.sample())

returns = [episode.total_reward for episode in envs.store.episodes() if episode.complete]
print(f"{len(envs.store)} steps, {len(returns)} episodes, best return {max(returns):.0f}")
print("3-step returns:", envs.store.sample(4, n_step=3)["reward"])
envs.close()
