"""One process's share of a plan, and the messages in which it reports back."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from gymnasium import spaces

from evalkit.results.episodes import Episodes
from evalkit.rollout.isolation import isolated
from evalkit.rollout.loop import run_loop
from evalkit.rollout.observers import Observer, Transition
from evalkit.rollout.plan import Plan
from evalkit.rollout.recipe import Recipe
from evalkit.rollout.schedules import EpisodeList
from evalkit.rollout.setup import Setup
from evalkit.rollout.slots import Slots
from evalkit.versions import user_modules


class Observed(NamedTuple):
    """Something that a tap's observer sent."""

    tap: int
    payload: Any


class Report(NamedTuple):
    """A share's last message."""

    policy_s: float
    env_s: float
    warnings: list[str]
    modules: dict[str, str]
    unit_outputs: bool  # every output lay within +-1 although the bounds are others


Message = Episodes | Observed | Report


@dataclass(frozen=True)
class Share:
    """What one process does with the episodes that it claims.

    Attributes:
        slots: How many it plays side by side.
        observers: The ``make`` of each tap.
        probe_seed: If set, it checks afterwards that the environment honours this seed.
    """

    recipe: Recipe
    slots: int
    observers: Sequence[Callable[..., Any]] = ()
    probe_seed: int | None = None

    def play(
        self,
        claim: Callable[[int], Plan],
        send: Callable[[Message], None],
        on_call: Callable[[int | None], None] = lambda seed: None,
    ) -> None:
        """Play until ``claim`` runs dry. Episodes that finished are sent even if a later one fails.

        ``on_call`` is as ``BatchedEnv.on_call``.
        """
        setup = self.recipe.setup
        taps = [make(setup, partial(_send_observed, send, tap)) for tap, make in enumerate(self.observers)]
        array_device = array_device_for(setup, bool(taps))
        ranges = [_OutputRange()] if _may_lack_scaling(setup) else []
        observers: list[Observer] = [*taps, *ranges]
        schedule = EpisodeList(claim, send)
        with isolated(setup.device.type):
            env = setup.backend.batch(self.slots, array_device) if array_device else setup.backend.batch(self.slots)
            env.on_call = on_call
            slots = Slots(env, setup.policy, setup.backend.info["max_steps"])
            try:
                run_loop(slots, schedule, observers)
            finally:
                env.close()
                for tap in taps:
                    tap.close()
                schedule.flush()
            if self.probe_seed is not None and setup.backend.probe:
                on_call(self.probe_seed)
                env.warnings.update(setup.backend.probe(self.probe_seed))
                on_call(None)
        unit_outputs = any(seen.within_unit for seen in ranges)
        send(
            Report(slots.policy_s, slots.env_s, sorted(env.warnings), user_modules(self.recipe.settings), unit_outputs)
        )


def array_device_for(setup: Setup, observed: bool) -> torch.device | None:
    """Where the environment's arrays live: beside the policy if that is on CUDA and nothing needs them on the host."""
    can = setup.backend.traits.runs_on_device and setup.policy.runs_on_device and setup.device.type == "cuda"
    return setup.device if can and not observed and not _may_lack_scaling(setup) else None


class _OutputRange:
    def __init__(self) -> None:
        self.within_unit = True

    def observe(self, transition: Transition) -> None:
        self.within_unit = self.within_unit and bool(transition.output[:, : transition.action[0].size].abs().max() <= 1)


def _may_lack_scaling(setup: Setup) -> bool:
    space = setup.backend.action_space
    if not setup.policy.scaling_unknown or not isinstance(space, spaces.Box) or not space.is_bounded():
        return False
    return bool((space.low != -1).any() or (space.high != 1).any())


def _send_observed(send: Callable[[Message], None], tap: int, payload: Any) -> None:
    send(Observed(tap, payload))
