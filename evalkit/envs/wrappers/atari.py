"""The usual Atari preprocessing (Mnih et al. 2015), frame for frame as Stable-Baselines3's AtariWrapper does it."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from evalkit._util.errors import InputError
from evalkit._util.imports import import_extra
from evalkit.envs.wrappers.frame_stack import NEW_LIFE
from evalkit.settings.parsing import require

NOOP = 0
# FIRE, then the action after it: between them they start every game that waits for the player.
START_ACTIONS = (1, 2)
_MAX_SETTING = 1000


class Atari(gymnasium.Wrapper):
    """Grey [size, size, 1] frames, each the maximum of the last two of ``frame_skip``. Games are whole, rewards raw.

    Args:
        noop_max: A game opens with 1 to this many idle frames, by its seed; 0 for none.
        action_repeat_probability: Sticky actions, on top of the emulator's own ``repeat_action_probability``.
        restart_on_life_loss: After a lost life, do what training did when it took that for the end of an episode:
            idle for a step, press FIRE and empty the frame stack. An agent so trained never learnt to serve the ball.
        press_fire: Whether FIRE is pressed for the agent, when a game opens and when it restarts.
    """

    def __init__(
        self,
        env: gymnasium.Env,
        noop_max: int = 30,
        frame_skip: int = 4,
        screen_size: int = 84,
        action_repeat_probability: float = 0.0,
        restart_on_life_loss: bool = True,
        press_fire: bool = True,
    ) -> None:
        super().__init__(env)
        for name, value, least in (
            ("noop_max", noop_max, 0),
            ("frame_skip", frame_skip, 1),
            ("screen_size", screen_size, 1),
        ):
            require(
                value in range(least, _MAX_SETTING + 1), f"Atari's {name}", f"from {least} to {_MAX_SETTING}", value
            )
        require(0 <= action_repeat_probability <= 1, "action_repeat_probability", "0 to 1", action_repeat_probability)
        game: Any = env.unwrapped
        shape = env.observation_space.shape or ()
        if not hasattr(game, "ale") or shape[2:] != (3,):
            raise InputError(
                "the Atari wrapper needs an ale-py game that shows its screen in colour",
                "Give an id such as PongNoFrameskip-v4, and leave env.kwargs.obs_type alone.",
            )
        self._cv2 = import_extra("cv2", "atari", "Atari preprocessing")
        self.observation_space = spaces.Box(0, 255, (screen_size, screen_size, 1), np.uint8)
        self._noop_max = noop_max
        self._frame_skip = frame_skip
        self._size = (screen_size, screen_size)
        self._stickiness = action_repeat_probability
        self._restarts = restart_on_life_loss
        self._start_actions = START_ACTIONS if press_fire and "FIRE" in game.get_action_meanings() else ()
        self._ale = game.ale
        self._blank = np.zeros(shape, np.uint8)
        self._screens = [self._blank] * 2
        self._held_action = NOOP
        self._lives = 0

    def reset(self, **arguments: Any) -> tuple[np.ndarray, dict[str, Any]]:
        screen, info = self.env.reset(**arguments)
        self._held_action = NOOP
        for _ in range(self.np_random.integers(1, self._noop_max + 1) if self._noop_max else 0):
            screen, *_, info = self._play_frame(NOOP)
        self._screens = [self._blank, screen]
        self._lives = self._ale.lives()
        if self._start_actions:
            *_, info = self._play(self._start_actions)
        return self._observation(), info

    def step(self, action: Any) -> Any:
        reward, terminated, truncated, info = self._play((action,))
        if self._restarts and 0 < self._ale.lives() < self._lives and not (terminated or truncated):
            more, terminated, truncated, info = self._play((NOOP, *self._start_actions))
            reward, info = reward + more, {**info, NEW_LIFE: True}
        self._lives = self._ale.lives()
        return self._observation(), reward, terminated, truncated, info

    def _play(self, actions: tuple[Any, ...]) -> tuple[float, bool, bool, dict[str, Any]]:
        """Hold each action in turn for the frame skip, or until the game ends, and keep the screens to be pooled."""
        total = 0.0
        for action in actions:
            for frame in range(-self._frame_skip, 0):
                screen, reward, terminated, truncated, info = self._play_frame(action)
                total += reward
                if self._frame_skip == 1:
                    self._screens = [screen, screen]
                elif frame >= -2:
                    self._screens[frame] = screen
                if terminated or truncated:
                    return total, terminated, truncated, info
        return total, False, False, info

    def _play_frame(self, action: Any) -> Any:
        if not self._stickiness or self.np_random.random() >= self._stickiness:
            self._held_action = action
        return self.env.step(self._held_action)

    def _observation(self) -> np.ndarray:
        cv2 = self._cv2
        grey = cv2.cvtColor(np.maximum(*self._screens), cv2.COLOR_RGB2GRAY)
        return cv2.resize(grey, self._size, interpolation=cv2.INTER_AREA)[:, :, None]
