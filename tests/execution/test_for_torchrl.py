import pytest
import torch
from sb3_contrib import RecurrentPPO
from torchrl.envs import GymEnv, TransformedEnv, check_env_specs

import evalkit
from tests.envs.batches import simulators
from tests.toys import mlp


def first_returns(rollout):
    is_over = rollout["next", "done"].cumsum(-2) - rollout["next", "done"].long() > 0
    return rollout["next", "reward"].masked_fill(is_over, 0).sum(-2).flatten().tolist()


@pytest.mark.parametrize("env", ["acrobot", {"id": "CartPole-v1", "backend": "envpool"}, simulators.sync])
def test_torchrls_rollout_plays_the_runs_episodes(env):
    policy = mlp(1, 8, 2) if callable(env) else "demo"
    handed = evalkit.to_torchrl(env, num_envs=3, seed=4)
    rollout = handed.rollout(500, evalkit.to_torchrl(env, policy), break_when_any_done=False)
    assert first_returns(rollout) == pytest.approx(evalkit.evaluate(policy, env, episodes=3, seed=4).episodes.returns)
    check_env_specs(handed)
    handed.close()


def test_a_memory_is_carried_and_cleared(tmp_path):
    model = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", seed=1, policy_kwargs={"lstm_hidden_size": 8})
    model.policy.action_net.weight.data *= 100
    model.save(path := tmp_path / "memory.zip")
    lengths = evalkit.evaluate(path, "cartpole", episodes=4).episodes.length
    actor = evalkit.to_torchrl("cartpole", path)
    for env in (actor.make_env(), evalkit.to_torchrl("cartpole").append_transform(actor.make_tensordict_primer())):
        ends = env.rollout(int(lengths.sum()), actor, break_when_any_done=False)["next", "done"].flatten().nonzero()
        assert (ends.flatten() + 1).tolist() == lengths.cumsum().tolist()
    own = GymEnv("CartPole-v1")
    with pytest.raises(evalkit.InputError, match="make_tensordict_primer"):
        own.rollout(5, evalkit.to_torchrl(own, path))
    own = TransformedEnv(own, actor.make_tensordict_primer())
    assert (
        len(own.rollout(500, evalkit.to_torchrl(own, path), tensordict=own.reset(seed=0), auto_reset=False))
        == lengths[0]
    )


def test_a_checkpoint_acts_in_a_torchrl_environment_of_ones_own():
    env = simulators.torchrl_grid()
    network = torch.nn.Linear(1, 2, bias=False)
    network.weight.data = torch.tensor([[1.0], [-1.0]])
    actor = evalkit.to_torchrl(env, network)
    env.set_seed(0)
    rollout = env.rollout(1, actor)
    assert torch.equal(rollout["action"][..., 1], (rollout["observation"][..., 0] < 0).long())


def test_a_batch_with_one_seed_is_refused():
    with pytest.raises(evalkit.InputError, match="one seed for all its rows"):
        evalkit.to_torchrl(simulators.Arrays)
