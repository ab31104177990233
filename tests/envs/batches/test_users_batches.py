"""The habits of users' batches, each against a plain loop."""

from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from gymnasium.wrappers import ClipReward, NormalizeObservation, vector
from stable_baselines3.common.monitor import Monitor
from torchrl.envs import GymWrapper, RewardScaling, TransformedEnv

import evalkit
from evalkit._util.errors import code_of
from evalkit.execution import parallelism, worker_task
from tests.envs.batches import simulators
from tests.envs.batches.simulators import Arrays, Ball, IsaacLike, ManiSkillLike, by_hand, homing
from tests.toys import mlp

HERE = "tests.envs.batches.simulators"


def codes(result):
    return set(map(code_of, result.warnings))


def test_gymnasiums_own_vector_cartpole_gives_each_rows_first_episode_after_each_reset():
    def lean(observation):
        return int(observation[2] > 0)

    expected, env = [], gymnasium.make_vec("CartPole-v1", 8)
    for seed in (2_000_000, 2_000_008, 2_000_016):
        observations, totals, running = env.reset(seed=seed)[0], np.zeros(8), np.ones(8, bool)
        while running.any():
            observations, rewards, terminated, truncated, _ = env.step(np.array(list(map(lean, observations))))
            totals, running = totals + rewards * running, running & ~(terminated | truncated)
        expected += totals.tolist()
    result = evalkit.evaluate(
        lean, "gymnasium:make_vec", env__kwargs={"id": "CartPole-v1"}, num_envs=8, episodes=20, seed=2
    )
    assert result.episodes.returns.tolist() == expected[:20] and len(set(expected)) > 8
    assert (result.env["seeding"], result.env["time_limit"], result.timing["backend"]) == ("batch", 500, "vector")


def test_a_factory_is_given_num_envs_and_one_that_makes_a_single_environment_stays_single():
    simulators.made.clear()
    evalkit.evaluate("random", simulators.sync, num_envs=7, episodes=9)
    assert simulators.made[0] == simulators.made[-1] == 7

    def just_one(num_envs=1):
        assert num_envs == 1
        return Ball()

    assert evalkit.evaluate("random", just_one, episodes=2).timing["backend"] == "gymnasium"


def test_the_size_of_a_wave_is_part_of_the_run(cli):
    command = "run", f"env={HERE}:Arrays", "policy=random", "episodes=12"
    ran = cli(*command, "num_envs=4", "out=a")
    assert "12 episodes in waves of 4," in ran.out and " num_envs=4 'env_seeds=[" in ran.out
    for other in (["num_envs=6"], []):
        ran = cli(*command, "out=a", *other)
        assert ran.code == 2 and "num_envs was 4" in ran.err
    assert cli(*command, "out=b", "--json").json["env"]["num_envs"] == 100
    assert cli(*command, "out=b", "num_envs=100", "--json").json["timing"]["episodes_reused"] == 12
    [comparison] = cli("compare", "a", "b", "--json").json["comparisons"]
    assert not comparison["paired"] and "num_envs" in comparison["unpaired_because"]
    ran = cli("run", f"env={HERE}:torchrl_grid", "policy=random", "num_envs=4")
    assert ran.code == 2 and "has 6 rows" in ran.err


def test_a_row_that_replays_its_start_is_counted_once():
    result = evalkit.evaluate(homing, simulators.SameStarts, num_envs=6, episodes=40)
    assert result.episodes.returns.tolist() == [by_hand(start)[0] for start in np.linspace(-1.5, 1.55, 6)]
    assert "fixed_starts" in codes(result)


@pytest.mark.parametrize(("seed", "code"), [(42, "in_order"), (None, "ignores_seed")])
def test_a_simulator_that_ignores_the_seed_is_played_in_order_and_says_so(seed, code):
    result = evalkit.evaluate(homing, partial(simulators.SeededWhenMade, seed=seed), num_envs=4, episodes=10, workers=2)
    assert code in codes(result) and len(set(result.episodes.first_obs_hash)) == 10 and result.timing["workers"] == 1
    if seed:
        starts = np.random.default_rng(seed).uniform(-1.6, 1.6, 4)
        assert result.episodes.returns[:4].tolist() == [by_hand(start)[0] for start in starts]


def test_rows_that_differ_are_each_played_their_share():
    def shifted(shift):
        return gymnasium.wrappers.TransformObservation(Ball(), lambda seen: seen + shift, None)

    result = evalkit.evaluate(homing, lambda: SyncVectorEnv([partial(shifted, 0), partial(shifted, 5)]), episodes=12)
    assert result.env["seeding"] == "batch" and not result.episodes.returns[1::2].max() > result.episodes.returns.max()
    assert result.episodes.env_seed.tolist() == list(range(12))
    assert result.episodes.select(slice(0, None, 2)).returns.tolist() == (
        evalkit.evaluate(homing, Ball, env_seeds=list(range(0, 12, 2))).episodes.returns.tolist()
    )


