"""One policy on one environment: plays the episodes that an evaluator asks for, and builds its result."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import asdict, replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from evalkit._util.errors import Notice, RunError, code_of, other_run
from evalkit._util.files import plain
from evalkit.core import plugins
from evalkit.core.episodes import Episodes
from evalkit.core.registry import EVALUATORS
from evalkit.execution.executor import Executor
from evalkit.execution.executors.local.executor import LocalExecutor
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.execution.versions import code_of_run
from evalkit.metrics.summary import sample_warnings, summarise
from evalkit.results.result import Provenance, Result, Status, Timing
from evalkit.rollout.observers import WorkerObserver
from evalkit.rollout.plan import Plan
from evalkit.settings.run import DEFAULT_EPISODES, DeviceSettings, RunSettings

if TYPE_CHECKING:
    from evalkit.execution.loaded import LoadedRun
    from evalkit.execution.worker_task import Message, WorkerStats

Progress = Callable[[int, int], None]
"""Told how many episodes are finished, and how many are planned."""

_STARTS_CHECKED = 3

UNIT_OUTPUTS = Notice(
    "unit_outputs",
    "Every output of the policy lay within -1 to 1, but the action bounds are others. If it was trained to be "
    "rescaled, set policy.squash=clip_scale.",
)


class Store(Protocol):
    """Keeps a run's episodes for a later repeat. It has checked that what it holds belongs to these settings."""

    def load(self) -> tuple[Provenance, Episodes] | None:
        """What an earlier run left, if any."""

    def save(self, provenance: Provenance) -> None:
        """Called before the first ``append``, and whenever the provenance has grown."""

    def append(self, episodes: Episodes) -> None:
        """Keep these finished episodes."""

    def variant(self, name: str, settings: RunSettings) -> "Store":
        """The store of a companion run, such as the baseline's."""


