"""Atari on an emulator that preprocesses its own frames, under the protocol that evalkit's wrappers describe."""

import inspect
from dataclasses import dataclass
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from evalkit._util.errors import InputError
from evalkit._util.imports import import_extra
from evalkit.core.spaces import Tree
from evalkit.envs.backends.batches.infos import Infos
from evalkit.envs.backends.batches.simulator import Simulator, Stepped
from evalkit.envs.wrappers import Atari, FrameStack
from evalkit.envs.wrappers.atari import NOOP, START_ACTIONS
from evalkit.envs.wrapping import wrapper_named
from evalkit.settings.env import EnvSettings

_GAMES_OWN = ("game", "repeat_action_probability", "full_action_space", "max_num_frames_per_episode", "frameskip")


@dataclass(frozen=True)
class Protocol:
    """How a game is played. The fields are those of Gymnasium's ids, of ``Atari`` and of ``FrameStack``."""

    game: str
    repeat_action_probability: float
    full_action_space: bool
    max_num_frames_per_episode: int
    noop_max: int
    frame_skip: int
    screen_size: int
    restart_on_life_loss: bool
    press_fire: bool
    frames: int
    channels_order: str | None


def game_of(env_id: str) -> gymnasium.envs.registration.EnvSpec | None:
    """What Gymnasium knows of an Atari id."""
    gymnasium.register_envs(import_extra("ale_py", "atari", env_id))
    spec = gymnasium.registry.get(env_id.removeprefix("ale_py:"))
    return spec if spec and str(spec.entry_point).startswith("ale_py.") else None


def protocol_of(settings: EnvSettings, registered: dict[str, Any]) -> Protocol:
    """With no wrappers it is the usual one: 4 grey frames of 84x84, channels first, and no help after a lost life."""
    backend, kwargs = f"env.backend={settings.backend}", registered | settings.kwargs
    wrappers = list(map(wrapper_named, settings.wrappers or []))
    if [each.func for each in wrappers] not in ([], [Atari], [Atari, FrameStack]):
        raise InputError(
            f"{backend} preprocesses a game itself, and of env.wrappers knows only evalkit's Atari and FrameStack",
            "Use the preset env=atari or env=atari_sticky with env.id, or another backend.",
        )
    for name in settings.kwargs.keys() - set(_GAMES_OWN):
        raise InputError(
            f"{backend} cannot honour env.kwargs.{name}",
            f"It takes {', '.join(_GAMES_OWN[1:])}. The rest are arguments of the wrappers Atari and FrameStack.",
        )
    skip, own = kwargs.pop("frameskip"), _defaults(Atari) | _defaults(FrameStack)
    if not isinstance(skip, int) or (wrappers and skip != 1):
        raise InputError(
            f"{backend} skips a fixed number of frames once, and {settings.id} has frameskip={skip}"
            + " beneath the wrapper Atari" * bool(wrappers),
            retry_with=["env.kwargs.frameskip=1"],
        )
    if not wrappers:
        own |= {"channels_order": "first", "restart_on_life_loss": False, "press_fire": False}
        own |= {"frame_skip": skip if skip > 1 else 4, "noop_max": 0 if kwargs["repeat_action_probability"] else 30}
    elif len(wrappers) == 1:
        own["frames"] = 1
    for wrapper in wrappers:
        for name in wrapper.keywords.keys() - _defaults(wrapper.func).keys():
            raise InputError(f"the wrapper {wrapper.func.__name__} takes no argument {name}")
        own |= wrapper.keywords
    stickiness = own.pop("action_repeat_probability")
    kwargs["repeat_action_probability"] = 1 - (1 - kwargs["repeat_action_probability"]) * (1 - stickiness)
    return Protocol(**{name: kwargs[name] for name in _GAMES_OWN[:-1]}, **own)


def _defaults(wrapper: Any) -> dict[str, Any]:
    return {name: each.default for name, each in inspect.signature(wrapper).parameters.items() if name != "env"}


class Games(Simulator):
    """Presses FIRE and stacks frames as the wrappers do. ``inner`` gives single frames, and leaves rows out."""

    leaves_rows_out = True

    def __init__(self, inner: Simulator, protocol: Protocol, has_fire: bool) -> None:
        size, self._is_first = protocol.screen_size, protocol.channels_order == "first"
        shape = (protocol.frames, size, size) if self._is_first else (size, size, protocol.frames)
        super().__init__(inner.size, spaces.Box(0, 255, shape, np.uint8), inner.action_space)
        self._inner, self._restarts = inner, protocol.restart_on_life_loss
        self._opening = START_ACTIONS if protocol.press_fire and has_fire else ()
        self._stacks = np.zeros((inner.size, protocol.frames, size, size), np.uint8)
        self._lives, self._owed = np.zeros(inner.size, int), np.zeros(inner.size)
        self.time_limit = -(-protocol.max_num_frames_per_episode // protocol.frame_skip)
        self.on_close.callback(inner.close)

    def start(self, rows: np.ndarray, seeds: np.ndarray) -> tuple[Tree, Infos]:
        frames, infos = self._inner.start(rows, seeds)
        self._note_lives(rows, infos)
        begun = Stepped(frames, np.zeros(len(rows)), np.zeros(len(rows), bool), np.zeros(len(rows), bool), infos)
        self._play(rows, np.arange(len(rows)), self._opening, begun)
        self._owed[rows] = begun.reward
        return self._stacked(rows, frames), infos

    def step(self, rows: np.ndarray, action: Tree) -> Stepped:
        step, before = self._inner.step(rows, action), self._lives[rows]
        step.reward[:], self._owed[rows] = step.reward + self._owed[rows], 0
        if self._restarts:
            self._note_lives(rows, step.infos)
            lives = self._lives[rows]
            if len(lost := np.flatnonzero((lives > 0) & (lives < before) & ~(step.terminated | step.truncated))):
                self._play(rows, lost, (NOOP, *self._opening), step)
        return step._replace(observation=self._stacked(rows, step.observation))

    def _play(self, rows: np.ndarray, at: np.ndarray, actions: tuple[int, ...], step: Stepped) -> None:
        """Open a life in the rows at these positions, and add what comes of it to ``step``."""
        self._stacks[rows[at]] = 0
        for action in actions:
            if len(at := at[~(step.terminated | step.truncated)[at]]):
                more = self._inner.step(rows[at], np.full(len(at), action))
                step.observation[at], step.terminated[at], step.truncated[at] = more.observation, *more[2:4]
                step.reward[at] += more.reward
                self._note_lives(rows[at], more.infos)

    def _note_lives(self, rows: np.ndarray, infos: Infos) -> None:
        for at, lives in infos.column(["lives"]):
            self._lives[rows[at]] = lives

    def _stacked(self, rows: np.ndarray, frames: np.ndarray) -> np.ndarray:
        self._stacks[rows] = stacks = np.concatenate([self._stacks[rows, 1:], frames], axis=1)
        # Joining whole frames is several times as fast as copying a transposed array.
        return stacks if self._is_first else np.stack(list(stacks.swapaxes(0, 1)), axis=-1)
