from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from torch import nn

import evalkit
from tests.toys import mlp, play_plainly

SAMPLE = Path(__file__).parents[1] / "samples" / "policy-v1.pt"


def test_a_saved_policy_needs_no_setting_and_loads_with_weights_only(tmp_path):
    network = nn.Sequential(mlp(3, 8), nn.LayerNorm(8), nn.LeakyReLU(0.3), nn.Dropout(0.5), mlp(8, 1))
    statistics = {"mean": [0.1, 0.2, 0.3], "std": [1, 2, 0.5], "clip": 1.5}
    env = {"id": "Pendulum-v1", "kwargs": {"g": 5.0, "max_episode_steps": 20}}
    evalkit.save_policy(network, tmp_path / "p.pt", env, squash="tanh", normalizer=statistics, step=7)
    assert torch.load(tmp_path / "p.pt", weights_only=True)["format_version"] == 1

    def act(observation):
        features = np.clip((observation - statistics["mean"]) / statistics["std"], -1.5, 1.5)
        return 2 * network.eval()(torch.tensor(features).float()).tanh().detach().numpy()

    result = evalkit.evaluate(tmp_path / "p.pt", episodes=2)
    expected = [play_plainly(gymnasium.make(env["id"], **env["kwargs"]), act, seed)[0] for seed in range(2)]
    np.testing.assert_allclose(result.episodes.returns, expected, rtol=1e-5)
    assert (result.policy["format"], result.policy["step"]) == ("evalkit", 7)


@pytest.mark.parametrize(
    ("network", "env", "message"),
    [
        (mlp(5, 2), "cartpole", "does not fit CartPole-v1"),
        (mlp(3, 1), "pendulum", "needs squash"),
        (nn.Sequential(nn.Bilinear(2, 2, 2)), "cartpole", "cannot save a policy that holds Bilinear"),
    ],
)
def test_what_could_not_be_played_is_not_saved(tmp_path, network, env, message):
    with pytest.raises(evalkit.InputError, match=message):
        evalkit.save_policy(network, tmp_path / "p.pt", env)
    assert not list(tmp_path.iterdir())


def test_another_env_is_refused_with_the_one_that_is_recorded(cli):
    ran = cli("run", f"policy={SAMPLE}", "env=acrobot")
    assert ran.code == 2
    assert "shape (3,)   shape (6,)" in ran.err
    assert ran.err.rstrip().endswith("env=Pendulum-v1")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda payload: payload.update(format_version=2), "Upgrade evalkit"),
        (lambda payload: payload["layers"][0]["weights"].popitem(), "damaged"),
        (lambda payload: payload["layers"][0].update(type="Popen"), "damaged"),
        (lambda payload: payload["env"].update(wrappers=[{"_target_": "os.system"}]), "os.system"),
        (lambda payload: payload["env"].update(id="os:getcwd"), "can't choose code"),
    ],
)
def test_a_newer_damaged_or_code_naming_file_is_refused(tmp_path, change, message):
    payload = torch.load(SAMPLE, weights_only=True)
    change(payload)
    torch.save(payload, tmp_path / "p.pt")
    with pytest.raises(evalkit.InputError, match=message):
        evalkit.evaluate(tmp_path / "p.pt", episodes=1)


def test_the_kept_sample_of_version_1_plays_as_it_did():
    kept = evalkit.load_result(SAMPLE.with_name("result-v1.json"))
    result = evalkit.evaluate(SAMPLE, episodes=len(kept.episodes), deterministic=False)
    np.testing.assert_allclose(result.episodes.returns, kept.episodes.returns, rtol=1e-5)
    assert np.array_equal(result.episodes.first_obs_hash, kept.episodes.first_obs_hash)
