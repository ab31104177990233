"""How many processes and slots a plan gets. This decides how fast it is played, and never what is played."""

from typing import NamedTuple

from gymnasium import spaces

from evalkit._util.processes import cpu_count
from evalkit.execution.loaded import LoadedRun
from evalkit.execution.worker_task import array_device_for
from evalkit.execution.workers import process_context
from evalkit.policies.policy import Policy

# About how many slots each process gets under num_envs=auto. More would leave the cache, or unbalance workers.
_CLASSIC_SLOTS = 4096
_OTHER_SLOTS = 32
_IMAGE_SLOTS = 16
_IMAGE_SIZE = 4096
# A GPU gets 2**18 slots, or fewer for a wider network, so that one layer's output stays near 256 MB.
_DEVICE_ACTIVATIONS, _DEVICE_WIDTH = 2**26, 256
# A rough cost of one step, and the work in seconds that it takes for a further process to pay.
_CLASSIC_STEP_S, _OTHER_STEP_S = 0.5e-6, 40e-6
_WORTH_A_WORKER_S = {"fork": 0.15, "spawn": 20.0}
_LONG_EPISODE = 10_000


class Parallelism(NamedTuple):
    """How many processes play, and how many slots each has."""

    workers: int
    slots: int


def choose_parallelism(run: LoadedRun, episodes: int, observed: bool) -> Parallelism:
    """The parallelism for ``episodes`` episodes: what ``num_envs`` and ``workers`` ask for, as far as there is work."""
    settings = run.spec.settings
    workers = _workers_that_pay(run, episodes) if settings.workers == "auto" else settings.workers
    if slots := fixed_slots(run):
        return Parallelism(1 if run.backend.traits.one_instance else min(workers, -(-episodes // slots)), slots)
    if settings.num_envs == "auto":
        # Episodes of one length end together, and a last round that is part full would leave workers idle.
        rounds = max(1, round(episodes / (workers * auto_slots(run, observed))))
        side_by_side = -(-episodes // rounds)
    else:
        side_by_side = min(settings.num_envs, episodes)
    workers = min(workers, side_by_side)
    return Parallelism(workers, -(-side_by_side // workers))


def fixed_slots(run: LoadedRun) -> int | None:
    """How many episodes a process plays side by side, if ``num_envs`` has no say in that."""
    traits = run.backend.traits
    if run.backend.info["seeding"] == "batch":
        return traits.size
    if run.spec.settings.env.instances == "alone" or run.policy.one_at_a_time:
        return 1
    return traits.size or (1 if traits.one_instance else None)


def auto_slots(run: LoadedRun, observed: bool) -> int:
    """How many slots one process does best with."""
    if array_device_for(run, observed) is not None:
        return device_slots(run.policy)
    if run.backend.traits.best_slots:
        return run.backend.traits.best_slots
    if run.backend.traits.flat_cost:
        return _CLASSIC_SLOTS
    return _IMAGE_SLOTS if spaces.flatdim(run.backend.observation_space) > _IMAGE_SIZE else _OTHER_SLOTS


def device_slots(policy: Policy) -> int:
    """How many slots an environment on a GPU gets."""
    return _DEVICE_ACTIVATIONS // max(_DEVICE_WIDTH, policy.width)


def _workers_that_pay(run: LoadedRun, episodes: int) -> int:
    if run.device.type != "cpu" or run.backend.traits.has_own_parallelism:
        return 1
    env = run.backend.info
    longest = min(limit for limit in (env["time_limit"], env["max_steps"], _LONG_EPISODE) if limit)
    work_s = (
        episodes
        * longest
        * env["frame_skip"]
        * (len(env["game"]["agents"]) * len(env["game"]["seats"]) if "game" in env else 1)
        * (_CLASSIC_STEP_S if run.backend.traits.flat_cost and not run.policy.keeps_state else _OTHER_STEP_S)
    )
    return max(1, min(cpu_count(), int(work_s / _WORTH_A_WORKER_S[process_context().get_start_method()])))
