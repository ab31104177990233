"""Files with each library's names, against that library's formulas. TorchRL's are in test_torchrl.py."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit._util.errors import InputError
from evalkit.checkpoints.load import load_checkpoint
from evalkit.policies.task import MisfitError, Task
from evalkit.settings.policy import PolicySettings
from tests.checkpoints.helpers import (
    CONTINUOUS,
    assert_acts_like,
    decide,
    load,
    mlp,
    to_bounds,
)

FRAMES = torch.randint(256, (6, 4, 84, 84), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def state_of(**parts):
    """A state dict with these modules and tensors; ``__`` in a name stands for a dot."""
    state = {}
    for name, part in parts.items():
        name = name.replace("__", ".")
        state |= {name: part} if torch.is_tensor(part) else part.state_dict(prefix=f"{name}.")
    return state


def expected_return(logits, atoms):
    return (logits.unflatten(1, (3, -1)).softmax(2) * atoms).sum(2)


def test_cleanrl_dqn_needs_no_settings_and_says_what_it_assumed(save):
    net = mlp(5, 120, 84, 3, activation=nn.ReLU)
    policy = load(save(state_of(network=net)))
    assert_acts_like(policy, net)
    assert any("relu" in line and "CleanRL" in line for line in policy.assumptions)


def test_cleanrl_c51_acts_on_expected_returns_and_records_its_env(save):
    net, atoms = mlp(5, 120, 84, 33, activation=nn.ReLU), torch.linspace(-9, 9, 11)
    path = save({"model_weights": state_of(atoms=atoms, network=net), "args": {"env_id": "Toy-v0"}})
    assert_acts_like(load(path), lambda x: expected_return(net(x), atoms))
    assert load_checkpoint(PolicySettings(str(path))).env == {"id": "Toy-v0"}


def test_only_cleanrl_s_own_actor_critic_gets_tanh_unasked(save):
    actor, critic = mlp(5, 64, 64, 3), mlp(5, 64, 64, 1)
    assert_acts_like(load(save(nn.ModuleDict({"critic": critic, "actor": actor}).state_dict())), actor)
    for other in ({"actor": actor, "critic": critic}, {"critic": critic, "actor": mlp(5, 32, 32, 3)}):
        with pytest.raises(InputError, match="activation"):
            load(save(nn.ModuleDict(other).state_dict()))


@pytest.mark.parametrize("head", ["fc_mu", "fc_mean"])
def test_cleanrl_s_off_policy_actors_scale_by_their_saved_bounds(head, save):
    net, scale, bias = mlp(5, 16, 16, 2, activation=nn.ReLU), torch.tensor([1.5, 0.25]), torch.tensor([0.0, 0.5])
    heads = {head: net[4]} | ({"fc_logstd": nn.Linear(16, 2)} if head == "fc_mean" else {})
    actor = state_of(fc1=net[0], fc2=net[2], **heads, action_scale=scale, action_bias=bias)
    path = save((actor, mlp(7, 16, 1).state_dict()))
    assert_acts_like(load(path, CONTINUOUS), lambda x: net(x).tanh() * scale + bias)


def test_cleanrl_s_continuous_ppo_is_diagnosed_and_its_online_score_is_labelled(save, cli):
    path = save(state_of(actor_logstd=torch.zeros(1, 1), actor_mean=mlp(3, 64, 64, 1), critic=mlp(3, 64, 64, 1)))
    refused = cli("run", "env=pendulum", f"policy={path}")
    assert refused.code == 2 and "cannot be recovered" in refused.err and "policy.normalizer=online" in refused.err
    result = cli("run", "env=pendulum", f"policy={path}", "policy.normalizer=online", "episodes=2", "--json").json
    assert any("approximate" in line and "cannot be recovered" in line for line in result["warnings"])


def nature_convolutions(frames=4):
    convolutions = [nn.Conv2d(frames, 32, 8, 4), nn.Conv2d(32, 64, 4, 2), nn.Conv2d(64, 64, 3, 1)]
    return [*(step for each in convolutions for step in (each, nn.ReLU())), nn.Flatten()]


@pytest.mark.parametrize("script", ["dqn", "c51", "ppo", "sac"])
def test_cleanrl_s_atari_networks_read_frames_stacked_either_way(script, save):
    atoms = torch.linspace(-9, 9, 11)
    net = nn.Sequential(
        *nature_convolutions(), nn.Linear(3136, 32), nn.ReLU(), nn.Linear(32, 33 if script == "c51" else 3)
    )
    path = save(
        {
            "dqn": state_of(network=net),
            "c51": state_of(network=net, atoms=atoms),
            "ppo": state_of(network=net[:9], actor=net[9], critic=nn.Linear(32, 1)),
            "sac": state_of(conv=nn.Sequential(*net[:5], net[6]), fc1=net[7], fc_logits=net[9]),
        }[script]
    )
    expected = expected_return(net(FRAMES / 255), atoms) if script == "c51" else net(FRAMES / 255)
    for frames in (FRAMES, FRAMES.permute(0, 2, 3, 1)):
        task = Task("Toy-v0", spaces.Box(0, 255, frames.shape[1:], np.uint8), spaces.Discrete(3))
        torch.testing.assert_close(decide(load(path, task), frames).output, expected)
    with pytest.raises(MisfitError, match="84 x 84"):
        load(path)


def test_cleanrl_s_atari_lstm_keeps_its_state(save):
    trunk, lstm, actor = (
        nn.Sequential(*nature_convolutions(1), nn.Linear(3136, 8), nn.ReLU()),
        nn.LSTM(8, 8),
        nn.Linear(8, 3),
    )
    task = Task("Toy-v0", spaces.Box(0, 255, (1, 84, 84), np.uint8), spaces.Discrete(3))
    policy = load(save(state_of(network=trunk, lstm=lstm, actor=actor)), task)
    with torch.no_grad():
        second = policy.act(FRAMES[1:2, :1], policy.act(FRAMES[:1, :1], policy.initial_memory(1)).memory)
    torch.testing.assert_close(second.output, actor(lstm(trunk(FRAMES[:2, :1] / 255))[0][1:]))


def test_a_cleanrl_atari_file_plays_the_game_that_it_records(save, cli):
    pytest.importorskip("ale_py")
    net = nn.Sequential(*nature_convolutions(), nn.Linear(3136, 8), nn.ReLU(), nn.Linear(8, 6 * 5))
    path = save(
        {"model_weights": state_of(network=net, atoms=torch.arange(5.0)), "args": {"env_id": "PongNoFrameskip-v4"}}
    )
    result = cli("run", f"policy={path}", "episodes=1", "env.max_steps=5", "--json").json
    assert (result["env"]["id"], result["episodes"][0]["length"]) == ("PongNoFrameskip-v4", 5)


@pytest.mark.parametrize("atoms", [1, 11])
def test_tianshou_s_dueling_heads(atoms, save):
    trunk, q, v = mlp(5, 16, end=True), mlp(16, 16, 3 * atoms), mlp(16, 16, atoms)
    support = torch.linspace(-9, 9, atoms)
    online = state_of(model__model__model=trunk, model__Q__model=q, model__V__model=v)
    state = {f"policy.{key}": value for key, value in (online | ({"support": support} if atoms > 1 else {})).items()}
    state |= {f"model_old.module.{key.removeprefix('model.')}": -value for key, value in online.items()}

    def q_values(x):
        advantage = q(trunk(x)).unflatten(1, (3, atoms))
        logits = (advantage - advantage.mean(1, keepdim=True) + v(trunk(x))[:, None]).flatten(1)
        return logits if atoms == 1 else expected_return(logits, support)

    assert_acts_like(load(save(state), activation="tanh"), q_values)


def test_tianshou_s_quantiles_are_averaged(save):
    net = mlp(5, 16, 3 * 7)
    path = save(state_of(policy__model__model__model=net, tau_hat=torch.rand(1, 7, 1)))
    assert_acts_like(load(path, activation="tanh"), lambda x: net(x).unflatten(1, (3, 7)).mean(2))


def test_skrl_s_scaler_is_applied_with_its_clip(save):
    net, mean, variance = mlp(5, 16, 2), torch.randn(5).double(), torch.rand(5).double() / 10

    def scaler(mean, variance):
        return {"running_mean": mean, "running_variance": variance, "current_count": torch.tensor(9.0)}

    agent = {
        "policy": state_of(log_std_parameter=torch.zeros(2), net=net),
        "value": state_of(net=mlp(5, 16, 1)),
        "observation_preprocessor": scaler(mean, variance),
        "state_preprocessor": scaler(torch.zeros(9), torch.ones(9)),
        "value_preprocessor": scaler(torch.zeros(1), torch.ones(1)),
    }
    policy = load(save(agent), CONTINUOUS, activation="tanh", squash="tanh")
    assert_acts_like(
        policy, lambda x: to_bounds(net(((x - mean) / (variance.sqrt() + 1e-8)).clamp(-5, 5).float()).tanh())
    )


def test_a_prt_rl_folder_is_one_checkpoint(save, tmp_path):
    trunk, head = mlp(5, 16, end=True), mlp(16, 3)[0]
    state = state_of(network=trunk, actor_head__logits=head, critic_head__v=nn.Linear(16, 1))
    save({"type": "PPOPolicy", "format_version": 1, "state_dict": state})
    save({"algo": "PPO", "agent_format_version": 1}, "agent.pt")
    assert load_checkpoint(PolicySettings(str(tmp_path))).format == "prt_rl"
    assert_acts_like(load(tmp_path, activation="tanh"), nn.Sequential(trunk, head))
