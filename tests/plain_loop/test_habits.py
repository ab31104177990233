"""Whatever their habits, an environment and a policy give the plain loop's episodes. HABIT_DRAWS says how many."""

import os

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import Phase, given, settings, strategies as st

import evalkit
from tests.plain_loop.env_habits import CARRIED, CHANCE, ENVIRONMENTS, PLACES, WRAPPERS, env_source
from tests.plain_loop.policy_habits import POLICIES, policy_source
from tests.toys import play_plainly, played

EPISODES = 8
TIDY = {
    **{"start": "np_random", "noise": "np_random", "place": "attribute", "carried": "nothing", "observation": "new"},
    **{"action": "read", "inside": [], "outside": [], "inner limit": None, "given as": "name"},
}


def acting(policy):
    """A fresh policy as a function of its own copy of each observation."""
    state = None

    def act(observation):
        nonlocal state
        if isinstance(policy, torch.nn.Module):
            with torch.no_grad():
                return policy(torch.tensor(observation)[None])[0].numpy()
        if not hasattr(policy, "predict"):
            return policy(observation.copy())
        action, state = policy.predict(observation.copy(), state, np.array([state is None]))
        return action

    if hasattr(policy, "reset"):
        policy.reset()
    return act


def registered(module):
    name = f"{module.__name__}-v0"
    gymnasium.register(name, module.make, max_episode_steps=13, disable_env_checker=True)
    return name


def plain_episodes(module_of, habits, policy):
    module = module_of(env_source(habits))
    env = gymnasium.make(registered(module)) if habits["given as"] == "id" else module.make()
    for name in habits["outside"]:
        env = getattr(module, name)(env)
    return [play_plainly(env, acting(module_of(policy_source(policy)).make()), seed) for seed in range(EPISODES)]


def evaluated(module_of, habits, policy, is_live=False, **more):
    module, agent = module_of(env_source(habits)), module_of(policy_source(policy))
    env = {
        "name": lambda: f"{module.__name__}:make",
        "id": lambda: f"{module.__name__}:{registered(module)}",
        "function": lambda: module.make,
        "instance": module.make,
    }[habits["given as"]]()
    result = evalkit.evaluate(
        agent.make() if is_live else f"{agent.__name__}:make",
        env,
        episodes=EPISODES,
        env__wrappers=[{"_target_": f"{module.__name__}.{name}"} for name in habits["outside"]],
        env__raw_rewards="Doubled" not in habits["inside"] + habits["outside"],
        **more,
    )
    return played(result)


@pytest.fixture(autouse=True)
def registry_is_kept():
    known = set(gymnasium.registry)
    yield
    for name in [name for name in gymnasium.registry if name.startswith("users_") and name not in known]:
        del gymnasium.registry[name]


def check(module_of, habits, policy, is_live=False, **more):
    if policy == "cached helper" or (is_live and policy in ("iterator", "coroutine")):
        with pytest.raises(evalkit.InputError, match="reset"):
            evaluated(module_of, habits, policy, is_live, **more)
    else:
        expected = plain_episodes(module_of, habits, policy)
        np.testing.assert_allclose(evaluated(module_of, habits, policy, is_live, **more), expected, rtol=1e-12)


@pytest.mark.parametrize(
    "habit",
    [
        *({key: value} for key in ("start", "noise") for value in CHANCE),
        *({"place": value} for value in PLACES),
        *({"carried": value} for value in CARRIED),
        *({key: [value]} for key in ("inside", "outside") for value in WRAPPERS),
    ],
    ids=str,
)
def test_each_habit_of_an_environment(module_of, habit):
    check(module_of, TIDY | habit, "stateless")


@pytest.mark.parametrize("policy", POLICIES)
def test_each_habit_of_a_policy(module_of, policy):
    check(module_of, TIDY, policy, num_envs=3)


@pytest.mark.slow
@settings(max_examples=int(os.environ.get("HABIT_DRAWS", 60)), phases=[Phase.generate])  # shrinking is slow
@given(
    ENVIRONMENTS, st.sampled_from(list(POLICIES)), st.booleans(), st.sampled_from([1, 3, 8]), st.sampled_from([1, 2])
)
def test_habits_together(module_of, habits, policy, is_live, num_envs, workers):
    check(module_of, habits, policy, is_live, num_envs=num_envs, workers=workers)
