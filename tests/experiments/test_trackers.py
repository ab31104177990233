import json
import os
import shutil
from collections import defaultdict
from pathlib import Path

import pytest

from tests.experiments.tree import mean_return, save

RUN = ("run", "policy=r/{method}/{run}/*.pt", "evaluator=curve", "metrics.cost=sum", "episodes=2", "workers=1", "out=o")


def from_csv(folder, metric):
    files = folder.glob(f"**/scalars/eval/{metric}.csv")
    return {
        str(f.parents[2].relative_to(folder)): [tuple(json.loads(f"[{row}]")) for row in f.read_text().split()]
        for f in files
    }


def from_tensorboard(folder, metric):
    from tensorboard.backend.event_processing.event_multiplexer import EventMultiplexer

    events = EventMultiplexer().AddRunsFromDirectory(str(folder)).Reload()
    return {run: [(each.step, each.value) for each in events.Scalars(run, f"eval/{metric}")] for run in events.Runs()}


def from_mlflow(folder, metric):
    from mlflow import MlflowClient

    client = MlflowClient(f"sqlite:///{folder.absolute()}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("evalkit").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    history = {run.info.run_name: client.get_metric_history(run.info.run_id, f"eval/{metric}") for run in runs}
    return {name: sorted((each.step, each.value) for each in points) for name, points in history.items()}


def from_wandb(folder, metric):
    from wandb.proto.wandb_internal_pb2 import Record

    points, ids = defaultdict(list), set()
    for file in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        data, at = file.read_bytes(), 7  # LevelDB's log: after the file's header, each record has one of 7 bytes
        while at < len(data):
            size = int.from_bytes(data[at + 4 : at + 6], "little")
            record, at = Record.FromString(data[at + 7 : at + 7 + size]), at + 7 + size
            if record.HasField("run"):
                name = record.run.display_name
                ids.add(record.run.run_id)
            if items := {"".join([i.key, *i.nested_key]): json.loads(i.value_json) for i in record.history.item}:
                points[name].append((items["eval/step"], items[f"eval/{metric}"]))
    assert len(ids) == 2
    return points


@pytest.mark.parametrize(
    "read", [from_csv, from_tensorboard, *(pytest.param(f, marks=pytest.mark.slow) for f in (from_mlflow, from_wandb))]
)
def test_each_run_gets_each_metric_against_its_steps_once(cli, read, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    logged = (*RUN, f"logger={read.__name__.removeprefix('from_')}", "logger.offline=true", "logger.dir=logs")
    for run, step in ((0, 10), (0, 20), (1, 10)):
        save(f"r/ppo/{run}/step_{step}.pt", run + step)
    assert "logger=" not in cli(*logged).err
    save("r/ppo/1/step_20.pt", 21)
    assert "logger=" not in cli(*logged).err
    assert read(Path("logs"), "cost") == {f"Low-v0/ppo/{run}": [(10, 10 + run), (20, 20 + run)] for run in (0, 1)}
    assert read(Path("logs"), "return")["Low-v0/ppo/1"][1][1] == pytest.approx(mean_return("Low-v0", 21, range(2)))
    assert not {"MLFLOW_RUN_ID", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_ID", "WANDB_MODE"} & set(os.environ)


def test_single_runs_of_one_name_make_a_curve_and_what_has_no_step_stands_alone(cli):
    for step in (1, 2):
        save(f"step_{step}.pt", step)
        cli("run", f"policy=step_{step}.pt", "policy.name=mine", "metrics.cost=sum", "logger=csv", "logger.dir=logs")
    save("a.pt", 7)
    cli("run", "policy=a.pt", "metrics.cost=sum", "logger=csv", "logger.dir=logs")
    assert from_csv(Path("logs"), "cost") == {"Low-v0/mine": [(1, 1), (2, 2)], "Low-v0/a.pt": [(0, 7)]}


@pytest.mark.parametrize("command", [RUN, ("run", "policy=r/ppo/0/step_1.pt", "metrics.cost=sum", "out=o")])
def test_a_tracker_that_fails_loses_nothing(cli, command):
    save("r/ppo/0/step_1.pt", 3)
    Path("logs").write_text("in the way")
    ran = cli(*command, "logger=csv", "logger.dir=logs", "--json")
    assert (ran.code, ran.json["status"], "logger=csv failed" in ran.err) == (0, "complete", True)
    shutil.move("logs", "aside")
    assert "reused" in cli(*command, "logger=csv", "logger.dir=logs").out
    assert list(from_csv(Path("logs"), "cost").values()) == [[(1, 3)]]


@pytest.mark.parametrize("settings", ["logger.dir=x", "logger=tensorbord", "logger=csv evaluator=robustness"])
def test_a_logger_that_cannot_work_is_refused_first(cli, settings):
    assert cli("run", "env=Low-v0", "policy=random", *settings.split()).code == 2
