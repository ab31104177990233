"""Decides which statistics a model plays with. They live outside it, so they are easily lost or mixed up."""

from dataclasses import dataclass, field
from pathlib import Path

from evalkit._util.errors import InputError, one_of
from evalkit._util.files import expanded
from evalkit.checkpoints.formats.sb3.networks import is_off_policy
from evalkit.checkpoints.formats.sb3.saved import SavedModel
from evalkit.checkpoints.formats.sb3.side_files import SideFiles, usual_statistics_name
from evalkit.checkpoints.formats.sb3.zoo import ZooRun
from evalkit.checkpoints.normalizers.vecnormalize import VecStatistics, read_vecnormalize
from evalkit.checkpoints.questions import OPEN
from evalkit.checkpoints.safe_io.detection import is_vecnormalize
from evalkit.settings.policy import PolicySettings

_OPT_OUT = "policy.normalizer=none plays on raw observations, which is right only if VecNormalize had norm_obs=False."


@dataclass
class Normalization:
    """The outcome. What ``policy.normalizer`` names is applied later, as for any format.

    Attributes:
        file: Where ``statistics`` came from.
        missing: The error for statistics that are needed and absent.
        rewards_scaled: Training may have scaled the rewards, so values mean nothing without ``statistics``.
    """

    statistics: VecStatistics | None = None
    file: Path | None = None
    missing: InputError | None = None
    rewards_scaled: bool = False
    assumptions: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def zip_normalization(
    saved: SavedModel, path: Path, files: SideFiles, zoo: ZooRun, settings: PolicySettings
) -> Normalization:
    """The user's choice, or else the statistics beside the zip."""
    used = bool(zoo.normalizes) or files.other_steps or _shows_vecnormalize(saved)
    needed = used and zoo.normalizes.get("obs", True)
    outcome = Normalization(rewards_scaled=used and zoo.normalizes.get("reward", True))
    ruled_out = not used and not is_off_policy(saved) and saved.attributes.get("_last_obs") is not None
    if settings.normalizer is not None:
        _apply_choice(outcome, settings, needed, zoo.normalizes.get("reward", False))
    elif files.statistics and ruled_out:
        outcome.warnings.append(
            f"{files.statistics} was not applied, because {path.name} shows that it was trained without VecNormalize. "
            "Give it as policy.normalizer to apply it anyway."
        )
    elif files.statistics:
        outcome.statistics = read_vecnormalize(files.statistics, settings.trust, zoo.normalizes.get("reward", False))
        outcome.file = files.statistics
        if files.sharers and outcome.statistics.moments:
            outcome.warnings.append(
                f"{files.sharers + 1} checkpoints share {files.statistics}, which was saved with one of them at most. "
                "The others may score differently than they did in training."
            )
    elif needed or (files.candidates and not used and not ruled_out):
        outcome.missing = _missing_beside(path, files, certain=needed)
    elif is_off_policy(saved) or not saved.attributes:
        outcome.assumptions.append("unnormalised observations: no VecNormalize file was found, and the zip cannot tell")
    return outcome


def live_normalization(saved: SavedModel, own: VecStatistics | None, settings: PolicySettings) -> Normalization:
    """The user's choice, or else the statistics of the model's own VecNormalize."""
    used = own is not None or _shows_vecnormalize(saved)
    outcome = Normalization(rewards_scaled=used)
    if settings.normalizer is not None:
        _apply_choice(outcome, settings, needed=bool(own.moments) if own else used)
    elif own is None and used:
        outcome.missing = InputError(
            f"{saved.name} was trained behind VecNormalize, but is not attached to one now",
            f"Give the statistics that were saved with it, or call model.set_env. {_OPT_OUT}",
            [f"policy.normalizer={OPEN['policy.normalizer']}"],
        )
    else:
        outcome.statistics = own
    return outcome


def _shows_vecnormalize(saved: SavedModel) -> bool:
    """On-policy algorithms keep an original observation only behind VecNormalize. Off-policy ones always keep one."""
    return not is_off_policy(saved) and saved.attributes.get("_last_original_obs") is not None


def _apply_choice(outcome: Normalization, settings: PolicySettings, needed: bool, rewards_scaled: bool = False) -> None:
    choice, file = str(settings.normalizer).lower(), expanded(str(settings.normalizer))
    if choice == "none" and needed:
        outcome.warnings.append(
            "The model was trained behind VecNormalize, and policy.normalizer=none leaves its statistics out. "
            "Unless it had norm_obs=False, this is not the score of the policy as it was trained."
        )
    elif choice not in ("none", "online") and is_vecnormalize(file):
        outcome.statistics, outcome.file = read_vecnormalize(file, settings.trust, rewards_scaled), file


def _missing_beside(path: Path, files: SideFiles, certain: bool) -> InputError:
    if files.candidates:
        return InputError(
            f"cannot tell whether {' or '.join(map(str, files.candidates))} holds the statistics of {path}",
            "Name the right file. " + (_OPT_OUT if certain else "If there is none, give policy.normalizer=none."),
            [f"policy.normalizer={one_of([*files.candidates, 'none'])}"],
        )
    why = " Those of other steps would give another score." if files.other_steps else ""
    return InputError(
        f"{path} was trained behind VecNormalize, but its statistics, {usual_statistics_name(path)}, are not beside it",
        f"Put that file there, or give its path as policy.normalizer=FILE.{why}\n{_OPT_OUT}",
        [f"policy.normalizer={OPEN['policy.normalizer']}"],
    )
