import copy

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.vec_env import DummyVecEnv
from torchrl.data import Bounded
from torchrl.envs import StepCounter
from torchrl.envs.utils import check_env_specs

import evalkit
from evalkit.envs.backends.gymnasium.info import InfoReader
from evalkit.envs.opening import open_env
from evalkit.settings.env import EnvSettings
from tests.toys import Counting, Spaced

BOX = spaces.Box(-1, 1, (2,))
SPACES = [
    BOX,
    spaces.Box(0, 255, (3, 2, 2), np.uint8),
    spaces.Box(np.float32([-np.inf, 0, -np.inf]), np.float32([np.inf, np.inf, 1])),
    spaces.Discrete(3),
    spaces.Discrete(3, start=-1),
    spaces.MultiDiscrete([2, 3]),
    spaces.MultiBinary(3),
    spaces.Dict(a=BOX, b=spaces.Dict(c=spaces.Discrete(2))),
    spaces.Tuple([spaces.Discrete(2), BOX]),
]


def adapter(factory, slots=1, **settings):
    return open_env(EnvSettings(**settings), factory).batch(slots)


class OldStyle:
    """No gymnasium.Env, seeded through ``seed``, with ``step`` and ``reset`` in the given forms."""

    observation_space, action_space = BOX, spaces.Discrete(2)

    def __init__(self, step_form, reset_form=lambda observation: observation):
        self.step_form, self.reset_form = step_form, reset_form

    def seed(self, seed):
        self.length = 2 + seed

    def reset(self):
        self.steps = 0
        return self.reset_form(np.zeros(2))

    def step(self, action):
        self.steps += 1
        return self.step_form(np.zeros(2), self.steps == self.length)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_every_kind_of_space_passes_the_spec_check_and_plays(space):
    def make():
        return Spaced(*[copy.deepcopy(space) for _ in range(2)])

    check_env_specs(adapter(make, slots=2))
    alone, together = (evalkit.evaluate("random", make, episodes=6, num_envs=n).episodes for n in (1, 4))
    assert alone == together
    assert len(set(alone.returns)) > 1


@pytest.mark.parametrize("reset_form", [lambda o: o, lambda o: (o,), lambda o: (o, {}), lambda o: [o], tuple])
@pytest.mark.parametrize(
    ("step_form", "reward", "truncated"),
    [
        (lambda o, done: (o, 1, done), 1, False),
        (lambda o, done: ([o], np.float32([2]), done, {}), 2, False),
        (lambda o, done: (o, 1, done, {"TimeLimit.truncated": done}), 1, True),
        (lambda o, done: (o, None, False, done, {}), 0, True),
    ],
)
def test_old_and_new_forms_give_the_same_episodes(step_form, reset_form, reward, truncated):
    episodes = evalkit.evaluate("random", lambda: OldStyle(step_form, reset_form), episodes=3).episodes
    assert episodes.length.tolist() == [2, 3, 4]
    assert episodes.returns.tolist() == [2 * reward, 3 * reward, 4 * reward]
    assert (episodes.truncated == truncated).all()
    assert (episodes.terminated != truncated).all()


@pytest.mark.parametrize(
    ("step_form", "found"), [(lambda o, d: (o, 1, d, d, {}, 0), "6 items"), (lambda o, d: [o, 1, d], "a list")]
)
def test_any_other_step_form_is_a_clear_error(step_form, found):
    with pytest.raises(evalkit.RunError, match=f"step returned {found}; it must return"):
        evalkit.evaluate("random", lambda: OldStyle(step_form))


def test_info_that_is_no_dict_draws_a_warning():
    result = evalkit.evaluate("random", lambda: OldStyle(lambda o, done: (o, 1, done, "text")), episodes=2)
    assert any("info is not a dict" in warning for warning in result.warnings)


def test_frame_skip_sums_rewards_and_stops_at_the_end():
    env = adapter(Counting, frame_skip=2)
    rollout = env.rollout(10)["next"]
    assert rollout["reward"].flatten().tolist() == [3, 7, 5]
    assert rollout["observation"][0, :, 0].tolist() == [2, 4, 5]


@pytest.mark.parametrize(
    ("names", "keys"),
    [
        (["position", "state"], {"position", "observation"}),
        (["observation", "state"], {"observation", "state"}),
        (["reward", "action", "x"], {("observation", "reward"), ("observation", "action"), "x"}),
        (["state", "done"], {"observation", ("reserved", "done")}),
    ],
)
def test_dict_keys_are_renamed_or_nested_in_the_tensordict_only(names, keys):
    def make():
        return Spaced(spaces.Dict([(name, spaces.Box(i, i + 0.5, (1,))) for i, name in enumerate(names)]), BOX)

    env = adapter(make)
    check_env_specs(env)
    assert set(env.observation_spec.keys(True, True)) == keys
    seen = []
    evalkit.evaluate(lambda observation: seen.append(observation) or np.zeros(2), make, episodes=1)
    assert [(name, int(value[0])) for name, value in seen[-1].items()] == [(name, i) for i, name in enumerate(names)]


