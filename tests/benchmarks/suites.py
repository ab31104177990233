"""The shipped benchmarks, played by a random policy and by Meta-World's experts, beside the published figures.

``python -m tests.benchmarks.suites FOLDER [PART ...]`` keeps the results in FOLDER, and resumes from them.
"""

import sys
from pathlib import Path

import evalkit

# Means of 10 episodes, from src/envs/dmcontrol_dn_scores.py in ml-jku/L2M at commit acfc346.
DMC_RANDOM = {
    "acrobot-swingup": 8.351,
    "ball_in_cup-catch": 0.0,
    "cartpole-balance": 350.391,
    "cartpole-swingup": 27.414,
    "cheetah-run": 3.207,
    "finger-spin": 0.2,
    "finger-turn_easy": 57.8,
    "finger-turn_hard": 40.6,
    "fish-swim": 67.675,
    "fish-upright": 229.406,
    "hopper-hop": 0.076,
    "hopper-stand": 1.296,
    "humanoid-run": 0.741,
    "humanoid-stand": 4.327,
    "humanoid-walk": 0.913,
    "manipulator-bring_ball": 0.0,
    "pendulum-swingup": 0.0,
    "point_mass-easy": 1.341,
    "reacher-easy": 33.0,
    "reacher-hard": 8.0,
    "swimmer-swimmer15": 78.817,
    "swimmer-swimmer6": 229.834,
    "walker-run": 23.427,
    "walker-stand": 134.701,
    "walker-walk": 30.193,
}
# What Meta-World's test_scripted_policies.py asks of each v3 expert, on 50 goals.
EXPERT_RATE = 0.8
FIRST_LOOK, SECOND_LOOK = 4, 20


def played(policy, suite, out, **settings):
    (agent,) = evalkit.sweep(policy, suite=suite, out=out, workers=1, **settings).details["suite"]["agents"]
    return agent


def holds(estimate, published):
    return estimate["ci_low"] <= published <= estimate["ci_high"]


def cell(estimate, form=".1f"):
    return "{value:{0}} [{ci_low:{0}}, {ci_high:{0}}]".format(form, **estimate)


def atari(folder):
    """The second look is on other seeds, so the luck that singled a game out does not count again."""
    first = played("random", "atari57", folder / "atari57", episodes=FIRST_LOOK)
    print(f"Mean score {cell(first['aggregates']['mean'], '.3f')}, IQM {cell(first['aggregates']['iqm'], '.3f')}")
    doubted = [t for t in first["tasks"] if not holds(t["return"], t["low"]) or abs(t["score"]["value"]) > 0.1]
    print(f"{len(doubted)} of {len(first['tasks'])} games get a second look.")
    print("| Game | Published | Ours | As a score | Agrees |\n|---|---:|---:|---:|---|")
    for task in doubted:
        game = evalkit.load_result(folder / "atari57" / task["folders"][0]).env["id"]
        tasks = [{"name": task["env"], "env": "atari_noops", "id": game, "low": task["low"], "high": task["high"]}]
        out = folder / "second" / task["env"]
        (ours,) = played("random", {"tasks": tasks}, out, episodes=SECOND_LOOK, seed=1)["tasks"]
        cells = task["env"], task["low"], cell(ours["return"]), f"{ours['score']['value']:.3f}"
        print("|", " | ".join(map(str, cells)), "|", holds(ours["return"], task["low"]), "|", flush=True)


def atari100k(folder):
    """Its tasks are among atari57's, so one episode of each only shows that it runs."""
    print(f"{len(played('random', 'atari100k', folder / 'atari100k', episodes=1)['tasks'])} games of atari100k ran.")


def dmc(folder):
    agent = played("random", "dmc", folder / "dmc", episodes=10)
    print(f"Mean score {cell(agent['aggregates']['mean'], '.3f')}")
    known = [task for task in agent["tasks"] if task["env"] in DMC_RANDOM]
    doubted = [task["env"] for task in known if not holds(task["return"], DMC_RANDOM[task["env"]])]
    print(f"{len(doubted)} of {len(known)} tasks get a second look.")
    print("| Task | Published | Ours | Agrees |\n|---|---:|---:|---|")
    for name in doubted:
        tasks = [{"name": name, "env": f"dmc/{name}-v0", "low": 0, "high": 1000}]
        (ours,) = played("random", {"tasks": tasks}, folder / "second" / name, episodes=100, seed=1)["tasks"]
        published = DMC_RANDOM[name]
        print(f"| {name} | {published} | {cell(ours['return'], '.3f')} | {holds(ours['return'], published)} |")


def metaworld(folder):
    experts = played("metaworld_expert", "metaworld_mt10", folder / "experts")
    random = played("random", "metaworld_mt10", folder / "metaworld")
    print(f"| Task | Expert | Reaches {EXPERT_RATE:.0%} | Random |\n|---|---:|---|---:|")
    for expert, chance in zip(experts["tasks"], random["tasks"], strict=True):
        rate = expert["score"]["value"]
        print(f"| {expert['env']} | {rate:.0%} | {rate >= EXPERT_RATE} | {chance['score']['value']:.0%} |")
    print("| Mean | {:.1%} | | {:.1%} |".format(*(each["aggregates"]["mean"]["value"] for each in (experts, random))))


def main(folder="results/suites", *names):
    for part in (atari, atari100k, dmc, metaworld):
        if not names or part.__name__ in names:
            part(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