class Evaluation:
    """Loads the policy, and torch, only when an episode is missing or ``load`` is called.

    Attributes:
        observers: They see every episode that ``play`` returns, so with any, stored episodes are played again.
    """

    def __init__(
        self,
        spec: RunSpec,
        store: Store | None = None,
        progress: Progress | None = None,
        executor: Executor | None = None,
    ) -> None:
        self.spec, self.settings = spec, spec.settings
        self._executor = executor or LocalExecutor()
        self._loaded: LoadedRun | None = None
        self.observers: list[WorkerObserver] = []
        self._store = store
        self.progress = progress or (lambda finished, planned: None)
        self._started = perf_counter()
        stored = store.load() if store else None
        self._provenance: Provenance | None = stored[0] if stored else None
        self._stored = stored[1] if stored else Episodes.from_rows([])
        self._played: list[Episodes] = []
        self._plan: Plan | None = None
        self._stats: list[WorkerStats] = []
        self._finished = 0
        self._rollout_s = self._policy_s = self._env_s = 0.0
        self._workers = self._num_envs = 0

    def load(self) -> "LoadedRun":
        """The run, loaded on the first call. Raises InputError if it cannot be."""
        if self._loaded is None:
            device = DeviceSettings(self._executor.own_device(self.settings.device.name))
            self._loaded = load(replace(self.spec, settings=replace(self.settings, device=device)))
        return self._loaded

    @property
    def provenance(self) -> Provenance:
        """The environment and policy as they are played. Raises InputError if they can't be."""
        if self._provenance is None:
            self._provenance = self.load().provenance
        return self._provenance

    @property
    def has_begun(self) -> bool:
        """Whether there is a partial result to give."""
        return self._plan is not None

    def plan(self, episodes: int | None = None) -> Plan:
        """The episodes that the settings ask for, or the first ``episodes`` of the run's seed."""
        settings = self.settings
        if settings.env_seeds is not None:
            return Plan.of_seeds(settings.env_seeds[:episodes])
        count = episodes or (settings.episodes if isinstance(settings.episodes, int) else DEFAULT_EPISODES)
        return Plan.of_run(settings.seed or 0, count)

    def variant(self, name: str, spec: RunSpec) -> "Evaluation":
        """An evaluation under other settings, such as the baseline's, that is stored with this one."""
        store = self._store.variant(name, spec.settings) if self._store else None
        return Evaluation(spec, store, self.progress, self._executor)

    def play(self, plan: Plan, observers: Sequence[WorkerObserver] = ()) -> Episodes:
        """The episodes of ``plan``, in its order, playing only those not yet known. ``observers`` see all of them.

        Raises:
            InputError: Nothing can be played.
            RunError: An episode failed. ``partial`` has those that finished.
        """
        known = [] if observers else self._played if self.observers else [self._stored, *self._played]
        missing = plan.select(~np.isin(plan.env_seed, Episodes.concatenate(known).env_seed))
        if len(missing):
            self._play_missing(plan, missing, [*self.observers, *observers])
        self._plan = plan
        return self._known(plan)

    def cached(self, key: str, compute: Callable[[], Any]) -> Any:
        """JSON data that takes playing to compute, kept so that a repeat need not. ``key`` names all it depends on."""
        notes = self.provenance.setdefault("notes", {})
        if key not in notes:
            notes[key] = compute()
            self._save()
        return notes[key]

    def result(
        self,
        episodes: Episodes,
        *,
        details: dict[str, Any] | None = None,
        gate: dict[str, Any] | None = None,
        warnings: Sequence[str] = (),
    ) -> Result:
        """The complete result over ``episodes``, with what the evaluator adds."""
        provenance, settings = self.provenance, self.settings
        if EVALUATORS.addition(settings.evaluator.name):  # the stored episodes may have been played without it
            provenance["versions"] |= code_of_run(settings)[0]
            self._save()
        doubts = [*provenance["warnings"], *self._episode_warnings(episodes), *sample_warnings(episodes), *warnings]
        doubts += plugins.failures()
        return Result(
            status="complete",
            error=None,
            evaluator=settings.evaluator.name,
            details=details or {},
            config=plain(asdict(settings)),
            versions=provenance["versions"],
            warnings=list(dict.fromkeys(doubts)),
            gate=gate,
            episodes_planned=len(episodes),
            env=provenance["env"],
            policy=provenance["policy"],
            summary=summarise(episodes),
            timing=self._timing(episodes),
            episodes=episodes,
        )

    def partial(self, status: Status, error: str) -> Result:
        """The episodes of the latest plan that had finished when the run stopped."""
        assert self._plan is not None
        episodes = self._known(self._plan)
        bias = Notice(
            "partial",
            f"Only {len(episodes):,} of {len(self._plan):,} episodes finished. "
            "Short ones finish first, so these statistics are biased.",
        )
        result = self.result(episodes, warnings=[bias] if len(episodes) < len(self._plan) else [])
        return replace(result, status=status, error=error, episodes_planned=len(self._plan))

    def _play_missing(self, plan: Plan, missing: Plan, observers: list[WorkerObserver]) -> None:
        run = self.load()  # bad input must surface before anything is stored
        if len(self._stored) and not self._played:
            self._require_same_starts()
        play = self._executor.prepare(run, self.settings.device.name, [observer.make for observer in observers])
        self._save()
        self._plan, self._finished, self._stats = plan, len(plan) - len(missing), []
        self.progress(self._finished, len(plan))
        is_first = not len(self._stored) and not self._played
        # Observers have episodes played again, and those need no second record.
        kept = set(Episodes.concatenate([self._stored, *self._played]).env_seed.tolist()) if observers else set()
        receive = partial(self._receive, observers, kept)
        started = perf_counter()
        try:
            parallelism = play(missing, receive)
        finally:
            self._rollout_s += perf_counter() - started
        self._workers, self._num_envs = parallelism.workers, parallelism.workers * parallelism.slots
        self._note_stats(is_first)

    def _require_same_starts(self) -> None:
        """Stored episodes may be mixed with new ones only if their seeds still give the starts that they had."""
        from evalkit.envs.batched import SlotError
        from evalkit.rollout.hashing import observation_hashes
        from evalkit.rollout.isolation import isolated

        # Last first, or an environment that counts its resets would pass.
        sample = self._stored.select(slice(-1, -1 - _STARTS_CHECKED, -1))
        with isolated(), closing(self.load().backend.batch(len(sample))) as env:
            try:
                starts = observation_hashes(env.reset_slots(np.arange(len(sample)), sample.env_seed))
            except SlotError as error:
                raise RunError(f"while checking the stored episodes, {error}") from error
        if len(differing := sample.env_seed[starts != sample.first_obs_hash]):
            reason = (
                f"env_seed {differing[0]} no longer gives the first observation that its stored episode had, so the "
                "environment has changed or ignores its seed"
            )
        elif env.metrics.keys() != sample.metrics.keys():
            reason = f"the stored episodes have the metrics {list(sample.metrics)}, and new ones {list(env.metrics)}"
        else:
            return
        raise other_run(f"cannot resume: {reason}")

    def _receive(self, observers: list[WorkerObserver], kept: set[int], message: "Message") -> None:
        from evalkit.execution.worker_task import Observed

        if isinstance(message, Episodes):
            assert self._plan is not None
            self._played.append(message)
            if self._store:
                is_new = np.array([seed not in kept for seed in message.env_seed.tolist()] if kept else [])
                self._store.append(message.select(is_new) if kept else message)
            self._finished += len(message)
            self.progress(self._finished, len(self._plan))
        elif isinstance(message, Observed):
            observers[message.observer].receive(message.payload)
        else:
            self._stats.append(message)

    def _note_stats(self, is_first: bool) -> None:
        provenance, stats = self.provenance, self._stats
        self._policy_s += sum(each.policy_s for each in stats) / self._workers
        self._env_s += sum(each.env_s for each in stats) / self._workers
        warnings = [*provenance["warnings"], *(warning for each in stats for warning in each.warnings)]
        if not all(each.unit_outputs for each in stats):
            warnings = [warning for warning in warnings if code_of(warning) != UNIT_OUTPUTS.code]
        elif is_first:
            warnings.append(UNIT_OUTPUTS)
        provenance["warnings"] = list(dict.fromkeys(warnings))
        for each in stats:
            provenance["modules"] |= each.modules
            provenance["device"] = each.device
        self._save()

    def _save(self) -> None:
        if self._store:
            self._store.save(self.provenance)

    def _known(self, plan: Plan) -> Episodes:
        """Whichever of the plan's episodes are known, under the plan's indices. The latest played wins."""
        known = Episodes.concatenate([*reversed(self._played), self._stored])
        _, in_plan, in_known = np.intersect1d(plan.env_seed, known.env_seed, return_indices=True)
        episodes = replace(known.select(in_known), index=plan.index[in_plan]).sorted()
        bar = self.settings.env.success_return
        return episodes if bar is None else replace(episodes, success=(episodes.returns >= bar).astype(np.int8))

    def _episode_warnings(self, episodes: Episodes) -> list[str]:
        env, warnings = self.settings.env, list[str]()
        if episodes.capped.any() and env.max_steps is None:
            warnings.append(
                Notice(
                    "capped",
                    f"{episodes.capped.sum():,} of {len(episodes):,} episodes were cut at the default cap of "
                    f"{self.provenance['env']['max_steps']:,} steps, as the environment has no time limit. "
                    "Their returns depend on that cap; env.max_steps sets it.",
                )
            )
        if env.success_key and len(episodes) and (episodes.success < 0).all():
            warnings.append(
                Notice(
                    "no_success_flag",
                    f"No episode's last info had an entry {env.success_key!r}. Check env.success_key.",
                )
            )
        return warnings

    def _timing(self, episodes: Episodes) -> Timing:
        played = Episodes.concatenate(self._played)
        return Timing(
            steps=int(played.length.sum()),
            rollout_s=self._rollout_s,
            total_s=perf_counter() - self._started,
            policy_s=self._policy_s,
            env_s=self._env_s,
            overhead_s=max(0.0, self._rollout_s - self._policy_s - self._env_s),
            device=self.provenance["device"],
            backend=self.provenance["backend"],
            num_envs=self._num_envs,
            workers=self._workers,
            episodes_reused=int((~np.isin(episodes.env_seed, played.env_seed)).sum()),
        )
