import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from torch import nn

import evalkit
from tests.conftest import ROOT
from tests.evaluators.population.toys import RAMP, affine, counter, seeded

SAMPLE = ROOT / "tests/samples/population-v1.json"
CARRY_ALL = [f"evaluator.{name}_transfer=true" for name in ("env", "fit", "mem")]
PAYS_ACTION = [f"env={RAMP}", "env.kwargs.pays_action=true", "evaluator.eval_num_steps=3", *CARRY_ALL]


def save(folder, env=RAMP, **agents):
    for name, agent in agents.items():
        evalkit.save_policy(agent, f"{folder}/{name}.pt", env, squash="none")


@pytest.fixture
def generation(cli):
    """Runs a generation of a.pt and b.pt, whose actions rise by 1 and by 10 and are their rewards."""
    save("pop", a=counter(1), b=counter(10))

    def run(number, *settings):
        own = [f"evaluator.generation={number}", "evaluator.state=state.json", "out=out"]
        return cli("run", "evaluator=fitness", "policy=pop", *PAYS_ACTION, *own, *settings)

    return run


def column(ran, key):
    assert ran.code == 0, ran.err
    return [agent[key] for agent in ran.json["details"]["agents"]]


def test_one_command_for_each_generation_carries_everything(generation):
    runs = [generation(number, "--json") for number in (1, 2, 3)]
    assert [column(ran, "fitness") for ran in runs] == [[6, 60], [21, 210], [45, 450]]
    assert [column(ran, "score") for ran in runs] == [[None, None], [15, 150], [None, None]]
    logs = [ran.json["details"]["log"] for ran in runs]
    assert ["score" in log for log in logs] == [False, True, False]
    assert (logs[2]["gen"], logs[2]["num_steps"], logs[2]["total_num_env_steps"]) == (3, 9, 18)


def test_each_agent_has_a_result_whose_one_record_is_what_its_fitness_sums(generation):
    generation(1)
    generation(2)
    sweep = evalkit.load_sweep("out")
    assert [(row["mean"], row["rank"]) for row in sweep.rows] == [(21, 2), (210, 1)]
    result = evalkit.load_result(Path("out", sweep.rows[1]["folder"]))
    (record,) = result.episodes.rows()
    assert [record[key] for key in ("return", "length", "terminated", "capped")] == [210, 6, False, True]
    assert (result.evaluator, result.policy["path"], result.details["steps"]) == ("fitness", "pop/b.pt", 3)
    assert [row["mean"] for row in csv.DictReader(Path("out/summary.csv").read_text().splitlines())] == [
        "21.0",
        "210.0",
    ]


def test_repeating_a_generation_does_not_advance_or_select_twice(generation):
    generation(1)
    swap = "evaluator.parents={a.pt:b.pt,b.pt:a.pt}"
    first, state = generation(2, swap, "--json"), Path("state.json").read_bytes()
    assert column(first, "fitness") == [60 + 31 + 32 + 33, 6 + 13 + 23 + 33]
    assert column(generation(2, swap, "--json"), "fitness") == column(first, "fitness")
    assert Path("state.json").read_bytes() == state


def test_agents_keep_their_state_when_each_generation_has_its_own_folder(generation, cli):
    generation(1)
    Path("pop").rename("next")
    settings = ["evaluator.generation=2", "evaluator.state=state.json", "--json"]
    assert column(cli("run", "evaluator=fitness", "policy=next/*.pt", *PAYS_ACTION, *settings), "fitness") == [21, 210]


def test_the_table_shows_the_fittest_first_and_tests_the_better_half(generation):
    generation(1)
    lines = [line.split() for line in generation(2, "evaluator.num_tests=2").out.splitlines()]
    assert lines[3:5] == [["b.pt", "210.0", "3", "150.0", "6", "450.0"], ["a.pt", "21.0", "3", "15.0", "6", "-"]]
    assert column(generation(3, "--json"), "fitness") == [45, 450]


