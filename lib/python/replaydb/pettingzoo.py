"""Wrappers that record a PettingZoo game's steps: `obs`, `action`, `reward`, `next_obs`, `terminated`, `truncated`."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
from pettingzoo import AECEnv, ParallelEnv
from pettingzoo.utils.wrappers import BaseParallelWrapper, BaseWrapper

from replaydb._arguments import Path
from replaydb._field import Field
from replaydb._names import nested_name
from replaydb._recording import Recording, unexplained_step
from replaydb._spaces import Space, convert, space_fields
from replaydb._store import Store
from replaydb.errors import SchemaError

__all__ = ["ParallelRecorder", "TurnRecorder"]

_OUTCOMES = {"reward": Field((), "float32"), "terminated": Field((), "bool"), "truncated": Field((), "bool")}


class ParallelRecorder(BaseParallelWrapper[Any, Any, Any]):  # type: ignore[misc]
    """Adds each step of a parallel game to `stream`. Every field is a dict by agent.

    By default the stream is one that no other recorder of this handle has.
    `store` is an open store, or a path that is opened with `options` and closed with the env. With a path, every
    agent's fields are declared optional, so agents may come and go.
    """

    def __init__(
        self, env: ParallelEnv[Any, Any, Any], store: Store | Path, *, stream: int | None = None, **options: Any
    ) -> None:
        if not isinstance(env, ParallelEnv):
            raise TypeError(f"env must be a pettingzoo.ParallelEnv, got {env!r}; turn-based games take a TurnRecorder")
        super().__init__(env)
        self._recording = Recording(store, _fields_by_agent(env, _OUTCOMES), options, stream)
        self._listed = set(env.possible_agents)
        self._obs: dict[str, Any] | None = None  # None until a reset, and after an observation was refused
        self._ended = False

    @property
    def store(self) -> Store:
        return self._recording.store

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        obs, info = self.env.reset(seed=seed, options=options)
        self._obs, self._ended = None, False
        self._recording.begin()
        self._obs = self._observations(obs)
        return obs, info

    def step(self, actions: dict[Any, Any]) -> tuple[Any, Any, Any, Any, Any]:
        if self._obs is None:
            raise RuntimeError("call reset() on the recorder before step()")
        self._recording.require_streams()
        acting = list(self.env.agents)
        taken = {
            str(agent): convert(nested_name("action", str(agent)), self.action_space(agent), actions[agent])
            for agent in acting
            if actions.get(agent) is not None
        }
        obs, reward, terminated, truncated, info = self.env.step(actions)
        previous, self._obs = self._obs, None
        self._obs = self._observations(obs)
        # Some games go on reporting agents that have left. For such an agent, only a reward is recorded.
        involved = dict.fromkeys([*acting, *self.env.agents])
        paid = [
            agent for agent in self.possible_agents if agent in reward and (agent in involved or np.any(reward[agent]))
        ]
        ends = [terminated.get(agent) or truncated.get(agent) for agent in involved]
        after_end, self._ended = self._ended, all(ends)
        if not acting:
            if any(np.any(reward[agent]) for agent in paid):
                raise RuntimeError("cannot record a reward for a step in which no agent acted; call reset() first")
        elif after_end and not (any(ends) or any(np.any(reward[agent]) for agent in paid)):
            raise unexplained_step()
        else:
            step = {
                "obs": {str(agent): previous[str(agent)] for agent in acting if str(agent) in previous},
                "action": taken,
                "reward": {str(agent): self._reward(agent, reward[agent]) for agent in paid},
                "next_obs": {str(agent): self._obs[str(agent)] for agent in involved if agent in obs},
                "terminated": {str(agent): bool(terminated.get(agent)) for agent in involved},
                "truncated": {str(agent): bool(truncated.get(agent)) for agent in involved},
            }
            self._recording.add(step)
        return obs, reward, terminated, truncated, info

    def close(self) -> None:
        try:
            self.env.close()
        finally:
            self._recording.close()

    def _reward(self, agent: Any, value: Any) -> Any:
        return self._recording.reward(value, nested_name("reward", str(agent)))

    def _observations(self, obs: Mapping[Any, Any]) -> dict[str, Any]:
        for agent in self.env.agents:
            _require_listed(agent, self._listed)
        return {
            str(agent): convert(nested_name("obs", str(agent)), self.observation_space(agent), obs[agent])
            for agent in self.possible_agents
            if agent in obs
        }


class TurnRecorder(BaseWrapper[Any, Any, Any]):  # type: ignore[misc]
    """Adds the moves of `possible_agents[i]` in a turn-based (AEC) game to stream `first_stream + i`, with `agent=i`.

    A step runs from one of an agent's turns to its next, and has the reward that it gathered in between. If the
    agents' spaces differ, `obs`, `action` and `next_obs` are dicts by agent with one entry present.
    By default the streams are ones that no other recorder of this handle has.
    `store` is an open store, or a path that is opened with `options` and closed with the env.
    """

    def __init__(
        self, env: AECEnv[Any, Any, Any], store: Store | Path, *, first_stream: int | None = None, **options: Any
    ) -> None:
        if not isinstance(env, AECEnv):
            raise TypeError(f"env must be a pettingzoo.AECEnv, got {env!r}; parallel games take a ParallelRecorder")
        super().__init__(env)
        self._numbers = {agent: number for number, agent in enumerate(_possible_agents(env))}
        first, *others = (
            dict([*space_fields("obs", env.observation_space(agent)), *space_fields("action", env.action_space(agent))])
            for agent in self._numbers
        )
        self._alike = all(fields == first for fields in others)
        needed = first if self._alike else _fields_by_agent(env, {})
        self._recording = Recording(store, needed, options, first_stream, len(self._numbers))
        self._moves: dict[Any, tuple[Any, Any]] = {}  # by agent: an observation and action that await their outcome
        self._turn: tuple[Any, Any] | None = None  # the selected agent's observation, as given and as recorded

    @property
    def store(self) -> Store:
        return self._recording.store

    def reset(self, seed: int | None = None, options: dict[str, Any] | None = None) -> None:
        self._leave_game()
        self.env.reset(seed=seed, options=options)
        self._recording.begin()
        self._begin_turn()

    def observe(self, agent: Any) -> Any:
        """The selected agent is shown what is recorded, even where observing twice would differ."""
        if self._turn is not None and agent == self.env.agent_selection:
            return copy.deepcopy(self._turn[0])
        return self.env.observe(agent)

    def step(self, action: Any) -> None:
        if self._turn is None:
            raise RuntimeError("no game is in progress; call reset() on the recorder before step()")
        self._recording.require_streams()
        agent = self.env.agent_selection
        if self._has_ended(agent):
            self.env.step(action)
        else:
            taken = self._convert("action", agent, self.action_space(agent), action)
            self.env.step(action)
            self._moves[agent] = (self._turn[1], taken)
        self._begin_turn()

    def close(self) -> None:
        try:
            self._leave_game()
            self.env.close()
        finally:
            self._recording.close()

    def _begin_turn(self) -> None:
        self._turn = None
        if self.env.agents:
            agent = self.env.agent_selection
            _require_listed(agent, self._numbers)
            obs = copy.deepcopy(self.env.observe(agent))  # Observing another agent may reuse the arrays.
            self._turn = (obs, self._convert("obs", agent, self.observation_space(agent), obs))
            if agent in self._moves:
                self._add(agent, self._turn[1])

    def _leave_game(self) -> None:
        """Adds the last moves of the agents that have ended.

        Many loops stop at the first agent that ends, so the other agents never get their last turn.
        """
        for agent in list(self._moves):
            if agent in self.env.agents and self._has_ended(agent):
                self._add(agent, self._convert("obs", agent, self.observation_space(agent), self.env.observe(agent)))
        self._moves.clear()
        self._turn = None

    def _add(self, agent: Any, next_obs: Any) -> None:
        obs, action = self._moves.pop(agent)
        step = {
            "obs": obs,
            "action": action,
            "reward": self._recording.reward(self.env._cumulative_rewards[agent]),
            "next_obs": next_obs,
            "terminated": bool(self.env.terminations[agent]),
            "truncated": bool(self.env.truncations[agent]),
            "agent": self._numbers[agent],
        }
        self._recording.add(step, self._numbers[agent])

    def _has_ended(self, agent: Any) -> bool:
        return bool(self.env.terminations[agent] or self.env.truncations[agent])

    def _convert(self, name: str, agent: Any, space: Space, value: Any) -> Any:
        if self._alike:
            return convert(name, space, value)
        return {str(agent): convert(nested_name(name, str(agent)), space, value)}


def _possible_agents(env: Any) -> list[Any]:
    if not (agents := getattr(env, "possible_agents", None)):
        raise TypeError(f"cannot record {env}: it must list its possible_agents, because a store's fields are fixed")
    return list(agents)


def _require_listed(agent: Any, possible_agents: Container[Any]) -> None:
    if agent not in possible_agents:
        raise SchemaError(f"cannot record the agent {agent!r}: list it in the game's possible_agents from the start")


def _fields_by_agent(env: Any, others: Mapping[str, Field]) -> dict[str, Field]:
    fields: dict[str, Field] = {}
    for agent in _possible_agents(env):
        fields.update(space_fields(nested_name("obs", str(agent)), env.observation_space(agent)))
        fields.update(space_fields(nested_name("action", str(agent)), env.action_space(agent)))
        fields.update((nested_name(name, str(agent)), field) for name, field in others.items())
    return {name: dataclasses.replace(field, optional=True) for name, field in fields.items()}
