"""Environments with infos and pictures that can be worked out on paper."""

import os

import numpy as np

from tests.toys import Counting


class Informative(Counting):
    """In its info, ``won`` comes on the last step only, and ``position`` is changed in place."""

    def reset(self, **arguments):
        self.position = np.zeros(2)
        return super().reset(**arguments)

    def step(self, action):
        observation, reward, terminated, truncated, _ = super().step(action)
        self.position += 1
        info = {"position": self.position, "note": "=1+1", "reward": -7, "nested": {"a": np.int64(1)}, "unasked": 1}
        return observation, reward, terminated, truncated, info | ({"won": np.True_} if terminated else {})


class Lamp(Counting):
    """Is drawn in one grey, 40 brighter at each step, in a picture with odd sides."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}

    def __init__(self, lengths=(5,), render_mode=None, flaw=None):
        super().__init__(lengths)
        self.render_mode, self.flaw = render_mode, flaw

    def render(self):
        if self.flaw == "drawing_pays":
            self.reward = 100
        if self.flaw == "raises" and self.steps == 2:
            raise ValueError("no such sprite")
        if self.flaw == "crashes" and self.steps == 2:
            os._exit(9)
        height = 31 + self.steps * (self.flaw == "grows")
        return (
            np.full((height, 45, 3), 40 * self.steps, np.uint8) if self.render_mode and self.flaw != "blank" else None
        )
