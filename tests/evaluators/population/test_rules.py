import itertools
import random

import numpy as np
import pytest
import torch
from torch import nn

import evalkit
from tests.evaluators.population.toys import Log, Ramp, affine, counter

# (env_transfer, budget): fitness, cumulative fitness, steps, logged score and seeds in generations 1, 2 and 3.
WHOLE_EPISODE = [15, 15, 15], [15, 30, 45], 5, [15, 15, 15]
WORKED = {
    (False, 3): ([6, 6, 6], [6, 12, 18], 3, [6, 6, 6], [[1], [2], [3]]),
    (False, 7): (*WHOLE_EPISODE, [[1], [2], [3]]),
    (False, 5): (*WHOLE_EPISODE, [[1], [2], [3]]),
    (False, 0): (*WHOLE_EPISODE, [[1], [2], [3]]),
    (True, 3): ([6, 10, 9], [6, 16, 25], 3, [None, 15, None], [[1], [2], []]),
    (True, 7): ([18, 22, 21], [18, 40, 61], 7, [15, 15, 15], [[1, 1], [2], [3, 3]]),
    (True, 5): (*WHOLE_EPISODE, [[1, 1], [2], [3]]),
}


def ramp(log=None, pays_action=False, **settings):
    return evalkit.Population(lambda: Ramp(pays_action=pays_action, log=log), **settings)


@pytest.mark.parametrize(("env", "budget"), WORKED)
@pytest.mark.parametrize(("fit", "mem"), list(itertools.product([False, True], repeat=2)))
def test_worked_example(env, budget, fit, mem):
    own, cumulative, steps, logged, seeds = WORKED[env, budget]
    log = Log()
    population = ramp(log, eval_num_steps=budget, env_transfer=env, fit_transfer=fit, mem_transfer=mem)
    for g in range(3):
        log.seeds, log.actions = [], []
        scored = population.evaluate([counter()], g + 1)
        assert scored.fitness.tolist() == [(cumulative if fit else own)[g]]
        assert (scored.steps.tolist(), scored.total_steps.tolist()) == ([steps], [steps * (g + 1)])
        assert (scored.log["gen"], scored.log.get("score")) == (g + 1, logged[g])
        assert scored.log["num_steps"] == scored.log["total_num_env_steps"] == steps * (g + 1)
        assert log.seeds == seeds[g]
        # An action is the memory plus one. Without mem_transfer it counts from the call's or the episode's start.
        into_episode = [(env * steps * g + step) % 5 for step in range(steps)]
        memory = [steps * g + step if mem else min(step, into_episode[step]) for step in range(steps)]
        assert log.actions == [value + 1 for value in memory]


@pytest.mark.parametrize("settings", [{"env_transfer": True}, {"eval_num_steps": -1}])
def test_a_budget_that_cannot_work_is_refused_up_front(settings):
    with pytest.raises(evalkit.InputError, match="eval_num_steps"):
        ramp(**settings)


def test_the_run_seed_offsets_the_environment_seeds():
    log = Log()
    ramp(log, seed=2).evaluate([counter()], 7)
    assert log.seeds == [2_000_007]


def test_a_score_of_zero_counts_towards_the_mean():
    scored = ramp(pays_action=True).evaluate([affine(0, 0), affine(0, 2)], 1)
    assert scored.score.tolist() == [0, 10]
    assert (scored.log["score"], scored.log["fitnesses_mean"], scored.log["fitnesses_max"]) == (5, 5, 10)


def test_only_absent_scores_are_left_out_of_the_mean():
    population = ramp(eval_num_steps=3, env_transfer=True)
    population.evaluate({"old": counter()}, 1)
    scored = population.evaluate({"old": counter(), "new": counter()}, 2)
    assert np.array_equal(scored.score, [15, np.nan], equal_nan=True)
    assert scored.log["score"] == 15
    assert scored.warnings == ["Agents that are new and have no parent started afresh: new."]


def test_ties_are_ranked_in_the_agents_order():
    agents = [affine(0, bias) for bias in [1, 0] * 20]
    assert ramp(pays_action=True).evaluate(agents, 1).ranking.tolist() == [*range(1, 40, 2), *range(0, 40, 2)]


@pytest.mark.parametrize("parents", [["a", "a"], {"b": "a"}])
def test_selection_copies_all_carried_state_and_the_copies_then_part(parents):
    population = ramp(pays_action=True, eval_num_steps=3, env_transfer=True, fit_transfer=True, mem_transfer=True)
    population.evaluate({"a": counter(1), "b": counter(100)}, 1)
    agents = {"a": counter(1), "b": counter(10)}
    second = population.evaluate(agents, 2, parents=parents)
    assert second.fitness.tolist() == [6 + 4 + 5 + 6, 6 + 13 + 23 + 33]
    assert second.score.tolist() == [6 + 4 + 5, 6 + 13 + 23]
    assert (population.evaluate(agents, 3).fitness - second.fitness).tolist() == [7 + 8 + 9, 43 + 53 + 63]


