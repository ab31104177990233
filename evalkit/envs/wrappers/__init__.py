"""The built-in wrappers: the only ones that a checkpoint's own files may ask for. A seeded reset clears each."""

from evalkit.envs.wrappers.atari import Atari
from evalkit.envs.wrappers.frame_stack import FrameStack
from evalkit.envs.wrappers.time_feature import TimeFeature

__all__ = ["Atari", "FrameStack", "TimeFeature"]
