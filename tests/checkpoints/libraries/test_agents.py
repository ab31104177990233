"""Each library's layout against its formulas, written out in torch."""

import json
import shutil
from dataclasses import replace

import pytest
import torch
from gymnasium import spaces
from torch import nn

from evalkit.policies.task import MisfitError
from tests.checkpoints.helpers import (
    CONTINUOUS,
    DISCRETE,
    OBSERVATIONS,
    assert_plays_like,
    clipped,
    decide,
    load,
    mlp,
    refusal,
    suggested,
    to_bounds,
)
from tests.checkpoints.libraries import agents

MEMORIES = {"none": lambda inputs: None, "gru": lambda inputs: nn.GRU(inputs, 6), "lstm": lambda n: nn.LSTM(n, 6, 2)}
with_each_memory = pytest.mark.parametrize("memory", MEMORIES.values(), ids=MEMORIES)
ISAAC_LAB_YAML = """\
clip_actions: 0.5
empirical_normalization: null
obs_groups: !!python/object:dataclasses._MISSING_TYPE {}
joints: !!python/object/apply:builtins.slice [null, null, null]
hook: !!python/object/apply:pathlib.Path.touch [ran]
policy:
  class_name: ActorCritic
  actor_obs_normalization: {}
  actor_hidden_dims: !!python/tuple [12, 8]
  activation: !!python/name:torch.nn.modules.activation.ELU ''
"""


def check(agent, then, task=CONTINUOUS, **settings):
    policy = load(agent.path, task, **settings)
    assert_plays_like(policy, lambda x: then(agent.output(x)))
    return policy


def scaled(output):
    return to_bounds(output.clamp(-1, 1))


def edit(path, change):
    saved = torch.load(path, weights_only=False)
    change(saved)
    torch.save(saved, path)


@with_each_memory
@pytest.mark.parametrize("version", [2, 3, 6])
def test_rsl_rl(version, memory, tmp_path):
    agent = agents.rsl_rl(tmp_path, version, memory(5))
    check(agent, clipped)
    agent.config.unlink()
    assert suggested(refusal(agent.path, CONTINUOUS)).keys() == {"activation"}
    check(agent, clipped, activation="elu")


def test_tensors_that_were_saved_from_a_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:1")
    agent = agents.rsl_rl(tmp_path)
    assert b"cuda:1" in agent.path.read_bytes()
    check(agent, clipped)


def test_isaac_lab_s_python_tags_are_read_and_never_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    agent = agents.rsl_rl(tmp_path)
    agent.config.write_text(ISAAC_LAB_YAML)
    check(agent, lambda output: clipped(output.clamp(-0.5, 0.5)))
    assert not (tmp_path / "ran").exists()


def test_only_its_config_tells_rsl_rl_s_beta_from_a_gaussian(tmp_path):
    def beta_mean(output):
        alpha, beta = (nn.functional.softplus(output) + 1).chunk(2, 1)
        return clipped(6 * alpha / (alpha + beta) - 3)

    head = {"class_name": "BetaDistribution", "action_range": (-3.0, 3.0)}
    check(agent := agents.rsl_rl(tmp_path, 6, halves=True, distribution_cfg=head), beta_mean)
    agent.config.unlink()
    assert suggested(refusal(agent.path, CONTINUOUS, activation="elu")) == {"squash": "<clip|beta>"}
    check(agent, lambda output: clipped(output[:, :2]), activation="elu", squash="clip")


def test_rsl_rl_samples_with_its_saved_spread(tmp_path):
    agent = agents.rsl_rl(tmp_path)
    edit(agent.path, lambda saved: saved["model_state_dict"]["std"].fill_(0.3))
    one_deviation = torch.special.ndtr(torch.ones(len(OBSERVATIONS), 2).double())
    drawn = decide(load(agent.path, replace(CONTINUOUS, deterministic=False)), noise=one_deviation).action
    torch.testing.assert_close(drawn, clipped(agent.output(OBSERVATIONS) + 0.3))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"class_name": "ActorCriticCNN"}, "ActorCriticCNN"),
        ({"activation": "squareplus"}, "squareplus"),
        ({"actor_hidden_dims": [12, 9]}, "[12, 9"),
        ({"actor_hidden_dims": "wide"}, "actor_hidden_dims"),
    ],
)
def test_a_config_that_cannot_be_followed_is_refused_by_name(options, named, tmp_path):
    error = refusal(agents.rsl_rl(tmp_path, **options).path, CONTINUOUS)
    assert named in error.message and "agent.yaml" in error.message


@pytest.mark.parametrize("text", ["policy: [", "- a list", "a: " + "x" * 300_000])
def test_a_config_that_cannot_be_read_is_not_passed_over(text, tmp_path):
    agent = agents.rsl_rl(tmp_path)
    agent.config.write_text(text)
    assert "agent.yaml" in refusal(agent.path, CONTINUOUS, activation="elu").message


def test_an_activation_against_the_config_s_is_used_with_a_warning(tmp_path):
    assert "records elu" in load(agents.rsl_rl(tmp_path).path, CONTINUOUS, activation="relu").warnings[0]


@pytest.mark.parametrize(
    ("make", "part"),
    [(agents.rsl_rl, "model_state_dict"), (agents.rl_games, "model"), (agents.sample_factory, "model")],
)
def test_every_tensor_is_accounted_for_and_none_that_acts_may_be_lost(make, part, tmp_path):
    agent = make(tmp_path)
    whole = torch.load(agent.path, weights_only=False)[part]
    edit(agent.path, lambda saved: saved.update({part: whole | {"estimator.gain": torch.ones(5)}}))
    assert "estimator.gain" in refusal(agent.path, CONTINUOUS).message
    for name in [name for name in whole if name.endswith(("weight", "bias")) and "critic" not in name][:4]:
        rest = {key: value for key, value in whole.items() if key != name}
        edit(agent.path, lambda saved, rest=rest: saved.update({part: rest}))
        assert "incomplete" in refusal(agent.path, CONTINUOUS).message


