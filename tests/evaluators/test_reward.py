import json
import subprocess
import sys
from xml.etree import ElementTree

import gymnasium
import numpy as np
import pytest
import torch

import evalkit
from tests.toys import Failing

RANDOM = ("run", "env=cartpole", "policy=random", "workers=1")


class Unseeded(gymnasium.Wrapper):
    def reset(self, *, seed=None, options=None):
        return super().reset()


def linear_policy(path, weight):
    """Save a Pendulum policy whose torque is ``weight`` times the observation."""
    torch.save({"0.weight": torch.tensor([weight]), "0.bias": torch.zeros(1)}, path)
    return path


@pytest.mark.parametrize(
    ("settings", "code", "verdict"),
    [
        (["gate.min_return=10"], 0, "pass"),
        (["gate.min_return=solved"], 1, "fail"),
        (["gate.min_return=22", "episodes=10"], 4, "inconclusive"),
        (["gate.min_return=22", "episodes=10", "gate.inconclusive=fail"], 1, "inconclusive"),
        (["gate.min_success=0.9", "env.success_return=5"], 0, "pass"),
    ],
)
def test_the_verdict_reaches_the_exit_code_and_every_report(cli, tmp_path, monkeypatch, settings, code, verdict):
    summary = tmp_path / "summary.md"
    summary.write_text("earlier step\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    ran = cli(*RANDOM, *settings, "out=out")
    gate = json.loads((tmp_path / "out/result.json").read_text())["gate"]
    assert (ran.code, gate["verdict"]) == (code, verdict)
    assert gate["sentence"] in ran.out
    assert gate["sentence"] in "".join(ElementTree.parse(tmp_path / "out/junit.xml").getroot().itertext())
    assert summary.read_text().startswith("earlier step\n")
    assert gate["sentence"] in summary.read_text()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (["env=pendulum", "gate.min_return=solved"], "Pendulum-v1 registers none"),
        (["gate.min_success=0.5"], "needs a success flag"),
        (["gate.max_drop=5"], "baseline must be"),
        (["baseline=missing.pt"], "baseline: missing.pt does not exist"),
        (["baseline=base", "gate.max_drop=5", "seed=4"], "seeds differ"),
        (["baseline=base", "gate.max_drop=5", "env.max_steps=9"], "env.max_steps differs"),
        (["baseline=base", "gate.max_drop=5", "episodes=auto"], "base supplies 30"),
        (["baseline=base", "env=acrobot"], "different environments"),
    ],
)
def test_a_gate_that_cannot_be_judged_exits_2_without_a_result(cli, tmp_path, settings, message):
    cli(*RANDOM, "episodes=30", "out=base")
    ran = cli(*RANDOM, *settings, "out=out")
    assert ran.code == 2
    assert message in ran.err
    assert not (tmp_path / "out/result.json").exists()


def test_a_crash_has_no_verdict_even_when_inconclusive_passes():
    with pytest.raises(evalkit.RunError) as raised:
        evalkit.evaluate("random", lambda: Failing("raise"), num_envs=1, gate={"min_return": 0, "inconclusive": "pass"})
    assert len(raised.value.result.episodes) > 1
    assert raised.value.result.gate is None


@pytest.mark.parametrize(
    ("settings", "count"), [([], 30), (["episodes=10"], 10), (["episodes=40"], 40), (["seed=3"], 30)]
)
def test_a_baseline_result_supplies_the_seeds_and_count_that_the_user_leaves_out(cli, settings, count):
    cli(*RANDOM, "episodes=30", "seed=3", "out=base")
    ran = cli(*RANDOM, "baseline=base/result.json", "gate.max_drop=0", *settings, "--json")
    assert ran.code == 0
    assert [episode["env_seed"] for episode in ran.json["episodes"]] == list(range(3_000_000, 3_000_000 + count))
    assert ran.json["details"]["baseline"]["ties"] == min(count, 30)


def test_an_environment_that_ignores_seeds_is_never_paired(cli):
    unseeded = (*RANDOM, "episodes=10", f"env.wrappers=[{{_target_:{__name__}.Unseeded}}]")
    assert [cli(*unseeded, f"out={out}").code for out in "ab"] == [0, 0]
    compared = cli("compare", "a", "b", "--json")
    assert (compared.code, compared.json["comparisons"][0]["paired"]) == (0, False)
    for ran in (cli("compare", "a", "b", "gate.max_drop=99"), cli(*unseeded, "baseline=a", "gate.max_drop=99")):
        assert ran.code == 2
        assert "first observation differs" in ran.err


