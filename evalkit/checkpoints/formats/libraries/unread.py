"""SBX's zips and Orbax's folders, which only their own libraries open: what they are, and the code that plays them."""

import json
import os
import re
from pathlib import Path
from typing import NoReturn, get_args

from evalkit._util.errors import InputError
from evalkit.checkpoints.formats.libraries.configs import read_config
from evalkit.checkpoints.formats.recipes import OWN_CODE_HINT, code_hint, policy_recipe
from evalkit.checkpoints.formats.sb3.side_files import find_side_files
from evalkit.checkpoints.safe_io import archives
from evalkit.settings.policy import Activation, PolicySettings

_SBX_CLASSES = {"ppo": "PPO", "sac": "SAC", "td3": "TD3", "tqc": "TQC", "dqn": "DQN", "crossq": "CrossQ"}


def read_sbx(path: Path, settings: PolicySettings) -> NoReturn:
    with archives.reading(path), archives.open_archive(path, path) as archive:
        module = str(json.loads(archives.read_member(archive, "data"))["policy_class"]["__module__"])
    if not (found := re.match(rf"sbx\.({'|'.join(_SBX_CLASSES)})\.", module)):
        raise InputError(
            f"{path} is a Stable-Baselines zip with no policy.pth, saved for {module[:100]}", OWN_CODE_HINT
        )
    statistics = find_side_files(path).statistics
    raise policy_recipe(
        f"{path} is SBX's, which keeps its weights among pickled code",
        "If you trust the file and have sbx-rl installed,",
        ["import sbx", "def make():", f"    return sbx.{_SBX_CLASSES[found[1]]}.load({str(path)!r})"],
        settings,
        {"normalizer": str(statistics)} if statistics and not settings.normalizer else {},
    )


def read_orbax(path: Path, settings: PolicySettings) -> NoReturn:
    place = os.path.abspath(path)  # noqa: PTH100 - Orbax takes no other kind
    configs = sorted(path.glob("*_network_config.json"))
    if not configs:
        items = (
            [each.parent.name for each in sorted(path.glob("*/_METADATA"))] if not (path / "_METADATA").exists() else []
        )
        restored = "{name: restore(f'{folder}/{name}') for name in " + f"{items!r}}}" if items else "restore(folder)"
        lines = [
            "import flax, orbax.checkpoint",
            f"folder = {place!r}",
            "restore = orbax.checkpoint.PyTreeCheckpointer().restore",
            f"tree = {restored}",
            "with open('policy.msgpack', 'wb') as file:",
            "    file.write(flax.serialization.to_bytes(tree))",
        ]
        hint = code_hint("Run this where Flax and Orbax are installed:", lines, "Then:")
        raise InputError(f"{path} is an Orbax checkpoint, which only Orbax opens", hint, ["policy=policy.msgpack"])
    problem, config = f"{path} is Brax's Orbax checkpoint, which only Orbax opens", read_config(configs[:1])
    options = config.section("network_factory_kwargs")
    if options.get("mean_clip_scale") or options.get("policy_obs_key", "state") != "state":
        raise InputError(problem, OWN_CODE_HINT)
    lines = [
        "from brax.io import model",
        "from brax.training import checkpoint",
        f"params = checkpoint.load({place!r})",
        "model.save_params('brax_params.pkl', params)",
    ]
    activation = options.activation("activation").replace("swish", "silu")
    told = [f"policy.activation={activation}"] * (activation in get_args(Activation))
    told += ["policy.normalizer=none"] * (not config.flag("normalize_observations", True))
    hint = code_hint("Run this where Brax is installed:", lines, f"Then, with what {configs[0].name} tells:")
    raise InputError(problem, hint, ["policy=brax_params.pkl", *told])