def test_two_agents_can_swap_their_state():
    population, agents = ramp(pays_action=True, fit_transfer=True), [affine(0, 1), affine(0, 10)]
    population.evaluate(agents, 1)
    assert population.evaluate(agents, 2, parents=np.array([1, 0])).fitness.tolist() == [55, 55]


def test_scoring_a_generation_again_starts_from_where_it_began():
    population = ramp(eval_num_steps=3, env_transfer=True, fit_transfer=True)
    assert [population.evaluate([counter()], g).fitness[0] for g in (1, 1, 2, 2, 2, 3)] == [6, 6, 16, 16, 16, 25]


def test_a_failing_agent_is_named_and_leaves_the_state_as_it_was():
    population = ramp(eval_num_steps=3, env_transfer=True, fit_transfer=True)
    population.evaluate({"a": affine(0, 1), "b": affine(0, 1)}, 1)
    with pytest.raises(evalkit.RunError, match="agent b: the policy's output was NaN"):
        population.evaluate({"a": affine(0, 1), "b": affine(0, np.nan)}, 2)
    assert population.generation == 1
    assert population.evaluate({"a": affine(0, 1), "b": affine(0, 1)}, 2).fitness.tolist() == [16, 16]


def standardized(seen):
    return (seen[-1] - np.mean(seen)) / (np.std(seen) or 1)


def test_statistics_update_first_and_outlive_episodes_and_memory():
    log = Log()
    population = ramp(log, standardize=True)
    for generation in (1, 2):
        population.evaluate([affine(1, 0)], generation)
    seen = [0, 1, 2, 3, 4] * 2
    assert log.actions == pytest.approx([standardized(seen[: count + 1]) for count in range(10)], rel=1e-6)


def test_test_episodes_freeze_the_statistics_and_use_far_seeds():
    log = Log()
    population = ramp(log, standardize=True, eval_num_steps=3, env_transfer=True, fit_transfer=True)
    population.evaluate([affine(1, 0)], 1)
    log.seeds, log.actions = [], []
    assert population.test([affine(1, 0)]).tolist() == [[15, 15]]
    assert log.seeds == [2**31 - 1, 2**31 - 2]
    assert log.actions == pytest.approx([(x - 1) / np.std([0, 1, 2]) for x in range(5)] * 2)
    assert population.evaluate([affine(1, 0)], 2).fitness.tolist() == [16]
    assert log.actions[10] == pytest.approx(standardized([0, 1, 2, 3]))


def test_each_test_episode_starts_from_the_same_carried_memory():
    population = ramp(pays_action=True, mem_transfer=True)
    population.evaluate([counter()], 1)
    assert population.test([counter()], 3).tolist() == [[6 + 7 + 8 + 9 + 10] * 3]
    assert population.evaluate([counter()], 2).fitness.tolist() == [6 + 7 + 8 + 9 + 10]


def test_the_callers_agents_and_random_state_are_left_alone():
    agent = nn.Sequential(nn.Linear(4, 8), nn.Dropout(), nn.Linear(8, 2))
    before = [torch.get_rng_state(), *(parameter.clone() for parameter in agent.parameters())], random.getstate()
    evalkit.Population("cartpole", deterministic=False).evaluate([agent], 1)
    assert all(map(torch.equal, before[0], [torch.get_rng_state(), *agent.parameters()]))
    assert agent.training and random.getstate() == before[1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"generation": 4}, "of generation 1, so generation 4 cannot follow"),
        ({"generation": 0}, "generation must be from 1"),
        ({"agents": []}, "one or more policies"),
        ({"agents": counter()}, "one nn.Module with weights"),
        ({"agents": counter(), "weights": np.zeros((2, 5))}, "5 columns, but the network has 6"),
        ({"agents": [nn.Linear(3, 1)]}, "does not fit"),
        ({"agents": [nn.Sequential(nn.GRU(1, 2), nn.Linear(2, 1))]}, "agent 0 carries memory"),
        ({"parents": [0, 0]}, "one parent for each of the 1 agents"),
        ({"parents": {0: 5}}, "has no agent 5"),
        ({"parents": {5: 0}}, "5, which is not in this generation"),
    ],
)
def test_bad_input_is_refused_with_its_cause(arguments, message):
    population = ramp(mem_transfer=True)
    population.evaluate([counter()], 1)
    with pytest.raises(evalkit.InputError, match=message):
        population.evaluate(**{"agents": [counter()], "generation": 2, **arguments})


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        (Ramp(), {}, "cannot share one live environment"),
        ("frozenlake", {"standardize": True}, "needs Box observations"),
        ("cartpole", {"standardize": True, "policy": {"normalizer": "online"}}, "has a normaliser"),
        ("cartpole", {"fit_transfer": True}, "generation 2 needs the state that 1 left"),
    ],
)
def test_settings_that_cannot_work_are_refused(env, settings, message):
    with pytest.raises(evalkit.InputError, match=message):
        evalkit.Population(env, **settings).evaluate(["random"], 2 if "fit_transfer" in settings else 1)
