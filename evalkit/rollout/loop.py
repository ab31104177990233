"""The one rollout loop."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from evalkit._util import heartbeat
from evalkit._util.errors import RunError
from evalkit.envs.batched import SlotError
from evalkit.rollout.device_steps import device_steps
from evalkit.rollout.observers import Observer
from evalkit.rollout.plan import episode_name
from evalkit.rollout.slots import Slots


class Schedule(Protocol):
    """Says what the slots play. The loop ends when ``refill`` leaves none playing."""

    def refill(self, slots: Slots) -> None:
        """Begin episodes in free slots, with ``slots.begin``."""

    def after_step(self, slots: Slots, ended: np.ndarray) -> None:
        """Take note of the step just made. ``ended`` lists the slots whose episodes ended on it; it may be empty."""


@torch.no_grad()
def run_loop(slots: Slots, schedule: Schedule, observers: Sequence[Observer] = ()) -> None:
    """Step the playing slots until the schedule has nothing more for them.

    An environment on a torch device steps all its slots and takes no observers. One that never waits for the host
    takes several steps between two looks at them.

    Raises:
        RunError: The environment or the policy failed, or gave a NaN. The message names the episode.
    """
    try:
        is_on_device = slots.env.array_device is not None
        several_steps = device_steps(slots) if is_on_device and slots.env.never_waits else None
        assert not (is_on_device and observers)
        while True:
            schedule.refill(slots)
            rows = slots.playing.nonzero()[0]
            if not len(rows):
                return
            if several_steps:
                several_steps()
            else:
                slots.step(slice(None) if is_on_device or len(rows) == slots.count else rows, observers)
            schedule.after_step(slots, slots.take_ended())
    except SlotError as error:
        raise _failure(slots, error.slot, str(error)) from error.__cause__
    finally:
        heartbeat.enter(heartbeat.Call.NONE)


def _failure(slots: Slots, slot: int, reason: str) -> RunError:
    seed = int(slots.env_seed[slot])
    step = f", step {int(slots.length[slot])}" if slots.playing[slot] else ""
    return RunError(
        f"{episode_name(int(slots.index[slot]), seed)}{step}: {reason}",
        f"env_seeds=[{seed}] plays that episode alone.",
    )