class Informative(Counting):
    def step(self, action):
        *parts, _ = super().step(action)
        return *parts, {"speed": 0.5 * self.steps, "ignored": 1, **({"is_success": True} if parts[2] else {})}


def test_info_readers_copy_their_keys_and_tell_absent_from_zero():
    assert "speed" not in adapter(Informative).rollout(2)["next"]
    env = adapter(Informative, info_keys=["speed"])
    env.add_info_reader(InfoReader(["is_success"], [Bounded(0, 1, (1,), dtype=torch.int64)]))
    check_env_specs(env)
    rollout = env.rollout(5)[0]
    assert rollout["speed"].tolist() == [0, 0.5, 1, 1.5, 2]
    assert rollout["has_info", "speed"].tolist() == [False, True, True, True, True]
    assert rollout["next", "has_info", "is_success"].tolist() == [False] * 4 + [True]
    assert env.infos(slice(None)) == [{"speed": 2.5, "is_success": True}]
    with pytest.raises(evalkit.InputError, match="2 keys but 1 specs"):
        InfoReader(["a", "b"], [Bounded(0, 1, (1,))])


def test_success_is_read_from_the_last_step_and_null_when_absent():
    assert evalkit.evaluate("random", Informative, episodes=3).summary["success_rate"] == 1
    assert evalkit.evaluate("random", Counting, episodes=3).summary["success_rate"] is None


def test_a_partial_torchrl_reset_leaves_the_other_slots_alone():
    env = adapter(lambda: Counting(lengths=(4, 6)), slots=2)
    env.queue_seeds([0, 1, 2, 3])
    rollout = env.append_transform(StepCounter()).rollout(6, break_when_any_done=False)
    assert rollout["next", "step_count"].squeeze(-1).tolist() == [[1, 2, 3, 4, 1, 2], [1, 2, 3, 4, 5, 6]]
    assert rollout["next", "observation"][..., 0].tolist() == [[1, 2, 3, 4, 1, 2], [1, 2, 3, 4, 5, 6]]


def test_an_unsupported_space_is_refused():
    with pytest.raises(evalkit.InputError, match="Text space"):
        evalkit.evaluate("random", lambda: Spaced(spaces.Text(5), BOX))


@pytest.mark.parametrize(("dtype", "later", "reason"), [(np.float32, [1], "shape"), (np.uint8, [0.7, 0], "uint8")])
def test_an_observation_is_never_broadcast_or_truncated_to_fit(dtype, later, reason):
    def make():
        env = OldStyle(lambda _, done: (np.array(later), 1, done))
        env.observation_space = spaces.Box(0, 1, (2,), dtype)
        return env

    with pytest.raises(evalkit.RunError, match=f"step 0: an observation doesn't fit its space.*{reason}"):
        evalkit.evaluate("random", make)


def test_a_failure_to_close_is_only_a_warning():
    class Stubborn(Counting):
        def close(self):
            raise OSError("busy")

    assert any("Closing the environment raised" in text for text in evalkit.evaluate("random", Stubborn).warnings)


@pytest.mark.parametrize(
    ("env", "settings", "cause"),
    [
        (lambda: DummyVecEnv([Counting]), {}, "several environments in one"),
        (Counting(), {"env__kwargs": {"reward": 2}}, "already made"),
        (Counting, {"env__wrappers": [{"_target_": "math.pi"}]}, "a class or a function"),
        (Counting, {"env__wrappers": [{"_target_": "builtins.str"}]}, "not an environment"),
    ],
)
def test_what_cannot_fill_a_slot_is_refused(env, settings, cause):
    with pytest.raises(evalkit.InputError, match=cause):
        evalkit.evaluate("random", env, **settings)


def ending_with(reward=1.0, **info):
    class Ending(Counting):
        def step(self, action):
            return self.observe(), reward, True, False, info

    return Ending


@pytest.mark.parametrize("flag", [float("nan"), "False", 0.5, 2, -1, [], np.array([1, np.nan])])
def test_a_success_flag_that_is_not_true_or_false_is_an_error(flag):
    with pytest.raises(evalkit.RunError, match="episode 0.*a success flag is true, false, 1 or 0"):
        evalkit.evaluate("random", ending_with(is_success=flag), episodes=2)


@pytest.mark.parametrize(
    ("flag", "rate"), [(np.float32(1), 1), (np.False_, 0), (torch.ones(1), 1), (np.array([True, False]), 0)]
)
def test_a_success_flag_may_be_of_any_type(flag, rate):
    assert evalkit.evaluate("random", ending_with(is_success=flag), episodes=2).summary["success_rate"] == rate


def test_a_return_too_large_for_statistics_is_an_error():
    with pytest.raises(evalkit.RunError, match=r"the return, 1e\+200, is past"):
        evalkit.evaluate("random", ending_with(1e200), episodes=2)
