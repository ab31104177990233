"""One process's share of a plan, and the messages in which it reports back."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from gymnasium import spaces

from evalkit.core.episodes import Episodes
from evalkit.envs.rows import CONVERTED
from evalkit.execution.constant_inputs import constant_inputs
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.versions import code_of_run
from evalkit.rollout.isolation import isolated
from evalkit.rollout.loop import run_loop
from evalkit.rollout.observers import Observer, Transition
from evalkit.rollout.plan import Plan
from evalkit.rollout.schedules import EpisodeList
from evalkit.rollout.slots import Slots
from evalkit.rollout.waves import Waves


class Observed(NamedTuple):
    """Something that a worker's observer sent."""

    observer: int
    payload: Any


class WorkerStats(NamedTuple):
    """A task's last message."""

    policy_s: float
    env_s: float
    warnings: list[str]
    modules: dict[str, str]
    device: str
    unit_outputs: bool  # every output lay within +-1 although the bounds are others
    info_keys: set[str]  # as in BatchedEnv


Message = Episodes | Observed | WorkerStats


@dataclass(frozen=True)
class WorkerTask:
    """What one process does with the episodes that it claims.

    Attributes:
        slots: How many it plays side by side.
        observers: The ``make`` of each ``WorkerObserver``.
    """

    run: LoadedRun
    slots: int
    observers: Sequence[Callable[..., Any]] = ()

    def play(self, claim: Callable[[int], Plan], send: Callable[[Message], None]) -> None:
        """Play until ``claim`` runs dry. Episodes that finished are sent even if a later one fails."""
        run = self.run
        sending = [make(run, partial(_send_observed, send, at)) for at, make in enumerate(self.observers)]
        array_device = array_device_for(run, bool(sending))
        ranges = [_OutputRange()] if _may_lack_scaling(run) else []
        constants = constant_inputs(run.policy)
        observers: list[Observer] = [*sending, *ranges, *constants]
        schedule = EpisodeList(claim, send)
        if wave := run.backend.info.get("num_envs"):
            schedule = waves = Waves(claim, send, wave)
            observers = [*map(waves.only_wanted, sending), *ranges, *constants]
        with isolated(run.device.type):
            env = run.backend.batch(self.slots, array_device) if array_device else run.backend.batch(self.slots)
            env.reuses = env.reuses or run.spec.settings.env.instances == "alone"
            slots = Slots(env, run.policy, run.backend.info["max_steps"])
            try:
                run_loop(slots, schedule, observers)
            finally:
                with closing(env):
                    for observer in sending:
                        observer.close()
                    schedule.flush()
        env.warnings.update(each.warning for each in constants if each.have_varied)
        env.warnings.update(run.policy.noticed())
        if not run.policy.is_function:
            env.warnings.discard(CONVERTED)
        unit_outputs = any(seen.within_unit for seen in ranges)
        modules, device = code_of_run(run.spec.settings, run.checkpoint.format)[1], run.provenance["device"]
        send(
            WorkerStats(slots.policy_s, slots.env_s, sorted(env.warnings), modules, device, unit_outputs, env.info_keys)
        )


def array_device_for(run: LoadedRun, observed: bool) -> torch.device | None:
    """Where the environment's arrays live: beside the policy if that is on CUDA and nothing needs them on the host."""
    can = run.backend.traits.runs_on_device and run.policy.runs_on_device and run.device.type == "cuda"
    return (
        run.device if can and not observed and not _may_lack_scaling(run) and not constant_inputs(run.policy) else None
    )


class _OutputRange:
    def __init__(self) -> None:
        self.within_unit = True

    def observe(self, transition: Transition) -> None:
        self.within_unit = self.within_unit and bool(transition.output[:, : transition.action[0].size].abs().max() <= 1)


def _may_lack_scaling(run: LoadedRun) -> bool:
    space = run.backend.action_space
    if not run.policy.scaling_unknown or not isinstance(space, spaces.Box) or not space.is_bounded():
        return False
    return bool((space.low != -1).any() or (space.high != 1).any())


def _send_observed(send: Callable[[Message], None], observer: int, payload: Any) -> None:
    send(Observed(observer, payload))
