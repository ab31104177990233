"""Q-tables, and the files that are refused with a few lines of Python."""

import json
import pickle
import zipfile
from collections import defaultdict
from pathlib import Path

import gymnasium
import h5py
import msgpack
import numpy as np
import pytest
import torch
from gymnasium import spaces

from evalkit.policies.task import MisfitError, Task
from evalkit.testing import check_format
from tests.checkpoints.helpers import decide, load, printed_code, printed_command, refusal, returns_of

RANDOM = np.random.default_rng(0)
VALUES = RANDOM.normal(size=(4, 2, 3))
PAIRS = Task("Toy-v0", spaces.Tuple([spaces.Discrete(4), spaces.Discrete(2)]), spaces.Discrete(3))
STATES = list(np.ndindex(4, 2))
TABLES = {
    "array": VALUES,
    "dict": {state: VALUES[state] for state in STATES},
    "defaultdict": defaultdict(list, {(a, bool(b)): list(VALUES[a, b]) for a, b in STATES}),
    "state and action": {(state, action): VALUES[state][action] for state in STATES for action in range(3)},
    "dict of dicts": {state: dict(enumerate(VALUES[state])) for state in STATES},
    "text keys": {str(state): VALUES[state] for state in STATES},
    "among others": {"q_table": VALUES, "rewards": np.zeros(9), "gamma": 0.9},
}


def pickled(path, value):
    Path(path).write_bytes(pickle.dumps(value))
    return path


def plain_returns(env_id, act):
    with gymnasium.make(env_id) as env:
        for seed in range(2):
            observation, total, is_over = env.reset(seed=seed)[0], 0.0, False
            while not is_over:
                observation, reward, *ends, _ = env.step(act(observation))
                total, is_over = total + reward, any(ends)
            yield total


@pytest.mark.parametrize("container", ["pkl", "npy"])
@pytest.mark.parametrize("table", TABLES.values(), ids=TABLES)
def test_a_table_plays_each_state_s_best_action(table, container, tmp_path):
    path = tmp_path / f"agent.{container}"
    (np.save if container == "npy" else pickled)(path, table)
    actions = decide(load(path, PAIRS), tuple(torch.tensor(STATES).T)).action
    assert actions.tolist() == VALUES.argmax(2).ravel().tolist()


def test_a_missing_state_and_a_tie_give_the_first_action(tmp_path):
    policy = load(pickled(tmp_path / "q.pkl", {(1, 0): [0, 5, 5], (2, 0): [0, 0, 1]}), PAIRS)
    assert decide(policy, (torch.arange(4), torch.zeros(4).long())).action.tolist() == [0, 1, 2, 0]
    assert "2 of 8 states" in policy.assumptions[-1]


def test_a_table_for_other_states_or_with_nan_is_refused(tmp_path):
    for table in (VALUES[:3], {(9, 0): [1, 2, 3]}, {(1, 0): [1, 2]}):
        assert isinstance(refusal(pickled(tmp_path / "q.pkl", table), PAIRS), MisfitError)
    assert "NaN" in refusal(pickled(tmp_path / "q.pkl", VALUES * np.nan), PAIRS).message


def test_an_array_that_claims_more_than_it_holds_is_refused(tmp_path):
    with (tmp_path / "q.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": (2**40, 3)})
    assert refusal(tmp_path / "q.npy", PAIRS).code == "damaged"


def test_a_table_keeps_the_contract_and_is_swept_without_the_logs_beside_it(cli):
    table = RANDOM.normal(size=(500, 6))
    np.save("q_table_1.npy", table)
    check_format("q_table", "q_table_1.npy", "Taxi-v4", lambda state: table[state].argmax(), episodes=3)
    pickled("taxi.pkl", {"qtable": table})
    np.save("q_rewards.npy", np.ones(9))
    rows = cli("run", "policy=.", "env=Taxi-v4", "episodes=1", "workers=1", "--json").json["rows"]
    assert [Path(row["policy_path"]).name for row in rows] == ["q_table_1.npy", "taxi.pkl"]


