"""Records a parallel game into runs/spread, and a turn-based one into runs/tictactoe."""

from mpe2.simple_spread import simple_spread
from pettingzoo.classic import tictactoe_v3

import replaydb.pettingzoo

team = replaydb.pettingzoo.ParallelRecorder(simple_spread.parallel_env(), "runs/spread", capacity=100_000)
team.reset(seed=0)
while team.agents:
    team.step({agent: team.action_space(agent).sample() for agent in team.agents})
batch = team.store.sample(8, n_step=3)
print(f"{len(team.store)} joint steps; agent_0 has observations of shape {batch['obs']['agent_0'].shape}")
team.close()

game = replaydb.pettingzoo.TurnRecorder(tictactoe_v3.env(), "runs/tictactoe", capacity=100_000)
game.reset(seed=0)
for agent in game.agent_iter():
    obs, _, terminated, truncated, _ = game.last()
    game.step(None if terminated or truncated else game.action_space(agent).sample(obs["action_mask"]))
for episode in game.store.episodes():
    print(f"{game.possible_agents[episode.stream]}: {len(episode)} moves, return {episode.total_reward:.0f}")
game.close()