def limited(num_envs, limits=(100, 400)):
    rows = (
        partial(gymnasium.make, "MountainCar-v0", max_episode_steps=limits[i % len(limits)]) for i in range(num_envs)
    )
    return SyncVectorEnv(list(rows))


def test_rows_that_differ_only_late_get_equal_shares_too():
    def hidden(num_envs):
        batch, inner = Arrays(num_envs), limited(num_envs)
        vars(batch).update(reset=inner.reset, step=inner.step, single_observation_space=inner.single_observation_space)
        return batch

    for make in (limited, hidden):
        assert evalkit.evaluate("random", make, num_envs=2, episodes=8).episodes.length.tolist() == [100, 400] * 4
    with pytest.raises(evalkit.InputError, match="not all like the first 3"):
        evalkit.evaluate("random", partial(limited, limits=(20, 20, 20, 30)), episodes=8)


def test_rows_of_other_recipes_that_make_the_same_task_have_seeds_of_their_own():
    def make(num_envs):
        return SyncVectorEnv([lambda row=row: Monitor(Ball()) for row in range(num_envs)])

    assert evalkit.evaluate("random", make, episodes=4).env["seeding"] == "episode"


def test_rows_that_share_each_start_are_not_counted_as_many():
    class OneStart(Arrays):
        def starts(self):
            return np.full(self.num_envs, self.np_random.uniform(-1.6, 1.6))

    assert len(set(evalkit.evaluate(homing, OneStart, episodes=6).episodes.first_obs_hash)) == 6
    with pytest.raises(evalkit.InputError, match="one sample and not 25"):
        evalkit.evaluate(homing, OneStart, num_envs=25)


class Lives(gymnasium.Wrapper):
    """Ends an episode every third step, and then answers a reset by playing on."""

    was_real_done = True

    def reset(self, **arguments):
        return self.env.reset(**arguments) if self.was_real_done else (np.array([self.unwrapped.position]), {})

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.was_real_done = terminated or truncated
        return observation, reward, terminated or self.unwrapped.steps % 3 == 0, truncated, info


def test_a_game_of_several_lives_is_whole_and_begins_at_its_start():
    result = evalkit.evaluate(homing, lambda: SyncVectorEnv([lambda: Lives(Ball())] * 3), episodes=12, env__max_steps=8)
    assert result.episodes == evalkit.evaluate(homing, Ball, episodes=12, env__max_steps=8).episodes


class Repeats(gymnasium.Wrapper):
    """Holds an action for three steps of a batch that resets within its step."""

    def step(self, action):
        total, terminated, truncated = 0, *torch.zeros(2, self.unwrapped.num_envs, dtype=torch.bool)
        for _ in range(3):
            observation, reward, ends, cuts, info = self.env.step(action)
            running = ~(terminated | truncated)
            total, terminated, truncated = total + reward * running, terminated | ends, truncated | cuts
        return observation, total, terminated, truncated, info


def test_a_repeated_action_earns_nothing_of_the_next_episode():
    play = partial(evalkit.evaluate, homing, lambda num_envs: Repeats(IsaacLike(num_envs)), num_envs=8, episodes=8)
    assert play().episodes == play(env__raw_rewards=False).episodes and "raw_rewards" not in codes(play())


@pytest.mark.parametrize("raw_rewards", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        lambda num_envs: Repeats(IsaacLike(num_envs)),
        lambda num_envs: SyncVectorEnv([lambda: gymnasium.wrappers.MaxAndSkipObservation(Ball(), 2)] * num_envs),
    ],
)
def test_metrics_that_would_miss_skipped_frames_are_refused(make, raw_rewards):
    play = partial(evalkit.evaluate, homing, make, episodes=2, env__raw_rewards=raw_rewards)
    with pytest.raises(evalkit.InputError, match="metrics.effort would miss the frames"):
        play(metrics={"effort": "sum"})
    assert len(play(metrics={"effort": "last"}).episodes) == 2


def test_infos_as_a_list_and_one_flag_for_the_whole_batch():
    class OneFlag(Arrays):
        def step(self, action):
            return *super().step(action)[:4], {"success": True}

    play = partial(evalkit.evaluate, homing, episodes=9, metrics={"effort": "sum"})
    for mode in ("NextStep", "SameStep"):
        assert play(lambda mode=mode: vector.DictInfoToList(simulators.sync(3, mode))).episodes == play(Ball).episodes
    result = evalkit.evaluate(homing, OneFlag, episodes=4)
    assert result.summary["success_rate"] is None and "no_success_flag" in codes(result)


