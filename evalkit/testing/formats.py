"""The contract of a checkpoint format."""

import shutil
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gymnasium
import numpy as np

from evalkit._util.errors import InputError
from evalkit.api import evaluate
from evalkit.checkpoints.formats.known import FORMATS, format_of
from evalkit.checkpoints.safe_io.detection import Glimpse
from evalkit.testing.common import alike_at_any_parallelism, expect, must_run

_STRANGERS = {"empty": b"", "notes.txt": b"Some notes.\n", "noise.bin": bytes(range(255, -1, -1))}


def check_format(
    name: str, file: str | PathLike[str], env: str, act: Callable[[Any], Any] | None = None, **settings: Any
) -> None:
    """Check a registered format on a file of it, which plays ``env``.

    It must claim the file and no stranger's, play the same episodes at any parallelism and from a copy with its side
    files, and refuse half of the file, or of each file in a folder.

    Args:
        act: The saving library's own action for an observation. A plain loop with it must score the same.
        **settings: As for ``evalkit.evaluate``.
    """
    path = Path(file)
    with must_run(f"recognising {path}"):
        found = format_of(path)
    expect(found == name, f"{path} is taken for {found}, not for {name}")
    result = alike_at_any_parallelism(path, env, **settings)
    if act is not None:
        with gymnasium.make(result.env["id"], **result.env["kwargs"]) as plain:
            returns = [_play_plainly(plain, act, seed) for seed in result.episodes.env_seed.tolist()]
        ours = result.episodes.returns.tolist()
        expect(np.allclose(ours, returns, rtol=1e-4), f"it scores {ours}, and a plain loop with act {returns}")
    with TemporaryDirectory() as folder:
        for stranger, contents in _STRANGERS.items():
            (other := Path(folder, stranger)).write_bytes(contents)
            expect(not FORMATS[name].matches(Glimpse(other)), f"it claims a file that is not its own: {stranger}")
        for source in (path, *map(Path, result.policy["side_files"])):
            (copy := _within(folder, source)).parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, copy)
        with must_run("playing a copy of the file and of the side files that it names"):
            moved = evaluate(_within(folder, path), env, **{"episodes": len(result.episodes)} | settings)
        expect(
            moved.episodes == result.episodes, "a copy plays otherwise: does it read a side file that it doesn't name?"
        )
        for part in filter(Path.is_file, [half := _within(folder, path), *half.rglob("*")]):
            part.write_bytes(part.read_bytes()[: part.stat().st_size // 2])
        try:
            evaluate(half, env, **settings | {"episodes": 1})
        except InputError:
            return
    raise AssertionError(f"the first half of {path} was played as if it were whole")


def _within(folder: str, path: Path) -> Path:
    return Path(folder, "copy", *path.resolve().parts[1:])


def _play_plainly(env: gymnasium.Env, act: Callable[[Any], Any], seed: int) -> float:
    observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
    while not is_over:
        observation, reward, terminated, truncated, _ = env.step(act(observation))
        total, is_over = total + float(reward), terminated or truncated
    return total
