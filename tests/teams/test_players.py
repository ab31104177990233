"""Who plays whom, with what memory, and what is refused."""

from collections import defaultdict

import numpy as np
import pettingzoo
import pytest
import supersuit
import torch
from gymnasium import spaces
from mpe2 import simple_spread_v4
from pettingzoo.classic.connect_four import connect_four
from torch import nn

import evalkit
from evalkit._util.errors import code_of
from tests.teams import toys
from tests.teams.loops import connect_four_pair, game_of_turns, parallel_game, sb3_model

TOYS = "tests.teams.toys:"
HARBOUR = {"team": {"pilot": TOYS + "steer"}, "episodes": 12}


def harbour_game(seed, make_tug, env=toys.Harbour, loop=parallel_game):
    players = defaultdict(make_tug, pilot=toys.steer)
    return loop(env(), seed, lambda agent, seen: players[agent](seen))


def assert_as_in(result, game):
    for row in result.episodes.rows():
        returns, steps = game(row["env_seed"])
        assert (row["return"], row["length"]) == (pytest.approx(np.mean([*returns.values()])), steps)
        own = {agent: row["metrics"][f"return_{agent}"] for agent in result.env["game"]["agents"]}
        assert own == pytest.approx(dict.fromkeys(own, 0) | returns)


@pytest.mark.parametrize("tug", ["Counter", "Cycle"])
@pytest.mark.parametrize(("env", "loop"), [("Harbour", parallel_game), ("harbour_in_turns", game_of_turns)])
def test_agents_that_join_and_leave_each_have_a_memory(tug, env, loop):
    result = evalkit.evaluate(TOYS + tug, TOYS + env, **HARBOUR)
    assert_as_in(result, lambda seed: harbour_game(seed, getattr(toys, tug), getattr(toys, env), loop))
    assert 0 < np.count_nonzero(result.episodes.metrics["return_tug_1"]) < 12


def test_live_players_and_games_play_as_named_ones():
    named = evalkit.evaluate(TOYS + "Counter", TOYS + "Harbour", **HARBOUR)
    for env in (toys.Harbour, toys.Harbour()):
        live = evalkit.evaluate(toys.Counter(), env, team__pilot=toys.steer, episodes=12)
        assert live.episodes == named.episodes and live.env["id"] == "harbour"
    alone = {"pilot": toys.steer, "tug_0": toys.Counter(), "tug_1": TOYS + "Counter"}
    assert evalkit.evaluate(None, toys.Harbour, team=alone, episodes=12).episodes == named.episodes
    with pytest.raises(evalkit.InputError, match="tug_0 and tug_1 would share it"):
        evalkit.evaluate(toys.Rewound(), toys.Harbour, **HARBOUR)


def test_a_memory_starts_afresh_in_the_second_game():
    result = evalkit.evaluate(toys.Takes(), toys.Nim, opponent=toys.Takes(), episodes=12)
    for row in result.episodes.rows():
        players = defaultdict(toys.Takes)
        returns, steps = game_of_turns(toys.Nim(), row["env_seed"], lambda agent, seen, own=players: own[agent](seen))
        assert [row["metrics"][f"return_as_{seat}"] for seat in (0, 1)] == [returns[0], returns[1]]
        assert row["length"] == 2 * steps


def test_a_recurrent_network_has_a_state_for_each_agent(tmp_path):
    from sb3_contrib import RecurrentPPO

    env = simple_spread_v4.parallel_env(max_cycles=8)
    model = sb3_model(env.observation_space("agent_0"), env.action_space("agent_0"), 0, RecurrentPPO, "MlpLstmPolicy")
    model.save(tmp_path / "lstm.zip")

    def game(seed):
        states = {}

        def act(agent, seen):
            action, states[agent] = model.predict(seen, states.get(agent), deterministic=True)
            return action

        return parallel_game(env, seed, act)

    assert_as_in(
        evalkit.evaluate(tmp_path / "lstm.zip", "simple_spread", env__kwargs={"max_cycles": 8}, episodes=5), game
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "tictactoe", "opponent": "random"},
        {"env": "simple_tag", "env__kwargs": {"max_cycles": 5, "continuous_actions": True}},
        {"env": TOYS + "Harbour", "policy": TOYS + "Counter", "team__pilot": "random"},
    ],
)
def test_episodes_are_the_same_at_any_parallelism(settings):
    ways = ({"num_envs": 1}, {"num_envs": 5, "workers": 2}, {"env__instances": "fresh"})
    first, *others = (evalkit.evaluate(**{"policy": "random", **settings}, episodes=11, **way) for way in ways)
    assert all(other.episodes == first.episodes for other in others) and first.summary["distinct_episodes"] == 11


