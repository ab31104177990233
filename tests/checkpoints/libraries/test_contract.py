"""What holds for every library's files: the public contract, sweeps, a run's identity, and damage."""

import random
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from torch import nn

from evalkit._util.errors import InputError
from evalkit.testing import check_format
from tests.checkpoints.helpers import load, refusal, task_of
from tests.checkpoints.libraries import agents

PENDULUM = task_of("Pendulum-v1")
SHORT = ["env=Pendulum-v1", "env.max_steps=5", "episodes=2", "workers=1"]
MAKERS = {
    "rsl_rl": lambda folder, task: agents.rsl_rl(folder, 6, nn.LSTM(3, 6, 2), task),
    "rl_games": lambda folder, task: agents.rl_games(folder, nn.GRU(8, 6), task=task),
    "sample_factory": lambda folder, task: agents.sample_factory(folder, nn.GRU(8, 6), task=task),
    "rllib": lambda folder, task: agents.rllib(folder, nn.LSTM(8, 6), task),
    "d3rlpy": agents.d3rlpy,
    "keras": agents.keras,
    "keras h5": partial(agents.keras, name="actor.h5"),
    "flax": agents.flax,
    "brax": agents.brax,
}
SETTINGS = {"flax": {"activation": "tanh", "squash": "tanh"}, "brax": {"activation": "tanh"}}


def made(name, folder):
    folder.mkdir(parents=True, exist_ok=True)
    return MAKERS[name](folder, task=PENDULUM)


@pytest.mark.parametrize("name", MAKERS)
def test_the_contract_of_a_format(name, tmp_path):
    settings = {f"policy.{key}": value for key, value in SETTINGS.get(name, {}).items()} | {"env.max_steps": 20}
    check_format(name.split()[0], made(name, tmp_path).path, "Pendulum-v1", **settings)


def test_a_sweep_finds_each_checkpoint_once(cli):
    paths = [made(name, Path("runs", name)).path for name in MAKERS]
    for name, settings in SETTINGS.items():
        agents.written(Path(f"{paths[list(MAKERS).index(name)]}.yaml"), {"policy": settings})
    for name in ("agent", "env"):
        agents.written(Path(f"runs/rsl_rl/params/{name}.pkl"), {"seed": 1})
    Path("runs/rsl_rl/params/env.yaml").touch()
    ran = cli("run", "policy=runs", *SHORT, "--json")
    assert ran.code == 0 and "left out" not in ran.err, ran.err
    assert sorted(Path(row["policy_path"]) for row in ran.json["rows"]) == sorted(paths)


@pytest.mark.parametrize("name", ["rsl_rl", "rl_games", "sample_factory", "rllib"])
def test_a_side_file_is_part_of_the_run(name, cli):
    agent = made(name, Path("run"))
    arguments = ["run", f"policy={agent.path}", *SHORT, "out=out"]
    assert cli(*arguments).code == 0
    agent.config.write_bytes(agent.config.read_bytes() + b"\n")
    again = cli(*arguments)
    assert again.code == 2 and "has changed" in again.err


@pytest.mark.parametrize("name", MAKERS)
def test_damage_gives_a_message_and_no_traceback(name, tmp_path):
    path, settings, draws = made(name, tmp_path).path, SETTINGS.get(name, {}), random.Random(0)
    for file in list(path.rglob("*.pkl")) or [path]:
        whole = file.read_bytes()
        for share in (0, 0.1, 0.6, 0.95):
            file.write_bytes(whole[: int(share * len(whole))])
            assert refusal(path, PENDULUM, **settings).code == "damaged"
        for at in draws.sample(range(len(whole)), 8):
            file.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
            with suppress(InputError):  # without a checksum, a changed weight is still a weight
                load(path, PENDULUM, **settings)
        file.write_bytes(whole)