@pytest.mark.parametrize("name", ["SameStarts", "SeededWhenMade"])
def test_a_winner_has_no_fresh_score_where_no_seed_gives_fresh_starts(tmp_path, name):
    for seed in range(2):
        torch.save(mlp(1, 2, seed=seed).state_dict(), tmp_path / f"step_{seed}.pt")
    race = evalkit.sweep(tmp_path, f"{HERE}:{name}", evaluator="race", episodes=8, num_envs=8, workers=1)
    assert race.details["best"]["held_out"] is None and any("no score on fresh" in each for each in race.warnings)


def clipped():
    return ClipReward(Ball(), -0.2, 0)


@pytest.mark.parametrize(
    ("make", "like"),
    [
        (lambda num_envs: SyncVectorEnv([clipped] * num_envs), Ball),
        (partial(simulators.in_processes, row=clipped), Ball),
        (lambda num_envs: vector.RecordEpisodeStatistics(simulators.in_processes(num_envs, clipped)), Ball),
        (lambda num_envs: vector.ClipReward(simulators.sync(num_envs), -0.2, 0), Ball),
        (lambda num_envs: vector.ClipReward(Arrays(num_envs), -0.2, 0), Arrays),
        (lambda num_envs: TransformedEnv(simulators.torchrl(num_envs), RewardScaling(0, 0.1)), simulators.torchrl),
    ],
)
def test_rewards_are_taken_beneath_all_wrappers(make, like):
    raw, wrapped = (evalkit.evaluate(homing, make, num_envs=3, episodes=6, env__raw_rewards=on) for on in (True, False))
    assert raw.episodes == evalkit.evaluate(homing, like, num_envs=3, episodes=6).episodes
    assert "raw_rewards" in codes(raw) and wrapped.episodes.returns.sum() > raw.episodes.returns.sum()


def test_rewards_that_are_changed_out_of_reach_are_refused():
    make = partial(simulators.serial, row=lambda: GymWrapper(clipped()))
    with pytest.raises(evalkit.InputError, match="ClipReward changes the rewards within each row"):
        evalkit.evaluate(homing, make)
    assert evalkit.evaluate(homing, make, num_envs=2, episodes=2, env__raw_rewards=False).episodes.returns.min() > -2.5


def test_running_statistics_in_the_rows_are_named():
    result = evalkit.evaluate("random", lambda: SyncVectorEnv([lambda: NormalizeObservation(Ball())] * 2), episodes=4)
    assert {"normalizer", "in_order"} <= codes(result)


def test_a_live_batch_plays_and_is_left_open_and_as_it_was():
    env = SyncVectorEnv([clipped] * 3)
    rows = list(env.envs)
    assert evalkit.evaluate(homing, env, episodes=7).episodes == evalkit.evaluate(homing, Ball, episodes=7).episodes
    assert not env.closed and env.envs == rows and "step" not in vars(rows[0].env) and "_add_info" not in vars(env)
    result = evalkit.evaluate(homing, Arrays(4), episodes=7)
    assert result.episodes == evalkit.evaluate(homing, Arrays, episodes=7, num_envs=4).episodes
    assert "ignores_seed" not in codes(result)


@pytest.mark.parametrize("make", [simulators.sync, simulators.same_step])
def test_every_reducer_nested_keys_options_and_kept_entries_are_as_on_one_environment(make):
    metrics = {name: {"key": "effort", "reduce": name} for name in ("sum", "mean", "min", "max", "last", "any")}
    metrics = {f"by_{name}": metric for name, metric in metrics.items()}
    metrics |= {
        "part": {"key": "kpi.pair.1"},
        "paid": {"key": "reward"},
        "own": lambda info, action: info["effort"] + action,
    }
    played = []
    for env in (Ball, make):
        recorder, given = evalkit.MemoryRecorder(), {"options": {"shift": 0.3}, "info_keys": ["effort", "success"]}
        settings = {f"env__{key}": value for key, value in given.items()} | {"env__success_rule": "any"}
        result = evalkit.evaluate("random", env, episodes=9, num_envs=4, metrics=metrics, recorder=recorder, **settings)
        played.append((result.episodes, [(step["effort"], step["success"]) for step in recorder.records]))
    assert played[0] == played[1] and played[0][0].metrics["part"].any()


