"""``env.backend=ale``: ale-py's own vector environment, which emulates and preprocesses in C++."""

from dataclasses import asdict
from typing import Any, Self

import numpy as np

from evalkit._util.errors import InputError
from evalkit.envs.backend import Backend
from evalkit.envs.backends.batches.games import Games, Protocol, game_of, protocol_of
from evalkit.envs.backends.batches.pools import PoolMaker, Pools, backend_over, require_named
from evalkit.settings.env import EnvSettings

_SLOTS = 8  # making one costs as much as a hundred steps


class _Emulator:
    """A vector environment of one row, since one of several cannot leave a row out of a step."""

    def __init__(self, protocol: Protocol) -> None:
        from ale_py.vector_env import AtariVectorEnv

        self.env = AtariVectorEnv(
            protocol.game,
            1,
            num_threads=1,
            max_num_frames_per_episode=protocol.max_num_frames_per_episode,
            repeat_action_probability=protocol.repeat_action_probability,
            full_action_space=protocol.full_action_space,
            img_height=protocol.screen_size,
            img_width=protocol.screen_size,
            stack_num=1,
            frameskip=protocol.frame_skip,
            maxpool=protocol.frame_skip > 1,
            noop_max=protocol.noop_max,
            episodic_life=False,
            reward_clipping=False,
            use_fire_reset=False,
        )
        self.recv = self.env.recv

    def seeded(self, seeds: list[int]) -> Self:
        self._seeds = np.array(seeds)
        return self

    def reset(self) -> Any:
        return self.env.reset(seed=self._seeds)

    def send(self, action: np.ndarray, env_id: np.ndarray) -> None:
        self.env.send(action)


def open_backend(settings: EnvSettings, source: Any) -> Backend:
    require_named(settings, source)
    if (spec := game_of(str(settings.id))) is None:
        raise InputError(
            f"env.backend=ale plays Atari games, and {settings.id} is none", "Give an id such as ALE/Pong-v5."
        )
    protocol = protocol_of(settings, spec.kwargs)
    sample = _Emulator(protocol).env
    has_fire = any(action.name == "FIRE" for action in sample.ale.get_action_set())
    spaces = sample.single_observation_space, sample.single_action_space
    maker = PoolMaker(lambda seeds, old: (old or _Emulator(protocol)).seeded(seeds), *spaces, most_rows=1)
    del sample
    return backend_over(
        "ale", settings, lambda size: Games(Pools(maker, size), protocol, has_fire), asdict(protocol), _SLOTS
    )
