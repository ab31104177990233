"""One policy on one environment: plays the episodes that an evaluator asks for, and builds its result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from time import perf_counter
from typing import TYPE_CHECKING, Any

import numpy as np

from evalkit._util.errors import InputError, Notice, code_of
from evalkit._util.files import plain
from evalkit.checkpoints import hub
from evalkit.core import plugins
from evalkit.core.episodes import Episodes
from evalkit.core.registry import EVALUATORS
from evalkit.execution.executor import Executor
from evalkit.execution.executors.local.executor import LocalExecutor
from evalkit.execution.findings import episode_warnings, filled_in, require_metrics
from evalkit.execution.inputs import change_warnings
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.execution.store import Store
from evalkit.execution.timing import Spent
from evalkit.execution.versions import code_of_run
from evalkit.execution.ways import LIVE_CARRIES_STATE, NOTICES, Diagnosis, played_as, running_statistics, same_start
from evalkit.metrics.summary import all_equal, sample_warnings, summarise
from evalkit.results.result import PolicyInfo, Provenance, Result, Status
from evalkit.rollout.observers import WorkerObserver
from evalkit.rollout.plan import Plan
from evalkit.settings.games import metrics_in
from evalkit.settings.run import DeviceSettings

if TYPE_CHECKING:
    from evalkit.execution.loaded import LoadedRun
    from evalkit.execution.worker_task import Message, WorkerStats

Progress = Callable[[int, int], None]
"""Told how many episodes are finished, and how many are planned."""

UNIT_OUTPUTS = Notice(
    "unit_outputs",
    "Every output of the policy lay within -1 to 1, but the action bounds are others. If it was trained to be "
    "rescaled, set policy.squash=clip_scale.",
)


class Evaluation:
    """Loads the policy, and torch, only when an episode is missing or ``load`` is called.

    Attributes:
        observers: They see every episode that ``play`` returns, so with any, stored episodes are played again.
        trials: What trials have found, by environment. Evaluations that share this need only one.
    """

    def __init__(
        self,
        spec: RunSpec,
        store: Store | None = None,
        progress: Progress | None = None,
        executor: Executor | None = None,
        trials: dict[str, Any] | None = None,
    ) -> None:
        self.trials = {} if trials is None else trials
        self.spec, self.settings = spec, spec.settings
        self._executor = executor or LocalExecutor()
        self._loaded: LoadedRun | None = None
        self.observers: list[WorkerObserver] = []
        self._store = store
        self.progress = progress or (lambda finished, planned: None)
        self._spent = Spent()
        stored = store.load() if store else None
        self._provenance: Provenance | None = stored[0] if stored else None
        self._stored = stored[1] if stored else Episodes.from_rows([])
        self._played: list[Episodes] = []
        self._plan: Plan | None = None
        self._expects_metrics = False
        self._stats: list[WorkerStats] = []
        self._finished = 0

    def load(self) -> "LoadedRun":
        """The run, loaded on the first call. Raises InputError if it cannot be."""
        if self._loaded is None:
            device = DeviceSettings(self._executor.own_device(self.settings.device.name))
            files = self._store.files if self._store else None
            self._loaded = load(replace(self.spec, settings=replace(self.settings, device=device), files=files))
        return self._loaded

    @property
    def provenance(self) -> Provenance:
        """The environment and policy as they are played. Raises InputError if they can't be."""
        if self._provenance is None:
            self._provenance = self.load().provenance
        return self._provenance

    @property
    def config(self) -> dict[str, Any]:
        return plain(asdict(self.settings))

    @property
    def policy_info(self) -> PolicyInfo:
        """The stored episodes may be of the same bytes at another commit."""
        commit: Any = {"commit": self.settings.policy.commit} if self.settings.policy.commit else {}
        return self.provenance["policy"] | commit

    @property
    def has_begun(self) -> bool:
        """Whether there is a partial result to give."""
        return self._plan is not None

    def plan(self, episodes: int | None = None) -> Plan:
        """The episodes that the settings ask for, or the first ``episodes`` of the run's seed."""
        settings = self.settings
        if settings.env_seeds is not None:
            plan = Plan.of_seeds(settings.env_seeds[:episodes])
        else:
            plan = Plan.of_run(settings.seed or 0, episodes or settings.planned_episodes)
        env = self.provenance["env"]
        return plan.once_in_each_row(env["num_envs"]) if env.get("fixed_starts") else plan

    def variant(self, name: str, spec: RunSpec) -> "Evaluation":
        """An evaluation under other settings, such as the baseline's, that is stored with this one."""
        store = self._store.variant(name, spec) if self._store else None
        return Evaluation(spec, store, self.progress, self._executor, self.trials)

    def play(self, plan: Plan, observers: Sequence[WorkerObserver] = ()) -> Episodes:
        """The episodes of ``plan``, in its order, playing only those not yet known. ``observers`` see all of them.

        Raises:
            InputError: Nothing can be played.
            RunError: An episode failed. ``partial`` has those that finished.
        """
        self.settings.require_measured(metrics_in(self.provenance["env"]))
        known = [] if observers else self._played if self.observers else [self._stored, *self._played]
        missing = plan.select(~np.isin(plan.env_seed, Episodes.concatenate(known).env_seed))
        if len(missing):
            self._play_missing(plan, missing, [*self.observers, *observers])
        self._plan = plan
        if self.settings.metrics:
            self._require_metrics(plan)
        episodes = self._known(plan)
        has_one_start = len(plan) > 1 and all_equal(episodes.first_obs_hash) and self._may_replay_one_start()
        if has_one_start and self.cached("why one start", lambda: self._try_out(plan)) == "in_order":
            self.provenance["warnings"].append(same_start(self.settings))
        return episodes

    def expect_metrics(self) -> None:
        """Another run has shown that the metrics' entries exist, so one that no episode has here was not mistyped."""
        self._expects_metrics = True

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
        doubts = [
            *provenance["warnings"],
            *episode_warnings(episodes, settings, provenance["env"]),
            *([] if len(settings.env_seeds or ()) == 1 else sample_warnings(episodes)),  # a replay is no sample
            *warnings,
        ]
        doubts += [
            *plugins.failures(),
            *(
                text
                for own in (*settings.players.values(), settings.baseline_policy)
                for text in hub.cache_warnings(own)
            ),
        ]
        return Result(
            status="complete",
            error=None,
            evaluator=settings.evaluator.name,
            details=details or {},
            config=self.config,
            versions=provenance["versions"],
            warnings=list(dict.fromkeys(doubts)),
            gate=gate,
            episodes_planned=len(episodes),
            env=provenance["env"],
            policy=self.policy_info,
            sources=provenance.get("sources", {}),
            summary=summarise(episodes, settings.metrics, settings.env.success_rule, provenance["env"]),
            timing=self._spent.timing(episodes, Episodes.concatenate(self._played), provenance),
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
        from evalkit.execution import starts

        run = self.load()  # bad input surfaces before anything is stored
        notes = self.provenance.setdefault("notes", {})
        for purpose in filter(None, (observer.reads_final_observations for observer in observers)):
            run.backend.require_final_observations(purpose)
        is_tried = self.settings.env.instances == "auto" or run.backend.diagnosis
        diagnosis: Diagnosis = self._try_out(plan) if is_tried else "safe"
        # Known episodes are of no use if they were played another way, or if the next ones follow from them.
        starts_over = diagnosis == "in_order" or diagnosis not in ("safe", notes.get("trial"))
        if len(self._stored) and not self._played and not starts_over:
            starts.require_resumable(run, self._stored)
        traits = run.backend.traits
        is_worth_a_fork = run.runs_users_code and not (traits.one_instance or traits.has_own_parallelism)
        run = replace(run, spec=played_as(run.spec, diagnosis, is_worth_a_fork))
        play = self._executor.prepare(run, self.settings.device.name, [observer.make for observer in observers])
        if starts_over:
            self._forget()
            missing = plan
        notes["trial"], reuses = diagnosis, run.spec.settings.env.instances in ("reused", "alone")
        said = [NOTICES[diagnosis]] if diagnosis != "safe" else []
        reuses |= run.backend.traits.is_simulator
        self.provenance["warnings"] += [*said, *running_statistics(run.backend.normalizers, reuses)]
        if diagnosis in ("in_order", "unseeded") and self.provenance["env"].get("seeding") != "batch":
            self.provenance["env"] = self.provenance["env"] | {"seeding": "none"}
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
            self._spent.rollout_s += perf_counter() - started
        self._spent.workers, self._spent.slots = parallelism
        last = self._known(missing).select(slice(-1, None))
        if run.backend.traits.one_instance and not run.backend.diagnosis and not starts.plays_again(run, last):
            self.provenance["warnings"].append(LIVE_CARRIES_STATE)
        self._note_stats(is_first)

    def _try_out(self, plan: Plan) -> Diagnosis:
        from evalkit.execution.executors.local.play import try_out

        run = self.load()
        if run.backend.diagnosis or run.backend.traits.is_known_safe or run.backend.traits.one_instance:
            return run.backend.diagnosis or "safe"
        key = repr((run.backend.settings, id(self.spec.env)))
        diagnosis, enough_for = self.trials.get(key, ("safe", 0))
        if diagnosis == "safe" and len(plan) > enough_for:
            diagnosis, would_see_more = try_out(run, plan)
            self.trials[key] = diagnosis, len(plan) if would_see_more else math.inf
        # A trial that is cut short by time may miss what an earlier one of this run found.
        earlier = self.provenance.get("notes", {}).get("trial", "safe")
        return earlier if diagnosis == "safe" else diagnosis

    def _may_replay_one_start(self) -> bool:
        instances, notes = self.settings.env.instances, self.provenance.get("notes", {})
        return instances in ("fresh", "reused") or (
            instances == "alone" and (self._spent.workers > 1 or "why one start" in notes)
        )

    def _forget(self) -> None:
        self._spent.forgotten_steps += sum(int(each.length.sum()) for each in self._played)
        self._stored, self._played = Episodes.from_rows([]), []
        if self._store:
            self._store.forget()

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
        self._spent.add(stats)
        warnings = [*provenance["warnings"], *(warning for each in stats for warning in each.warnings)]
        named = {name: sha for files in provenance.get("sources", {}).values() for name, sha in files.items()}
        warnings += change_warnings(named, self.settings)
        if not all(each.unit_outputs for each in stats):
            warnings = [warning for warning in warnings if code_of(warning) != UNIT_OUTPUTS.code]
        elif is_first:
            warnings.append(UNIT_OUTPUTS)
        provenance["warnings"] = list(dict.fromkeys(warnings))
        for each in stats:
            provenance["modules"] = each.modules | provenance["modules"]
            provenance["device"] = each.device
        self._save()

    def _save(self) -> None:
        if self._store:
            self._store.save(self.provenance)

    def _require_metrics(self, plan: Plan) -> None:
        keys = {key for each in self._stats for key in each.info_keys}
        try:
            require_metrics(self._as_played(plan), self.settings, None if self._expects_metrics else keys)
        except InputError:
            if self._store and not len(self._stored):  # they would only be in the way of the mended command
                self._store.discard()
            raise

    def _known(self, plan: Plan) -> Episodes:
        episodes, bar = filled_in(self._as_played(plan), self.settings), self.settings.env.success_return
        if bar is None:
            return episodes
        return replace(episodes, success=(episodes.returns >= bar).astype(np.int8), other_success=None)

    def _as_played(self, plan: Plan) -> Episodes:
        """Whichever of the plan's episodes are known, under the plan's indices. The latest played wins."""
        known = Episodes.concatenate([*reversed(self._played), self._stored])
        _, in_plan, in_known = np.intersect1d(plan.env_seed, known.env_seed, return_indices=True)
        return replace(known.select(in_known), index=plan.index[in_plan]).sorted()
