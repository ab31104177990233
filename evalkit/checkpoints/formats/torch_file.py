"""Files of saved values: evalkit's own, whole pickled modules, and state dicts however they are nested."""

from dataclasses import replace
from pathlib import Path

from evalkit._util.errors import InputError
from evalkit._util.wording import listed
from evalkit.checkpoints.checkpoint import Checkpoint
from evalkit.checkpoints.formats import native, own_files
from evalkit.checkpoints.names import contains, role_of, sounds_like_actor
from evalkit.checkpoints.normalizers.choose import saved_statistics
from evalkit.checkpoints.safe_io import archives
from evalkit.checkpoints.safe_io.payloads import load_payload
from evalkit.checkpoints.safe_io.stock_modules import rebuilt, tensors_of
from evalkit.checkpoints.weights import Weights, flatten
from evalkit.checkpoints.whole_models import model_checkpoint
from evalkit.policies.policy import Policy
from evalkit.policies.task import Task
from evalkit.settings.policy import PolicySettings


def read(path: Path, settings: PolicySettings) -> Checkpoint:
    """Read a torch file, a pickle, safetensors, an .npz or a TorchRL checkpoint."""
    payload, sources = load_payload(path, settings.trust)
    with archives.reading(path):
        if native.recognises(payload):
            return native.read(payload, settings)
        weights = flatten(payload, path)
        checkpoint = own_files.read(weights, settings)
    env = checkpoint.env or weights.recorded_env()
    return replace(checkpoint, env=env, step=weights.recorded_step(), side_files=sources)
