"""What a checkpoint's name and the files beside it give reason to doubt."""

from pathlib import Path

from gymnasium import spaces

from evalkit._util.errors import Notice
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.normalizers.files import statistics_beside
from evalkit.checkpoints.questions import named_as_critic
from evalkit.policies.policy import Policy
from evalkit.settings.policy import PolicySettings


def doubts(path: Path, checkpoint: Checkpoint, settings: PolicySettings, policy: Policy) -> list[Notice]:
    """Warnings for the ``policy`` that was built from the file at ``path``."""
    if checkpoint.observation_space is not None:  # a format that records its spaces says what acts, and on what
        return []
    space = policy.task.observation_space
    size = spaces.flatdim(space) if isinstance(space, spaces.Box) else None
    settled = checkpoint.normalizer or settings.normalizer
    found = [
        Notice(
            "normalizer",
            f"{other.name} lies beside {path.name} and was not applied. If the policy was trained on normalised "
            f"observations, set policy.normalizer={other}; if not, policy.normalizer=none.",
        )
        for other in ([] if settled else statistics_beside(path, size)[:1])
    ]
    if named_as_critic(path.stem, isinstance(policy.task.action_space, spaces.Discrete)):
        text = f"{path.name} is named like a critic. If it is one, this is no policy's score: give the actor's file."
        found.append(Notice("named_critic", text))
    return found