def test_the_games_that_skip_the_trial_keep_nothing_of_earlier_ones():
    names = [name for name in pettingzoo.aec_registry if name.startswith(("mpe/", "classic/rps", "classic/tic"))]
    assert len(names) > 10
    for name in names:
        reused, fresh = (
            evalkit.evaluate("random", name, episodes=3, num_envs=1, env__max_steps=9, env__instances=way).episodes
            for way in ("auto", "fresh")
        )
        assert reused == fresh, name


def test_random_players_draw_apart_and_heed_the_masks():
    result = evalkit.evaluate("random", "tictactoe", opponent="random", episodes=300)
    means = {name: each["mean"] for name, each in result.means().items()}
    assert means["illegal_moves"] == means["opponent_illegal_moves"] == 0
    for metric, known in (("win_as_player_1", 0.585), ("win_as_player_2", 0.288), ("draw", 0.127)):
        assert means[metric] == pytest.approx(known, abs=0.07)  # by counting all games of noughts and crosses
    assert not evalkit.evaluate("random", toys.Nim, episodes=30).episodes.metrics["illegal_moves"].any()


def first_legal(observation):
    return int(np.flatnonzero(observation["action_mask"])[0])


def test_a_network_is_masked_and_a_function_gets_the_whole_observation():
    torch.manual_seed(0)
    network = nn.Sequential(nn.Flatten(), nn.Linear(84, 7))

    def act(seen):
        logits = network(torch.tensor(seen["observation"]).float()[None])[0].detach().numpy()
        return int(np.where(seen["action_mask"], logits, -np.inf).argmax())

    result = evalkit.evaluate(network, "connect_four", opponent=first_legal, env__random_openings=2, episodes=10)
    pairs = [connect_four_pair(connect_four.env(), seed, act, first_legal, 2) for seed in range(10)]
    assert result.episodes.returns.tolist() == np.mean(pairs, axis=1).tolist()


def test_an_illegal_move_is_counted_and_left_to_the_game(cli):
    ran = cli("run", f"env={TOYS}Nim", f"policy={TOYS}greedy", f"opponent={TOYS}greedy", "env.kwargs.stones=5", "out=o")
    metrics = evalkit.load_result("o").episodes.metrics
    assert (set(metrics["illegal_moves"]), set(metrics["opponent_illegal_moves"])) == ({2}, {2})
    assert "Illegal moves: 200 by the policy, 200 by the opponent." in " ".join(ran.out.split())
    stubborn = evalkit.evaluate(lambda seen: 0, "tictactoe", opponent="random", episodes=5)
    assert stubborn.episodes.terminated.all() and stubborn.episodes.returns.tolist() == [-1] * 5
    assert "illegal_moves" in map(code_of, stubborn.warnings)


def test_supersuit_wraps_the_game_and_rewards_are_scored_beneath_it():
    def act(seen):
        return int(abs(seen.sum()) * 10) % 5

    def make(clip=False):
        env = supersuit.frame_stack_v2(simple_spread_v4.parallel_env(max_cycles=6), 2)
        return supersuit.clip_reward_v0(env, -0.1, 0.1) if clip else env

    wrappers = [{"_target_": "supersuit.frame_stack_v2", "stack_size": 2}]
    wrappers += [{"_target_": "supersuit.clip_reward_v0", "lower_bound": -0.1, "upper_bound": 0.1}]
    named = {"id": "mpe/simple_spread-v4", "kwargs": {"max_cycles": 6}, "wrappers": wrappers}
    for env, raw in ((named, True), (lambda: make(clip=True), True), (named, False)):
        result = evalkit.evaluate(act, env, episodes=4, env__raw_rewards=raw)
        assert_as_in(result, lambda seed, raw=raw: parallel_game(make(not raw), seed, lambda _, seen: act(seen)))
        assert ("raw_rewards" in map(code_of, result.warnings)) == raw


def test_a_players_own_wrappers_go_around_each_of_its_agents():
    def make_tug():
        seen = []
        return lambda new: 2 - toys.last_sign(np.array([*(seen.append(new) or seen[:1]), *seen][-2:]))

    wrappers = [
        {"_target_": "gymnasium.wrappers.FrameStackObservation", "stack_size": 2},
        {"_target_": TOYS + "Reversed"},
    ]
    result = evalkit.evaluate(toys.last_sign, toys.Harbour, policy__wrappers=wrappers, **HARBOUR)
    assert_as_in(result, lambda seed: harbour_game(seed, make_tug))
    repeating = [{"_target_": "gymnasium.wrappers.MaxAndSkipObservation", "skip": 2}]
    with pytest.raises(evalkit.RunError, match="one step for each move"):
        evalkit.evaluate("random", toys.Harbour, policy__wrappers=repeating)