@pytest.mark.parametrize(
    ("number", "settings", "message"),
    [
        (4, [], "of generation 2, so generation 4 cannot follow it"),
        (1, [], "of generation 2, so generation 1 cannot follow it"),
        (3, ["evaluator.state=typo.json"], "needs the state that 2 left"),
        (3, ["evaluator.state=out/summary.json"], "not a population state"),
        (1, ["evaluator.state=pop/a.pt", "overwrite=true"], "pop/a.pt"),
        (1, ["evaluator.state=pop/a.pt/state.json"], "cannot write pop/a.pt/state.json"),
        (3, ["evaluator.fit_transfer=false"], "evaluator.fit_transfer was True, and is now False"),
        (3, ["env.kwargs.length=9"], "env.kwargs was"),
        (3, ["evaluator.eval_num_steps=0"], "would never stop"),
        (3, ["evaluator.parents={a.pt:c.pt}"], "has no agent c.pt"),
        (3, ["episodes=5"], "episodes does not apply"),
        (3, ["-m", "seed=0,1"], "cannot be swept over seed"),
        (3, ["gate.min_return=1"], "takes gates"),
    ],
)
def test_a_mistake_is_refused_and_leaves_the_state_alone(generation, number, settings, message):
    generation(1)
    generation(2)
    state = Path("state.json").read_bytes()
    ran = generation(number, *settings)
    assert (ran.code, message in ran.err) == (2, True), ran.err
    assert Path("state.json").read_bytes() == state


def test_a_damaged_or_failing_agent_stops_the_whole_generation(generation):
    generation(1)
    Path("pop/b.pt").write_bytes(Path("pop/b.pt").read_bytes()[:200])
    ran = generation(2)
    assert ran.code == 2 and "b.pt" in ran.err
    save("pop", b=counter(3e38))
    ran = generation(2)
    assert ran.code == 3 and "agent b.pt: " in ran.err
    save("pop", b=counter(10))
    assert column(generation(2, "--json"), "fitness") == [21, 210]


def test_overwrite_starts_a_new_run_at_generation_one(generation):
    generation(1)
    generation(2)
    assert column(generation(1, "overwrite=true", "--json"), "fitness") == [6, 60]


def test_the_folder_of_another_run_is_not_written_over(generation, cli):
    assert cli("run", "env=cartpole", "policy=random", "episodes=2", "out=out").code == 0
    assert "already holds the results of other runs" in generation(1).err


def test_checkpoints_score_as_the_live_agents_do_on_the_environment_they_record(cli):
    agents = seeded(lambda: nn.Sequential(nn.RNN(3, 8), nn.Linear(8, 1)), 3) + seeded(lambda: nn.Linear(3, 1), 2)
    save("pop", "Pendulum-v1", **{f"agent{i}": agent for i, agent in enumerate(agents)})
    sweep = evalkit.sweep("pop", evaluator="fitness", evaluator__generation=4, evaluator__eval_num_steps=20)
    live = evalkit.Population("pendulum", eval_num_steps=20).evaluate(agents, 4)
    assert [row["mean"] for row in sweep.rows] == live.fitness.tolist()


def test_checkpoints_of_different_environments_are_refused(cli):
    save("pop", "CartPole-v1", a=nn.Linear(4, 2))
    save("pop", {"id": "CartPole-v1", "frame_skip": 2}, b=nn.Linear(4, 2))
    ran = cli("run", "evaluator=fitness", "policy=pop")
    assert ran.code == 2 and "pop/b.pt records another environment than pop/a.pt: frame_skip 2 and not 1" in ran.err


def test_the_kept_sample_of_the_state_file_opens(generation):
    shutil.copy(SAMPLE, "state.json")
    assert column(generation(3, "--json"), "fitness") == [45, 450]


def test_python_goes_on_from_the_commands_state_file():
    env = {"id": RAMP, "kwargs": {"pays_action": True}}
    population = evalkit.Population(env, eval_num_steps=3, env_transfer=True, fit_transfer=True, mem_transfer=True)
    population.load(SAMPLE)
    assert population.generation == 2
    assert np.array_equal(population.evaluate({"a.pt": counter(1), "b.pt": affine(0, 1)}, 3).fitness, [45, 213])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:-40], "not valid JSON"),
        (lambda text: text.replace('"total_steps": 6', '"total_steps": 7'), "has been changed"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "reads up to 1"),
    ],
)
def test_a_damaged_or_newer_state_file_is_refused(change, message, tmp_path):
    (tmp_path / "state.json").write_text(change(SAMPLE.read_text()))
    with pytest.raises(evalkit.InputError, match=message):
        evalkit.Population().load(tmp_path / "state.json")


def test_a_state_file_that_was_only_reformatted_opens(tmp_path):
    text = json.dumps(json.loads(SAMPLE.read_text()), indent=4, sort_keys=True).replace("\n", "\r\n")
    (tmp_path / "state.json").write_text(text, encoding="utf-16")
    population = evalkit.Population()
    population.load(tmp_path / "state.json")
    assert population.generation == 2