def test_the_function_for_a_binned_table_works_as_printed(cli):
    table = RANDOM.normal(size=(3, 3, 6, 6, 2))
    np.save("it's q.npy", table)
    refused = cli("run", "policy=it's q.npy", "env=CartPole-v1", "episodes=2", "--json")
    assert "binned" in refused.err and cli(*printed_command(refused.err)).code == 2
    Path("my_policy.py").write_text(printed_code(refused.err))
    ends, high = ["policy.kwargs.low=[-2,-2,-0.2,-2]", "policy.kwargs.high=[2,2,0.2,2]"], np.array([2, 2, 0.2, 2])

    def act(observation):
        edges = (np.linspace(-end, end, bins + 1)[1:-1] for end, bins in zip(high, table.shape, strict=False))
        return table[tuple(map(np.digitize, observation, edges))].argmax()

    assert returns_of(cli(*printed_command(refused.err, *ends))) == list(plain_returns("CartPole-v1", act))


def test_the_function_for_loose_matrices_works_as_printed_even_on_a_narrow_terminal(cli, monkeypatch):
    shapes = {"W1": (8, 3), "b1": 8, "W2": (1, 8), "b2": 1, "obs_mean": 3}
    saved = {name: RANDOM.normal(size=shape) for name, shape in shapes.items()} | {"obs_std": np.array([1, 2, 3.0])}
    np.savez("best.npz", **saved)
    arguments = ["run", "policy=best.npz", "env=Pendulum-v1", "episodes=2", "--json"]
    assert "<the activation of x>" in cli(*arguments).err
    with monkeypatch.context() as terminal:
        for name, value in {"FORCE_COLOR": "1", "NO_COLOR": "1", "COLUMNS": "30"}.items():
            terminal.setenv(name, value)
        refused = cli(*arguments, "policy.activation=tanh")
    Path("my_policy.py").write_text(printed_code(refused.err))

    def act(observation):
        hidden = np.tanh(saved["W1"] @ ((observation - saved["obs_mean"]) / saved["obs_std"]) + saved["b1"])
        return 2 * np.tanh(saved["W2"] @ hidden + saved["b2"])

    ran = cli(*printed_command(refused.err, "policy.squash=tanh"))
    assert returns_of(ran) == pytest.approx(list(plain_returns("Pendulum-v1", act)), rel=1e-3)


def test_the_function_for_sbx_keeps_the_statistics_beside_it(cli):
    with zipfile.ZipFile("td3.zip", "w") as archive:
        archive.writestr("data", json.dumps({"policy_class": {"__module__": "sbx.td3.policies"}}))
        archive.writestr("_stable_baselines3_version", "2.7")
    Path("vecnormalize.pkl").touch()
    refused = cli("run", "policy=td3.zip", "env=Pendulum-v1")
    assert "sbx.TD3.load('td3.zip')" in printed_code(refused.err)
    assert printed_command(refused.err)[-2:] == ["policy=my_policy:make", "policy.normalizer=vecnormalize.pkl"]


def test_an_orbax_folder_is_refused_with_an_export(tmp_path):
    (tmp_path / "_METADATA").touch()
    error = refusal(tmp_path)
    assert "Orbax" in error.message and error.retry_with == ("policy=policy.msgpack",)
    compile(printed_code(error.hint), "printed", "exec")


@pytest.mark.parametrize(
    ("name", "write", "said"),
    [
        ("log.npy", lambda path: np.save(path, np.ones(9)), "plain arrays"),
        ("words.npy", lambda path: np.save(path, ["a", "b"]), "no network"),
        ("log.npz", lambda path: np.savez(path, a=np.ones((7, 7)), b=np.array([{}])), "plain arrays"),
        ("map.msgpack", lambda path: path.write_bytes(msgpack.packb({"lr": 0.1})), "no Flax layers"),
        ("list.msgpack", lambda path: path.write_bytes(msgpack.packb([[0.1, 0.2]])), "msgpack list"),
        ("q.json", lambda path: path.write_text('{"0": [1, 2]}'), "JSON"),
        ("q.pkl", lambda path: path.write_bytes(pickle.dumps({0: [1, 2]}, 0)), "protocol 0"),
        ("data.h5", lambda path: h5py.File(path, "w").close(), "HDF5"),
        ("saved_model.pb", lambda path: path.write_bytes(b"\x08\x01\x12\x00"), "TensorFlow"),
    ],
)
def test_an_intact_file_is_called_what_it_is(name, write, said, tmp_path):
    write(tmp_path / name)
    error = refusal(tmp_path / name)
    assert said in error.message and "damaged" not in error.message and error.code != "damaged"
