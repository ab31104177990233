import shlex
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import scipy.stats
import torch

import evalkit
from evalkit.evaluators.robustness.settings import DEFAULT_LEVELS
from tests.toys import Counting

ROBUSTNESS = ("run", "evaluator=robustness", "episodes=10", "workers=1", "out=out")


class Tuned(Counting):
    """Pays 10 when ``dial`` is 1 and 4 less for each doubling or halving, and a bonus that depends on the seed."""

    def __init__(self):
        super().__init__(lengths=(1,))
        self.dial = 1.0

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, 10 - 4 * abs(np.log2(self.dial)) + self.episode_seed - 4.5, *rest


TUNED = ("env=tests.evaluators.test_robustness:Tuned", "policy=random")


@pytest.fixture
def balancer(tmp_path):
    """A CartPole policy that scores 500, and whose file records its environment."""
    network = torch.nn.Sequential(torch.nn.Linear(4, 2))
    network.load_state_dict({"0.weight": torch.tensor([[0, 0, 0, 0], [0.1, 0.5, 10, 2]]), "0.bias": torch.zeros(2)})
    evalkit.save_policy(network, tmp_path / "balancer.pt", "cartpole")
    return tmp_path / "balancer.pt"


def test_drops_are_paired_and_the_first_fall_is_found_on_each_side(cli):
    levels = "evaluator.physics.dial=[8,0.25,0.5,2,1,4,0.125,2]"
    ran = cli(*ROBUSTNESS, *TUNED, levels, "evaluator.reward_threshold=6")
    ((curve,),) = (policy["curves"] for policy in evalkit.load_sweep("out").details["policies"])
    assert [point["level"] for point in curve["points"]] == [0.125, 0.25, 0.5, 1, 2, 4, 8]
    for point, drop in zip(curve["points"], [12, 8, 4, 0, 4, 8, 12], strict=True):
        assert point["drop"] == point["drop_ci_low"] == point["drop_ci_high"] == drop
        assert point["ci_low"] < point["mean"] == 10 - drop
    assert curve["falls_below_at"] == [0.25, 4]
    assert "first falls below 6 at: physics.dial x0.25 and x4." in ran.out
    assert "too close to call" in ran.out


def test_without_a_threshold_the_table_says_how_to_set_one(cli):
    assert "Set evaluator.reward_threshold" in cli(*ROBUSTNESS, *TUNED, "evaluator.action_delay=1").out


def test_by_default_every_perturbation_is_played_and_each_can_hurt(balancer):
    (policy,) = evalkit.sweep(balancer, evaluator="robustness", episodes=4, env__max_steps=60).details["policies"]
    curves = {curve["perturbation"]: curve["points"] for curve in policy["curves"]}
    assert list(curves) == [*DEFAULT_LEVELS, "physics.length", "physics.masspole", "physics.force_mag"]
    assert (policy["unperturbed"]["mean"], policy["reward_threshold"]) == (60, None)  # 475 is for whole episodes
    assert all(curves[name][-1]["drop"] > 10 for name in DEFAULT_LEVELS)


def test_the_drop_agrees_with_scipys_paired_interval(tmp_path):
    evaluator = {"name": "robustness", "physics": {"g": [0.98]}}
    sweep = evalkit.sweep("random", "pendulum", evaluator=evaluator, episodes=2000, env__max_steps=10, out=tmp_path)
    changed, clean = sweep.details["policies"][0]["curves"][0]["points"]
    returns = [evalkit.load_result(tmp_path / point["folder"]).episodes.returns for point in (clean, changed)]
    low, high = scipy.stats.ttest_rel(*returns).confidence_interval()
    assert [changed["drop_ci_low"], changed["drop_ci_high"]] == pytest.approx([low, high], abs=0.05 * (high - low))


def test_a_repeat_plays_only_new_levels_and_the_worst_episode_replays(cli, balancer):
    command = (*ROBUSTNESS, f"policy={balancer}", "env.max_steps=60")
    cli(*command, "evaluator.sticky_actions=[0.1]")
    ran = cli(*command, "evaluator.sticky_actions=[0.1,0.9]")
    rows = evalkit.load_sweep("out").rows
    assert [row["episodes_reused"] for row in rows] == [10, 10, 0]
    replay = [word for word in shlex.split(ran.out.splitlines()[-1])[1:] if not word.startswith("record.")]
    replayed = cli(*replay, "--json").json
    assert replayed["env"]["perturb"] == {"sticky_actions": 0.9}
    assert (
        replayed["summary"]["return"]["mean"] == evalkit.load_result(f"out/{rows[2]['folder']}").episodes.returns.min()
    )


def test_a_default_parameter_that_changes_nothing_is_left_out():
    class Slider(Counting):
        mass = friction = 1.0

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, reward / self.mass, *rest

    gymnasium.register("Slider-v0", Slider)
    try:
        sweep = evalkit.sweep("random", "Slider-v0", evaluator="robustness", episodes=2)
    finally:
        del gymnasium.registry["Slider-v0"]
    assert [curve["perturbation"] for curve in sweep.details["policies"][0]["curves"]][4:] == ["physics.mass"]


def test_one_bad_checkpoint_among_several_is_a_failed_row(cli, balancer):
    Path("broken.pt").write_text("no checkpoint")
    ran = cli(*ROBUSTNESS, "policy=*.pt", "evaluator.action_delay=[1]", "env.max_steps=20", "--json")
    assert (ran.code, [row["status"] for row in ran.json["rows"]]) == (3, ["complete", "complete", "failed"])
    assert [policy["name"] for policy in ran.json["details"]["policies"]] == [balancer.name]


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("evaluator.physics.lenght=[2]", "Did you mean length?"),
        ("evaluator.physics.total_mass=[2]", "no physics parameter 'total_mass'"),
        ("evaluator.physics.screen_width=[2]", "changed nothing"),
        ("evaluator.physics.length=[]", "from 1 to 100"),
        ("evaluator.physics.length=[-1]", "from 0 up"),
        ("evaluator.action_noise=[0.5,2]", "at most 1"),
        ("evaluator.sticky_actions=[25]", "from 0 to 1"),
        ("evaluator.action_delay=[0.5]", "evaluator.action_delay"),
        ("evaluator.action_delay=[1000000000]", "from 0 to 1,000"),
        ("env.perturb.action_delay=1", "sets env.perturb itself"),
    ],
)
def test_a_bad_level_or_parameter_is_refused_before_anything_is_played(cli, balancer, setting, message):
    ran = cli(*ROBUSTNESS, f"policy={balancer}", setting)
    assert (ran.code, Path("out").exists()) == (2, False)
    assert message in ran.err