def test_a_baseline_checkpoint_plays_the_same_episodes_as_it_would_alone(tmp_path):
    old, new = linear_policy(tmp_path / "old.pt", [0, 0, -1.0]), linear_policy(tmp_path / "new.pt", [0, 0, 1.0])
    shared = {"episodes": 120, "env__max_steps": 20, "policy__squash": "clip"}
    result = evalkit.evaluate(new, "pendulum", baseline=old, gate__max_drop="1%", **shared)
    alone = evalkit.evaluate(old, "pendulum", **shared).episodes.returns
    assert result.details["baseline"]["difference"] == pytest.approx((result.episodes.returns - alone).mean())
    assert result.gate["checks"][0]["bar"] == pytest.approx(0.01 * alone.mean())


@pytest.mark.parametrize("spread", [{"num_envs": 1}, {"num_envs": 4, "workers": 2}])
def test_an_export_that_lost_its_clipping_is_caught_at_the_first_differing_step(tmp_path, spread):
    gaps = {}
    for seed in range(4):
        env = gymnasium.make("Pendulum-v1")
        observation, _ = env.reset(seed=seed)
        for step in range(20):
            gaps[seed, step] = max(abs(observation[2]) - 2, 0)
            observation, *_ = env.step(np.clip(observation[2:], -2, 2))
    differing = [where for where, gap in gaps.items() if gap > 1e-4]

    original = linear_policy(tmp_path / "original.pt", [0, 0, 1.0])
    (tmp_path / "original.pt.yaml").write_text("policy: {squash: clip}")
    export = tmp_path / "export.pth"
    export.write_bytes(original.read_bytes())
    shared = {"episodes": 4, "env__max_steps": 20, "policy__squash": "none"}
    actions = evalkit.evaluate(export, "pendulum", baseline=original, **shared, **spread).details["baseline"]["actions"]
    first = actions["first_difference"]
    assert (first["env_seed"], first["step"]) == differing[0] != (0, 0)
    assert abs(first["candidate"][0]) > abs(first["baseline"][0]) == 2
    assert (actions["steps"], actions["differing_steps"]) == (80, len(differing))
    assert actions["max_difference"] == pytest.approx(max(gaps.values()), abs=1e-5)
    assert actions["mean_difference"] == pytest.approx(np.mean(list(gaps.values())), abs=1e-5)


def test_a_policy_with_memory_or_noise_agrees_with_itself(tmp_path):
    online = {"path": linear_policy(tmp_path / "a.pt", [1.0, 1, 1]), "squash": "tanh", "normalizer": "online"}
    for policy in (online, {"path": "random"}):
        result = evalkit.evaluate(policy, "pendulum", baseline=policy["path"], episodes=5, num_envs=2, env__max_steps=9)
        assert result.details["baseline"]["actions"]["max_difference"] == 0


def test_auto_stops_at_the_same_look_however_the_work_is_spread():
    gate = {"min_return": 19.5, "min_episodes": 20, "statistic": "interval"}
    first, second = (
        evalkit.evaluate("random", "cartpole", episodes="auto", gate=gate, **spread)
        for spread in ({"num_envs": 7}, {"num_envs": 64, "workers": 2})
    )
    assert len(first.episodes) in first.details["auto"]["looks"][1:-1]
    assert (
        first.episodes
        == second.episodes
        == evalkit.evaluate("random", "cartpole", episodes=len(first.episodes)).episodes
    )
    assert first.gate == second.gate
    assert first.gate["checks"][0]["confidence"] == pytest.approx(1 - 0.05 / 10)


@pytest.mark.parametrize(
    ("gate", "episodes", "stopped"),
    [
        ({"min_return": 0}, 100, "decided"),
        ({"ci_width": 3}, 400, "narrow"),
        ({"ci_width": 0.01, "max_episodes": 250}, 250, "cap"),
    ],
)
def test_auto_plays_at_least_min_episodes_and_at_most_the_cap(gate, episodes, stopped):
    result = evalkit.evaluate("random", "cartpole", episodes="auto", gate=gate)
    assert (len(result.episodes), result.details["auto"]["stopped"]) == (episodes, stopped)


def test_repeating_a_gated_run_and_comparing_import_no_torch(cli):
    command = (*RANDOM, "episodes=auto", "baseline=random", "gate.max_drop=50", "out=out", "--json")
    first = cli(*command).json
    script = f"""
import sys
from evalkit_cli.main import run_cli
sys.modules["torch"] = None
sys.exit(run_cli({list(command)}) or run_cli(["compare", "out", "out"]))
"""
    again = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert again.returncode == 0, again.stderr
    second, _ = json.JSONDecoder().raw_decode(again.stdout)
    assert (second["gate"], second["details"]) == (first["gate"], first["details"])
