"""Results to report on: real ones of every kind, and quick ones with chosen returns."""

import json
from contextlib import chdir
from dataclasses import replace
from functools import cache
from pathlib import Path

from evalkit.metrics.summary import sample_warnings, summarise
from evalkit.results.compare.ranking import rank_results
from evalkit.results.files import load_result, write_result
from evalkit.results.sweep import Sweep, result_row, write_sweep
from evalkit.settings.metrics import Ranking
from evalkit_cli.main import run_cli
from tests.records import episodes_of

SAMPLE = Path(__file__).parent.parent / "samples" / "result-v1.json"
SCRIPT = "<script>document.title='ran'</script>"


@cache
def play_every_kind(base):
    """A folder with an output folder for each kind of run, played once for all tests."""
    import stable_baselines3

    from tests.evaluators.checkpoint_folders import ARGUMENTS, save_run

    toy, cartpole = [*ARGUMENTS, "env.kwargs.luck=1"], ["run", "env=cartpole", "workers=1", "env.max_steps=30"]
    levels = ["evaluator.action_delay=[2,8]", "evaluator.physics.length=[0.9]"]
    tank = ["run", "env=tests.metrics.tank:Tank", "policy=tests.metrics.tank:pump", "workers=1", "rank_by=-cost"]
    tank.append("metrics={cost:sum,spill:any}")
    commands = {
        "gated": (1, *toy, "a/step_200.pt", "baseline=a/step_300.pt", "gate.max_drop=5%", "env.success_return=30"),
        "auto": (0, *toy, "a/step_200.pt", "episodes=auto", "gate.min_return=5", "env.success_return=30"),
        "failed": (3, *toy, "a/step_100.pt", "env.kwargs.fails_from_seed=7", "num_envs=1"),
        "unplayed": (3, *toy, "a/step_100.pt", "env.kwargs.fails_from_seed=3", "env_seeds=[5]", "episodes=1"),
        "sweep": (3, *toy, "policy=a/*.pt", "policy=damaged.pt", "gate.min_return=20"),
        "curve": (0, *toy, "policy=[ab]/*.pt", "evaluator=curve"),
        "threshold": (0, *toy, "policy=[ab]/*.pt", "evaluator=threshold", "evaluator.reward_threshold=25"),
        "fitness": (0, *(argument for argument in toy if argument != "episodes=20"), "a/*.pt", "evaluator=fitness"),
        "robustness": (0, *cartpole, "demo", "episodes=5", "evaluator=robustness", *levels),
        "critic": (0, *cartpole, "ppo.zip", "episodes=5", "evaluator=critic"),
        "suite": (0, "run", "suite=tasks.yaml", "policy=demo", "policy=random", "episodes=4", "workers=1"),
        "measured": (1, *tank, "env.starts=days.csv", "env.options.leak=0.1", "baseline=random", "gate.never=spill"),
        "scenarios": (0, *tank, "scenarios={dry:{options:{rain:0}},wet:{options:{rain:2}}}", "episodes=5", "random"),
        "filmed": (0, *cartpole, "random", "episodes=4", "record.video=worst"),
    }
    folder = base / "every-kind"
    folder.mkdir()
    with chdir(folder):
        save_run("a", {100: 10, 200: 30, 300: 50})
        save_run("b", {100: 5, 200: 15})
        Path("days.csv").write_text("rain\n0\n1\n9\n")
        Path("damaged.pt").write_text("no checkpoint")
        Path("tasks.yaml").write_text("[{env: cartpole, low: 22, high: 500}]")
        stable_baselines3.PPO("MlpPolicy", "CartPole-v1", seed=0, device="cpu").save("ppo.zip")
        for out, (code, *arguments) in commands.items():
            assert run_cli([*arguments, f"out={out}", "-q"]) == code, out
    return folder


def result_with(returns, name="model.pt", **fields):
    sample, episodes = load_result(SAMPLE), episodes_of(returns)
    own = {
        "episodes": episodes,
        "episodes_planned": len(episodes),
        "summary": summarise(episodes),
        "warnings": sample_warnings(episodes),
        "policy": sample.policy | {"path": name},
        "config": sample.config | {"policy": sample.config["policy"] | {"path": name}},
    }
    return replace(sample, **own | fields)


def save(folder, result):
    Path(folder).mkdir(parents=True)
    write_result(result, Path(folder))
    return Path(folder)


def save_sweep(folder, results):
    """A sweep over the policies of ``results``, in the folders job-0, job-1 and so on."""
    rows = []
    for position, result in enumerate(results):
        job = save(Path(folder, f"job-{position}"), result)
        rows.append(result_row(job.name, {"policy": result.policy["path"]}, result))
    rows = rank_results(
        rows,
        {row["folder"]: load_result(Path(folder, row["folder"])) for row in rows if row["status"] == "complete"},
        Ranking(),
    )
    write_sweep(
        Sweep(status="complete", evaluator="reward", details={}, warnings=[], total_s=1.0, rows=rows), Path(folder)
    )
    return Path(folder)


def edit(file, change):
    data = json.loads(file.read_text())
    change(data)
    file.write_text(json.dumps(data))


def filmed(*paths, matches=True):
    """The details of a result with these videos."""
    video = {"index": 0, "env_seed": 0, "replay_return": 7.5, "matches": matches}
    return {"recordings": {"steps": None, "videos": [video | {"path": p, "return": r} for r, p in enumerate(paths)]}}