def test_entries_that_say_nothing_of_a_row_or_are_absent_are_errors():
    with pytest.raises(evalkit.RunError, match="one value for the whole batch"):
        evalkit.evaluate(homing, IsaacLike, num_envs=4, metrics={"rate": {"key": "log.success_rate"}})
    with pytest.raises(evalkit.InputError, match="Did you mean effort"):
        evalkit.evaluate(homing, Arrays, num_envs=4, episodes=4, metrics={"efort": "sum"})


@pytest.mark.parametrize("mode", ["SameStep", None])
def test_what_needs_a_final_observation_is_refused_where_there_is_none(mode):
    make = partial(IsaacLike, compute_final_obs=False, mode=mode)
    assert len(evalkit.evaluate(homing, make, num_envs=4, episodes=4, metrics={"e": lambda info: 1}).episodes) == 4
    with pytest.raises(evalkit.InputError, match="metrics.end needs each episode's final observation"):
        evalkit.evaluate(homing, make, num_envs=4, metrics={"end": lambda next_observation: 1})


def test_clocks_that_cannot_be_set_back_are_noticed():
    class Staggered(Arrays):
        def reset(self, **arguments):
            given = super().reset(**arguments)
            self.steps = self.np_random.integers(8, size=self.num_envs)
            return given

    assert "uneven_limits" in codes(evalkit.evaluate("random", Staggered, episodes=20))
    assert "uneven_limits" not in codes(evalkit.evaluate("random", Arrays, episodes=20))


@pytest.mark.parametrize("batched", [False, True])
def test_a_plain_env_of_tensors_needs_no_single_spaces(batched):
    class Homemade(ManiSkillLike):
        def __init__(self, num_envs):
            super().__init__(num_envs)
            self.single_observation_space = self.single_action_space = None
            if not batched:
                self.observation_space, self.action_space = simulators.POSITION, simulators.PUSH

    played = (evalkit.evaluate(homing, kind, episodes=5, num_envs=3).episodes for kind in (Homemade, ManiSkillLike))
    assert next(played) == next(played)


def test_a_registered_batch_plays_by_its_id():
    gymnasium.register("BallsTest-v0", ManiSkillLike)
    try:
        result = evalkit.evaluate(homing, "BallsTest-v0", env__kwargs={"num_envs": 4}, episodes=6)
    finally:
        del gymnasium.registry["BallsTest-v0"]
    assert result.episodes == evalkit.evaluate(homing, ManiSkillLike, num_envs=4, episodes=6).episodes


@pytest.mark.parametrize("make", [IsaacLike, simulators.torchrl])
def test_on_a_device_observations_and_actions_stay_tensors(monkeypatch, make):
    network = mlp(1, 8, 2, seed=3)
    play = partial(
        evalkit.evaluate, network, make, num_envs=5, episodes=12, deterministic=False, metrics={"effort": "sum"}
    )
    on_the_host, kinds = play().episodes, set()
    for module in (worker_task, parallelism):
        monkeypatch.setattr(module, "array_device_for", lambda run, observed: torch.device("cpu"))
    fill = evalkit.envs.backends.batches.simulator.Simulator.for_all_rows
    monkeypatch.setattr(
        evalkit.envs.backends.batches.simulator.Simulator,
        "for_all_rows",
        lambda self, rows, action: kinds.add((self.keeps_tensors, type(action))) or fill(self, rows, action),
    )
    assert play().episodes == on_the_host and (True, torch.Tensor) in kinds and (True, np.ndarray) not in kinds


def test_action_masks_come_from_the_rows(tmp_path):
    from sb3_contrib import MaskablePPO

    MaskablePPO("MlpPolicy", gymnasium.make("Taxi-v4"), seed=0).save(tmp_path / "taxi.zip")
    play = partial(evalkit.evaluate, tmp_path / "taxi.zip", episodes=5, deterministic=False, env__max_steps=30)
    batch = play(lambda num_envs: gymnasium.make_vec("Taxi-v4", num_envs, "sync"), num_envs=2)
    assert batch.episodes == play("Taxi-v4").episodes and (batch.episodes.returns == -30).all()


def test_a_failure_names_an_episode_and_a_reward_of_several_parts_is_refused():
    class Breaks(Arrays):
        def step(self, action):
            if self.steps.max() > 3:
                raise ValueError("the line snapped")
            return super().step(action)

    class Parts(Arrays):
        single_action_space = spaces.Discrete(2)

        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, np.stack([reward, reward], 1), *rest

    with pytest.raises(evalkit.RunError, match=r"env_seed \d+\), step 4: .* ValueError: the line snapped"):
        evalkit.evaluate("random", Breaks)
    with pytest.raises(evalkit.InputError, match=r"rewards of shape \(3, 2\)"):
        evalkit.evaluate("random", Parts)
