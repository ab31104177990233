"""A batch of games, against TorchRL's own rollout."""

import numpy as np
import pytest
import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl.envs import MarlGroupMapType, RewardScaling, TransformedEnv, VmasEnv
from torchrl.modules import MultiAgentMLP, ProbabilisticActor

import evalkit

ROWS, STEPS = 6, 12


def make(num_envs, scenario="balance", **more):
    return VmasEnv(scenario, num_envs=num_envs, max_steps=STEPS, **more)


def rolled_out(env, actor, group="agents"):
    """Each row's return for each agent."""
    env.set_seed(0)
    with torch.no_grad():
        after = env.rollout(STEPS, actor, break_when_any_done=False, break_when_all_done=True)["next"]
    assert not after["done"][:, :-1].any()
    return after[group, "reward"].double().sum(1)[..., 0].numpy()


def by_agent(result, names):
    return np.transpose([result.episodes.metrics[f"return_{name}"] for name in names])


def network(*sizes):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(*sizes), nn.Tanh())


def test_a_shared_network_plays_every_agent_and_resumes(cli):
    torch.save(shared := network(18, 2), "shared.pt")
    run = [
        "run",
        "env=torchrl.envs:VmasEnv",
        f"env.kwargs={{scenario:navigation,max_steps:{STEPS}}}",
        "policy=shared.pt",
    ]
    run += [f"num_envs={ROWS}", "out=out", "metrics.moved={key:agents.info.pos_rew.0}"]
    assert cli(*run, "episodes=3").code == 0
    ran, result = cli(*run, f"episodes={ROWS}"), evalkit.load_result("out")
    env = make(ROWS, "navigation")
    expected = rolled_out(env, TensorDictModule(shared, [("agents", "observation")], [("agents", "action")]))
    np.testing.assert_allclose(by_agent(result, env.group_map["agents"]), expected, atol=1e-5)
    np.testing.assert_allclose(result.episodes.returns, expected.mean(1), atol=1e-5)
    assert result.timing["episodes_reused"] == 3 and result.episodes.truncated.all() and "agent_3" in ran.out
    assert result.episodes.metrics["moved"].any()


@pytest.mark.parametrize("is_shared", [True, False])
def test_torchrls_actor_for_a_group_plays_and_raw_rewards_are_scored(is_shared):
    def scaled(num_envs):
        env = make(num_envs, continuous_actions=False)
        return TransformedEnv(env, RewardScaling(0, 10, in_keys=[env.reward_key]))

    torch.manual_seed(0)
    logits = MultiAgentMLP(16, 9, n_agents=3, centralized=False, share_params=is_shared, depth=1, num_cells=8)
    actor = ProbabilisticActor(
        TensorDictModule(logits, [("agents", "observation")], [("agents", "logits")]),
        in_keys={"logits": ("agents", "logits")},
        out_keys=[("agents", "action")],
        distribution_class=torch.distributions.Categorical,
        default_interaction_type="mode",
    )
    result = evalkit.evaluate(actor, scaled, num_envs=ROWS, episodes=ROWS)
    expected = rolled_out(make(ROWS, continuous_actions=False), actor)
    np.testing.assert_allclose(result.episodes.returns, expected.mean(1), atol=1e-4)


def test_groups_can_be_opponents_and_agents_may_differ():
    chaser, prey = network(16, 2), network(14, 2)
    settings = {"env__kwargs": {"scenario": "simple_tag", "shape_adversary_rew": True}, "num_envs": ROWS}
    result = evalkit.evaluate(chaser, make, env__agents="adversary_*", opponent=prey, episodes=ROWS, **settings)

    def both(tensordict):
        for group, own in (("adversary", chaser), ("agent", prey)):
            tensordict[group, "action"] = own(tensordict[group, "observation"])
        return tensordict

    ours, theirs = (rolled_out(make(ROWS, **settings["env__kwargs"]), both, group) for group in ("adversary", "agent"))
    np.testing.assert_allclose(result.episodes.returns, ours.mean(1), atol=1e-4)
    assert result.episodes.metrics["win"].tolist() == (ours.mean(1) > theirs[:, 0]).tolist()
    unlike = {"scenario": "simple_tag", "group_map": MarlGroupMapType.ALL_IN_ONE_GROUP}
    together, apart = (
        evalkit.evaluate("random", make, env__kwargs=kwargs, num_envs=3, episodes=3).episodes
        for kwargs in (unlike, {"scenario": unlike["scenario"]})
    )
    assert together == apart and together.distinct() == 3
