"""What a checkpoint's name and the files beside it give reason to doubt."""

from pathlib import Path

from evalkit._util.errors import Notice
from evalkit.checkpoints import discovery
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.policies.policy import Policy
from evalkit.settings.policy import PolicySettings


def doubts(path: Path, checkpoint: Checkpoint, settings: PolicySettings, policy: Policy) -> list[Notice]:
    """Warnings for the ``policy`` that was built from the file at ``path``."""
    # A format that records its spaces also says whether it has a normaliser.
    settled = checkpoint.normalizer or settings.normalizer or checkpoint.observation_space is not None
    return [
        Notice(
            "normalizer",
            f"{other.name} lies beside {path.name} and was not applied. If the policy was trained on normalised "
            f"observations, set policy.normalizer={other}; if not, policy.normalizer=none.",
        )
        for other in ([] if settled else discovery.statistics_beside(path)[:1])
    ]
