"""A training run's output folder: its checkpoints, and the state in last.pt that a repeat resumes from."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from evalkit._util.errors import InputError, other_run
from evalkit._util.files import atomic_path, expanded, writing
from evalkit.checkpoints.formats.known import known_format
from evalkit.checkpoints.formats.native import write_payload
from evalkit.results.files import write_result
from evalkit.results.own_files import in_the_way
from evalkit.results.result import Result
from evalkit.settings.marks import Mark, values_of
from evalkit.settings.train import TrainSettings

STATE_VERSION = 1
BEST, LAST, SERIES, LOGS, RESCORE = "best.pt", "last.pt", "steps", "logs", "rescore"

_SCALARS = f"{LOGS}/scalars/**/*.csv"
_OUTPUTS = (BEST, LAST, f"{SERIES}/step_*.pt", _SCALARS, f"{LOGS}/events.out.tfevents.*")


class RunFolder:
    """Changes nothing on disk until ``begin``.

    Attributes:
        stored: The state to resume from, if there is one.

    Raises:
        InputError: The folder holds another run, and ``overwrite`` is not set.
    """

    def __init__(self, settings: TrainSettings, env_id: str) -> None:
        assert settings.out is not None
        self.path = expanded(settings.out)
        self._identity = values_of(settings, Mark.PLAY) | {"env.id": env_id}
        # A setting that is newer than the stored run was, in effect, at its default.
        self._defaults = values_of(TrainSettings(algo=type(settings.algo)(), critic=type(settings.critic)()), Mark.PLAY)
        self.stored = None if settings.overwrite else self._read()
        if not self.stored:
            self._require_own()

    def begin(self) -> None:
        """Make the folder. Unless it is resumed, remove what an earlier run left, and nothing else."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            for path in [] if self.stored else self._outputs():
                path.unlink()
            for path in self.path.glob(_SCALARS) if self.stored else []:
                self._cut_back(path)
        except OSError as error:
            raise InputError(f"cannot write to {self.path}: {error.strerror}", "Give a writable out.") from error

    def save_evaluated(self, payload: Mapping[str, Any], is_best: bool) -> None:
        """Add a checkpoint to the series."""
        with writing(self.path):
            write_payload(payload, self.path / SERIES / f"step_{payload['step']}.pt")
            if is_best:
                write_payload(payload, self.path / BEST)

    def save_last(self, payload: Mapping[str, Any], state: Mapping[str, Any]) -> None:
        """Write last.pt, which is a checkpoint like the others with ``state`` added."""
        with writing(self.path):
            training = {"version": STATE_VERSION, "settings": self._identity, **state}
            write_payload({**payload, "training": training}, self.path / LAST)

    def save_rescore(self, result: Result) -> None:
        """Write the best checkpoint's result."""
        with writing(self.path):
            (self.path / RESCORE).mkdir(exist_ok=True)
            write_result(result, self.path / RESCORE)

    def refusal(self, reason: str) -> InputError:
        """The error for a folder that cannot be resumed."""
        return other_run(f"{self.path} {reason}")

    def _cut_back(self, log: Path) -> None:
        """Drop the rows that were logged after last.pt was saved, since their updates will be made again."""
        assert self.stored
        last = self.stored["selector"]["last_evaluated"] if log.name.startswith("evaluation") else self.stored["steps"]
        rows = re.findall(rb"(?m)^(\d+)(,.*\n)", log.read_bytes())
        with atomic_path(log) as scratch:
            scratch.write_bytes(b"".join(step + rest for step, rest in rows if int(step) <= (last or 0)))

    def _require_own(self) -> None:
        """Logs and results don't say who wrote them, so they are ours only beside checkpoints that are."""
        outputs = self._outputs()
        own = [path for path in outputs if path.suffix == ".pt" and known_format(path) == "evalkit"]
        for path in (path for path in outputs if path not in own and (path.suffix == ".pt" or not own)):
            raise in_the_way(path)

    def _outputs(self) -> list[Path]:
        patterns = (*_OUTPUTS, f"{RESCORE}/result.json", f"{RESCORE}/episodes.csv")
        return [path for pattern in patterns for path in self.path.glob(pattern)]

    def _read(self) -> dict[str, Any] | None:
        if not self._outputs():
            return None
        try:
            state = torch.load(self.path / LAST, "cpu", weights_only=True)["training"]
            version, before = int(state["version"]), self._defaults | state["settings"]
        except Exception as error:  # torch.load raises many kinds for a damaged file
            raise self.refusal(f"holds checkpoints or logs, but no {LAST} that training can resume from") from error
        if version > STATE_VERSION:
            raise self.refusal(f"was written by a newer evalkit (state version {version})")
        now = self._identity
        changed = [name for name in {**before, **now} if before.get(name) != now.get(name)]
        # Another algorithm has other settings, and its name says it all.
        changed = [name for name in changed if name.endswith(".name")] or changed
        if changed:
            lines = (f"\n  {name} was {before.get(name)!r} and is now {now.get(name)!r}" for name in changed)
            raise self.refusal(f"holds a different training run:{''.join(lines)}")
        return state