def test_metrics_options_and_the_cap_apply_to_each_game():
    metrics = {"fuel": "last", "most": {"key": "fuel", "reduce": "max"}, "paid": lambda reward: reward}
    result = evalkit.evaluate("random", toys.Harbour, metrics=metrics, env__max_steps=1, env__options={"bonus": 100})
    assert (set(result.episodes.metrics["fuel"]), set(result.episodes.metrics["most"])) == ({5}, {5})
    assert result.episodes.metrics["paid"].min() > 90 and result.episodes.capped.all()
    pairs = evalkit.evaluate("random", "connect_four", opponent="random", env__max_steps=3, episodes=2).episodes
    assert pairs.length.tolist() == [6, 6] and pairs.capped.all() and pairs.metrics["draw"].all()


def test_a_game_that_ignores_its_seed_is_found_out():
    class Unseeded(toys.Harbour):
        def reset(self, seed=None, options=None):
            return super().reset()

    assert "ignores_seed" in map(code_of, evalkit.evaluate("random", Unseeded, episodes=4).warnings)


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("env=simple_tag policy=tag.zip", "tag.zip does not fit agent_0 of mpe/simple_tag-v4"),
        ("env=simple_tag policy=tag.zip env.agents=adversary_*", "no policy plays agent_0"),
        ("env=simple_tag policy=random opponent=tag.zip", "opponent: tag.zip does not fit agent_0"),
        ("env=simple_tag policy=random team.agent_0=tag.zip", "team.agent_0: tag.zip does not fit agent_0"),
        ("env=simple_tag team.agent_0=random", "no policy plays adversary_0, adversary_1"),
        ("env=simple_tag policy=random team.agent0=random", "Did you mean agent_0?"),
        ("env=simple_tag policy=random env.agents=prey", "env.agents=prey matches no agent"),
        ("env=simple_tag policy=random opponent=random env.agents=*", "opponent has no agent left"),
        ("env=simple_tag policy=random opponent=bare.pt env.agents=adv*", "opponent.activation="),
        ("env=connect_four policy=random opponent=flat.zip", "opponent.wrappers=[{_target_:gymnasium.wrappers.Flat"),
        ("env=simple_tag policy=random opponent=gone.zip", "gone.zip"),
        ("env=simple_tag policy=random opponent.activation=relu", "opponent must be named"),
        ("env=simple_tag policy=random gate.min.win=0.5", "A game with an opponent has it"),
        ("env=simple_tag policy=random gate.min.return_agent_9=0", "Did you mean return_agent_0"),
        ("env=simple_tag policy=random metrics.return_agent_0=sum", "has a metric return_agent_0 already"),
        ("env=simple_tag policy=random env.perturb.action_noise=0.1", "env.perturb does not apply"),
        ("env=simple_tag policy=random env.kwargs.size=3", "size"),
        ("env=mpe/simple_tag-v3 policy=random", "mpe/simple_tag-v4"),
        ("env=cartpole policy=random opponent=random", "opponent needs a game of several agents"),
        ("env=cartpole policy=random env.random_openings=2", "env.random_openings needs a game"),
        ("env=cartpole policy=random rank_by=return_x", "which is no metric"),
    ],
)
def test_bad_input_is_refused_by_name(cli, arguments, said):
    if "tag.zip" in arguments:
        sb3_model(spaces.Box(-np.inf, np.inf, (16,)), spaces.Discrete(5), 0).save("tag.zip")
    if "flat.zip" in arguments:
        sb3_model(spaces.Box(0, 1, (84,)), spaces.Discrete(7), 0).save("flat.zip")
    torch.save(nn.Sequential(nn.Linear(14, 8), nn.ReLU(), nn.Linear(8, 5)).state_dict(), "bare.pt")
    ran = cli("run", *arguments.split())
    assert ran.code == 2 and said in " ".join(ran.err.split()), ran.err


def test_a_failure_in_play_names_the_player_and_the_episode():
    with pytest.raises(evalkit.RunError, match=r"env_seed \d+.*opponent=<function>, playing 1, gave the action \[7"):
        evalkit.evaluate("random", toys.Nim, opponent=lambda seen: 7 if seen[0] == 6 else 1)
