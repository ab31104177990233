"""The training loop: gather a batch, update, evaluate when that is due, save."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any, Literal, NamedTuple

import torch
from torchrl.record import CSVLogger, TensorboardLogger

from evalkit._util.errors import InputError, RunError, describe_exception
from evalkit._util.files import writing
from evalkit._util.imports import import_extra
from evalkit.checkpoints.formats import native
from evalkit.envs.opening import open_env
from evalkit.evaluators.during_training import Logger, RewardEvaluator
from evalkit.execution.evaluation import Evaluation
from evalkit.execution.spec import RunSpec
from evalkit.policies.task import Task
from evalkit.results.result import Result
from evalkit.rollout.devices import find_device
from evalkit.rollout.isolation import isolated
from evalkit.settings.policy import PolicySettings
from evalkit.settings.run import RunSettings
from evalkit.settings.train import TrainSettings
from evalkit.training.agent import Agent
from evalkit.training.batch import Batch, require_fits_memory
from evalkit.training.collector import Collect, collecting
from evalkit.training.folder import BEST, LAST, LOGS, RunFolder

# As `evalkit run`'s seed. Their episodes lie above the training episodes' seeds.
SELECTION_SEED = 2000
RESCORE_SEED = 2001

Stop = Literal["threshold", "budget", "empty batch"]


class Status(NamedTuple):
    """How far training has come. A return is None until there is one."""

    steps: int
    batch_return: float | None
    best_return: float | None


@dataclass(frozen=True, kw_only=True)
class Training:
    """How a training run ended.

    Attributes:
        best, last: The checkpoints.
        steps, updates: Over the whole run, and ``resumed_at`` the step at which this call took it up.
        best_step, best_return: The best checkpoint's, on the episodes that chose it.
        result: The best checkpoint on fresh episodes. Unlike ``best_return``, it is free of selection bias.
    """

    best: Path
    last: Path
    stopped: Stop
    threshold: float | None
    steps: int
    updates: int
    resumed_at: int
    best_step: int
    best_return: float
    wall_time_s: float
    warnings: list[str]
    result: Result


class _Selector(RewardEvaluator):
    """A reward evaluator that can be resumed."""

    _STATE = ("best_reward", "best_iteration", "_marker", "_last_evaluated")

    def state_dict(self) -> dict[str, Any]:
        return {name.lstrip("_"): getattr(self, name) for name in self._STATE}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name in self._STATE:
            setattr(self, name, state[name.lstrip("_")])


def run_training(
    settings: TrainSettings,
    source: Any = None,
    logger: Logger | None = None,
    progress: Callable[[Status], None] = lambda status: None,
) -> Training:
    """Train in ``settings.out``, resuming what is there. However it ends, last.pt has the last whole update.

    Args:
        source: A function that makes an environment, in place of ``settings.env.id``.
        logger: Takes the place of the one that ``train.logger`` names.

    Raises:
        InputError: Bad input; nothing was written.
        RunError: The environment failed, or training diverged.
    """
    # One thread, so that the weights don't depend on how many cores there are.
    with isolated(settings.device.name), torch.enable_grad():
        return _Trainer(settings, source).run(logger, progress)


class _Trainer:
    def __init__(self, settings: TrainSettings, source: Any) -> None:
        self.started = perf_counter()
        self.settings, self.source = settings, source
        loop = settings.train
        if loop.logger == "tensorboard":
            import_extra("tensorboard", "tensorboard", "train.logger=tensorboard")
        backend = open_env(settings.env, source)
        backend.require_single("the trainer")
        if backend.traits.one_instance:
            raise InputError("training needs many environments, and got one", "Pass a function that makes one.")
        require_fits_memory(loop, backend.observation_space)
        self.threshold = backend.info["reward_threshold"] if loop.threshold == "solved" else loop.threshold
        self.folder = RunFolder(settings, backend.info["id"])
        self.task = Task(backend.info["id"], backend.observation_space, backend.action_space)
        self.agent = Agent(settings, self.task, find_device(settings.device.name))
        self.selector = _Selector(
            settings.env if source is None else source,
            eval_freq=loop.eval_freq,
            num_episodes=loop.eval_episodes,
            seed=SELECTION_SEED,
            **({} if source is None else {f"env__{name}": value for name, value in vars(settings.env).items()}),
        )
        self.steps = self.updates = 0
        if self.folder.stored:
            self._resume(self.folder.stored)
        self.resumed_at = self.steps

    def run(self, own_logger: Logger | None, progress: Callable[[Status], None]) -> Training:
        self.folder.begin()
        # Workers come first: TensorBoard's logger starts a thread, after which forking is unsafe.
        with collecting(self.settings, self.source) as collect, self._logging(own_logger) as logger, self.selector:
            self.selector.logger = logger
            self._save_last(self._payload())
            progress(Status(self.steps, None, self.selector.best_reward))
            stop = self._reason_to_stop()
            while stop is None:
                batch = self._learn(collect, logger)
                progress(Status(self.steps, _mean_return(batch), self.selector.best_reward))
                stop = "empty batch" if batch is None else self._reason_to_stop()
            self._save_last(self._evaluate(is_last=True))
        return self._outcome(self._reason_to_stop() or stop)

    def _learn(self, collect: Collect, logger: Logger | None) -> Batch | None:
        started = perf_counter()
        try:
            batch = collect(self.agent.actor, self.updates)
            logs = {"batch/time": perf_counter() - started} | self.agent.update(batch)
        except RunError as error:  # the loop's own hint is for `evalkit run`
            intact = f"The checkpoints in {self.folder.path} are from before this batch."
            raise RunError(f"batch {self.updates}, {error.message}", intact) from error
        if batch is None:
            return None
        self.steps += len(batch)
        self.updates += 1
        payload = self._evaluate()
        if (mean := _mean_return(batch)) is not None:
            logs["batch/return"] = mean
        if logger is not None:
            for name, value in logs.items():
                logger.log_scalar(name, value, step=self.steps)
        self._save_last(payload)
        return batch

    def _evaluate(self, is_last: bool = False) -> dict[str, Any]:
        """The checkpoint as of now, which is evaluated and kept if that is due."""
        payload = self._payload()
        policy = native.read(payload, PolicySettings()).build(self.task)
        if self.selector.evaluate(policy, self.steps, is_last):
            self.folder.save_evaluated(payload, is_best=self.selector.best_iteration == self.steps)
            if self.selector.logger is not None and self._reason_to_stop() == "threshold":
                self.selector.logger.log_scalar("evaluation_numsteps", self.steps, step=self.steps)
        return payload

    def _reason_to_stop(self) -> Stop | None:
        best = self.selector.best_reward
        if self.threshold is not None and best is not None and best >= self.threshold:
            return "threshold"
        return "budget" if self.steps >= self.settings.train.steps else None

    def _payload(self) -> dict[str, Any]:
        return native.to_payload(self.agent.contents(self.steps))

    def _save_last(self, payload: dict[str, Any]) -> None:
        parts = {"agent": self.agent.state_dict(), "selector": self.selector.state_dict()}
        self.folder.save_last(payload, {"steps": self.steps, "updates": self.updates, **parts})

    def _resume(self, state: dict[str, Any]) -> None:
        try:
            self.steps, self.updates = state["steps"], state["updates"]
            self.agent.load_state_dict(state["agent"])
            self.selector.load_state_dict(state["selector"])
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            reason = describe_exception(error).splitlines()[0]
            raise self.folder.refusal(f"has a {LAST} that doesn't fit this agent ({reason})") from error
        if self.selector.best_iteration is not None and not (self.folder.path / BEST).exists():
            raise self.folder.refusal(f"has lost its {BEST}, a copy of steps/step_{self.selector.best_iteration}.pt")

    @contextmanager
    def _logging(self, own: Logger | None) -> Iterator[Logger | None]:
        kind = self.settings.train.logger
        if own is not None or kind is None:
            yield own
            return
        # The environment's errors arrive as RunErrors, so an OSError in here is the logger's.
        make = CSVLogger if kind == "csv" else TensorboardLogger
        with writing(self.folder.path), closing(make(LOGS, str(self.folder.path))) as logger:
            yield logger

    def _outcome(self, stop: Stop) -> Training:
        settings, best = self.settings, self.folder.path / BEST
        policy, episodes = PolicySettings(path=str(best)), settings.train.rescore_episodes
        rescore = RunSettings(settings.env, policy, episodes=episodes, seed=RESCORE_SEED, workers=settings.workers)
        evaluation = Evaluation(RunSpec(rescore, env=self.source))
        result = evaluation.result(evaluation.play(evaluation.plan()))
        self.folder.save_rescore(result)
        notices = [
            text + (f" That happened {count} times." if count > 1 else "") for text, count in self.agent.notices.items()
        ]
        assert self.selector.best_iteration is not None and self.selector.best_reward is not None
        return Training(
            best=best,
            last=self.folder.path / LAST,
            stopped=stop,
            threshold=self.threshold,
            steps=self.steps,
            updates=self.updates,
            resumed_at=self.resumed_at,
            best_step=self.selector.best_iteration,
            best_return=self.selector.best_reward,
            wall_time_s=perf_counter() - self.started,
            warnings=notices + result.warnings,
            result=result,
        )


def _mean_return(batch: Batch | None) -> float | None:
    returns = () if batch is None else batch.returns()
    return float(sum(returns) / len(returns)) if len(returns) else None