@with_each_memory
@pytest.mark.parametrize("separate", [False, True])
def test_rl_games(memory, separate, tmp_path):
    agent = agents.rl_games(tmp_path, memory(8), separate=separate)
    check(agent, scaled)
    agent.config.unlink()
    check(agent, scaled, activation="selu")


def test_rl_games_with_discrete_actions_and_its_memory_first(tmp_path):
    check(agents.rl_games(tmp_path, nn.LSTM(5, 6), before_mlp=True, task=DISCRETE), torch.clone, DISCRETE)


def test_rl_games_clips_as_its_config_says(tmp_path):
    check(agents.rl_games(tmp_path, config={"clip_actions": False}), clipped)
    agent = agents.rl_games(tmp_path, env={"clip_observations": 2.0, "clip_actions": 0.5})
    assert_plays_like(load(agent.path, CONTINUOUS), lambda x: clipped(agent.output(x.clamp(-2, 2)).clamp(-1, 1) / 2))


def test_rl_games_statistics_keep_their_formula_beside_any_network(save):
    net, (statistics, normalise) = mlp(5, 8, 2), agents.running(5)
    path = save({"actor": agents.state({"trunk": net}), "running_mean_std": statistics})
    assert_plays_like(load(path, CONTINUOUS, activation="tanh", squash="none"), lambda x: net(normalise(x)))


def test_a_key_vouches_for_the_actor_of_a_fork(tmp_path):
    agent = agents.rsl_rl(tmp_path)
    edit(agent.path, lambda saved: saved["model_state_dict"].update(gain=torch.ones(9)))
    assert "gain" in check(agent, clipped, key="actor").warnings[0]
    assert "does not apply" in refusal(agent.path, CONTINUOUS, key="critic").message


def test_rl_games_order_is_not_guessed_where_both_fit(tmp_path):
    task = replace(CONTINUOUS, observation_space=spaces.Box(-1, 1, (8,)))
    agent = agents.rl_games(tmp_path, nn.GRU(8, 8), task=task)
    agent.config.unlink()
    assert "before or after" in refusal(agent.path, task, activation="selu").message


@with_each_memory
@pytest.mark.parametrize("separate", [False, True])
def test_sample_factory(memory, separate, tmp_path):
    check(agents.sample_factory(tmp_path, memory(8), separate), clipped)


def test_sample_factory_scales_observations_before_its_statistics(tmp_path):
    agent = agents.sample_factory(tmp_path, obs_subtract_mean=1.0, obs_scale=4.0)
    assert_plays_like(load(agent.path, CONTINUOUS), lambda x: clipped(agent.output((x - 1) / 4)))
    agent.config.write_text(json.dumps({"nonlinearity": "tanh", "use_rnn": True}))
    assert "use_rnn" in refusal(agent.path, CONTINUOUS).message


def test_d3rlpy(tmp_path):
    check(agents.d3rlpy(tmp_path), lambda output: clipped(output.tanh()))
    assert "bcq" in refusal(agents.d3rlpy(tmp_path, algorithm="bcq").path, CONTINUOUS).message


@pytest.mark.parametrize("memory", ["none", "lstm"])
def test_rllib_has_its_filter_whichever_part_is_named(memory, tmp_path):
    agent = agents.rllib(tmp_path, MEMORIES[memory](8))
    weights = next(agent.path.rglob("module_state.pkl"))
    for path in (agent.path, weights.parent, weights):
        check(agent._replace(path=path), scaled)
    alone = load(shutil.copytree(weights.parent, tmp_path / "module"), CONTINUOUS)
    assert "not filtered" in alone.assumptions[0]


def test_what_rllib_s_folder_cannot_give_is_refused_by_name(tmp_path):
    agent = agents.rllib(tmp_path, connector="train.StackFrames")
    assert "train.StackFrames" in refusal(agent.path, CONTINUOUS).message
    agents.rllib(tmp_path).config.unlink()
    assert "MeanStdFilter/state.pkl is missing" in refusal(agent.path, CONTINUOUS).message
    module = next(agent.path.rglob("default_policy"))
    shutil.copytree(module, module.with_name("opponent"))
    assert "default_policy, opponent" in refusal(agent.path, CONTINUOUS).message
    (agent.path / "policies").mkdir()
    assert "old API stack" in refusal(agent.path, CONTINUOUS).message


def test_flax_has_its_own_gelu_and_leaves_adam_s_moments_out(tmp_path):
    agent = agents.flax(tmp_path, activation=lambda: nn.GELU("tanh"))
    assert suggested(refusal(agent.path, CONTINUOUS)).keys() == {"activation", "squash"}
    check(agent, clipped, activation="gelu", squash="clip")


def test_brax(tmp_path):
    check(agents.brax(tmp_path), lambda output: clipped(output.tanh()), activation="tanh")


def test_a_misfit_shows_both_shapes(tmp_path):
    error = refusal(agents.rsl_rl(tmp_path).path, DISCRETE)
    assert isinstance(error, MisfitError) and "2 outputs" in error.message and "3 discrete" in error.message


def test_rsl_rl_s_statistics_are_not_applied_against_its_config(tmp_path):
    agents.rsl_rl(tmp_path, version=2)
    (tmp_path / "params/agent.yaml").write_text("empirical_normalization: false\npolicy: {activation: elu}")
    assert "empirical_normalization to False" in refusal(tmp_path / "model_70.pt", CONTINUOUS).message
