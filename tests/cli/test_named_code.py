"""The user's code, named by its file or written for Hydra's instantiate."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import hydra
import pytest
import yaml

import evalkit
from evalkit._util.imports import instantiated
from evalkit.execution.executors.ray.bundle import pack
from evalkit.execution.load import load
from evalkit.execution.spec import RunSpec
from evalkit.settings.presets import from_keywords
from evalkit.settings.run import RunSettings
from tests.toys import mlp

BATTERY = """
import gymnasium, numpy as np
from tariffs import PRICE

class Tariff:
    def __init__(self, factor):
        self.factor = factor

class Battery(gymnasium.Env):
    observation_space, action_space = gymnasium.spaces.Box(0, 9, (1,)), gymnasium.spaces.Discrete(2)

    def __init__(self, max_steps=3, tariff=Tariff(1)):
        self.max_steps, self.tariff = max_steps, tariff

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros(1, "float32"), {}

    def step(self, action):
        self.t += 1
        return np.zeros(1, "float32"), PRICE * self.tariff.factor * (1 + action), self.t == self.max_steps, False, {}

class Scale(gymnasium.RewardWrapper):
    def __init__(self, env, by=Tariff(10)):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return reward * self.by.factor

class Idle(gymnasium.ActionWrapper):
    def action(self, action):
        return 0

def charge(obs):
    return 1

def cost(reward):
    return -reward

gymnasium.register("Battery-v0", entry_point=Battery)
"""
TIME_FEATURE = "evalkit.envs.wrappers.TimeFeature"
CLASS, POLICY = "plant/battery.py:Battery", "policy=plant/battery.py:charge"


def write_plant(folder="plant", price=1):
    Path(folder).mkdir(parents=True, exist_ok=True)
    Path(folder, "battery.py").write_text(BATTERY)
    Path(folder, "tariffs.py").write_text(f"PRICE = {price}")


def forget():
    for name in [name for name in sys.modules if name.startswith(("plant", "battery", "tariffs"))]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def plant(cli, monkeypatch, recwarn):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    write_plant()
    yield
    forget()
    sys.modules["gymnasium"].registry.pop("Battery-v0", None)


def mean(cli, *arguments):
    ran = cli("run", POLICY, "episodes=4", "--json", *arguments)
    assert ran.code == 0, ran.err
    return ran.json["summary"]["return"]["mean"]


@pytest.mark.parametrize("folder", ["plant", "./plant", "my plant-2/src", "json", "{cwd}/plant", "{cwd}/../outside"])
def test_a_file_names_an_env_a_policy_a_wrapper_and_a_metric(cli, folder):
    write_plant(folder := folder.format(cwd=Path.cwd()))
    file = f"{folder}/battery.py"
    named = f"env={file}:Battery", f"policy={file}:charge", f"metrics.cost={{fn:'{file}:cost',reduce:sum}}"
    ran = cli("run", *named, f"policy.wrappers=['{file}:Idle']", "episodes=4", "workers=2", "--json")
    assert {(each["return"], each["metrics"]["cost"]) for each in ran.json["episodes"]} == {(3, -3)}


@pytest.mark.parametrize("edited", ["battery.py", "tariffs.py"])
def test_a_run_resumes_until_its_file_or_a_neighbour_changes(cli, edited):
    arguments = ("run", f"env={CLASS}", "policy=random", "episodes=4", "out=o", "--json")
    cli(*arguments)
    assert cli(*arguments).json["timing"]["episodes_reused"] == 4
    Path("plant", edited).write_text(Path("plant", edited).read_text() + "\nPRICE = 2")
    forget()
    ran = cli(*arguments)
    assert (ran.code, edited in ran.err) == (2, True)


UNPACK = """
import pickle, sys
from evalkit.execution.executors.ray.bundle import unpacked
bundle = pickle.load(sys.stdin.buffer)
with unpacked(bundle):
    print(pickle.loads(bundle.pickled)[1].backend.info["entry_point"])
"""


@pytest.mark.parametrize("folder", ["plant", "{cwd}/../far away"])
def test_rays_bundle_carries_the_file_to_a_machine_that_lacks_it(folder):
    write_plant(folder := folder.format(cwd=Path.cwd()))
    named = {"env": f"{folder}/battery.py:Battery", "policy": f"{folder}/battery.py:charge"}
    bundle = pack(load(RunSpec(from_keywords(RunSettings, named))))
    shutil.rmtree(folder)
    ran = subprocess.run([sys.executable, "-c", UNPACK], input=pickle.dumps(bundle), capture_output=True)
    assert ran.stdout.strip().endswith(b"battery:Battery"), ran.stderr.decode()


def test_two_folders_never_share_a_neighbour(cli):
    write_plant("other", price=5)
    ran = cli("run", "-m", f"env={CLASS},other/battery.py:Battery", "policy=random", "episodes=2")
    assert (ran.code, "already loaded" in " ".join(ran.err.split())) == (2, True)


@pytest.mark.parametrize(
    ("named", "expected"), [("plant/batery.py:Battery", "battery.py"), ("plant/battery.py:Batery", "mean Battery")]
)
def test_a_mistyped_file_or_name_is_refused(cli, named, expected):
    ran = cli("run", f"env={named}", "policy=random")
    assert (ran.code, expected in ran.err) == (2, True)


def test_a_wrapper_is_named_alone_or_with_arguments_to_build(cli):
    common = f"env={CLASS}", "env.raw_rewards=false", "env.wrappers=[plant/battery.py:Scale]"
    assert mean(cli, *common) == 60
    nested = "env.wrappers.0.by={_target_:plant.battery.Tariff,factor:2}"
    assert mean(cli, *common, nested, "env.wrappers.0._recursive_=true") == 12


def test_a_preset_with_a_target_gives_the_env_that_hydra_instantiates(cli):
    preset = "_target_: plant.battery.Battery\nmax_steps: 5\ntariff: {_target_: plant.battery.Tariff, factor: 3}"
    Path("conf/env").mkdir(parents=True)
    Path("conf/env/big.yaml").write_text(preset)
    assert mean(cli, "-cd", "conf", "env=big", "env.max_steps=7", "out=${env.id}") == 42
    assert Path("plant.battery:Battery").is_dir()
    theirs = hydra.utils.instantiate(yaml.safe_load(preset))
    assert mean(cli, "-cd", "conf", "env=big") == theirs.max_steps * theirs.tariff.factor * 2
    result = evalkit.evaluate("plant.battery:charge", yaml.safe_load(preset), episodes=2)
    assert result.episodes.measured()["return"].tolist() == [30, 30]


def test_a_target_of_gymnasium_make_is_its_id(cli):
    given = "env={_target_:gymnasium.make,id:Pendulum-v1,g:2}"
    env = cli("run", given, "policy=random", "episodes=2", "--json").json["env"]
    assert (env["id"], env["kwargs"]) == ("Pendulum-v1", {"g": 2})


@pytest.mark.parametrize(
    "value",
    [
        [{"_target_": "fractions.Fraction", "_args_": [1, 3]}, {"a": {"_target_": "fractions.Fraction"}}],
        {"_target_": "fractions.Fraction.from_float", "_args_": [0.5]},
        {"_target_": "builtins.dict", "a": {"_target_": "builtins.int"}, "_recursive_": False},
    ],
)
def test_nested_targets_are_built_as_hydra_builds_them(value):
    assert instantiated({"x": value, "_recursive_": True}) == hydra.utils.instantiate({"x": value}, _convert_="all")
    assert instantiated({"x": value}) == {"x": value}


@pytest.mark.parametrize(
    "recorded",
    [
        "wrappers: ['trap.py:X']",
        "wrappers: trap.X",
        "kwargs: {a: {_target_: trap.X}}",
        f"wrappers: [{TIME_FEATURE}, {{_target_: {TIME_FEATURE}, a: {{_target_: trap.X}}}}]",
        "id: 'trap.py:X'",
        "_target_: trap.X",
    ],
)
def test_code_that_a_checkpoint_names_never_runs(cli, recorded):
    Path("trap.py").write_text("open('sprung', 'w')")
    evalkit.save_policy(mlp(4, 2), "p.pt", "cartpole")
    Path("p.pt.yaml").write_text(f"env: {{{recorded}}}")
    assert (cli("run", "policy=p.pt").code, Path("sprung").exists()) == (2, False)


def test_one_class_is_compared_under_any_of_its_names(cli):
    names = [CLASS, "./plant/battery.py:Battery", "plant.battery:Battery", "plant.battery:Battery-v0", "Battery-v0"]
    wrappers = ["plant/battery.py:Idle", "plant.battery.Idle"]
    for position, name in enumerate(names):
        mean(cli, f"env={name}", f"env.wrappers=[{wrappers[position % 2]}]", f"out=r{position}")
    ran = cli("compare", "r0", "r1", "r2", "r3", "r4", "--json")
    assert [each["paired"] for each in ran.json["comparisons"]] == [True] * 4


def test_two_ids_of_one_class_are_still_different_environments(cli):
    for name in ("CartPole-v0", "CartPole-v1"):
        cli("run", f"env={name}", "policy=random", "episodes=3", f"out={name}")
    assert "different environments" in " ".join(cli("compare", "CartPole-v0", "CartPole-v1").err.split())


def test_an_installed_packages_id_names_the_import_and_runs_nothing(cli, monkeypatch):
    files = {
        "mazes/__init__.py": "open('imported', 'w')",
        "mazes/ids.py": "import gymnasium\nfor n in (0, 1): gymnasium.register(f'Maze-v{n}', 'tests.toys:Counting')",
        "maze_kit-1.dist-info/METADATA": "Name: maze-kit\nVersion: 1\nRequires-Dist: gymnasium>=1",
        "maze_kit-1.dist-info/RECORD": "mazes/__init__.py,,",
    }
    for name, text in files.items():
        Path("site", name).parent.mkdir(parents=True, exist_ok=True)
        Path("site", name).write_text(text)
    monkeypatch.syspath_prepend("site")
    ran = cli("run", "env=Maze-v1", "policy=random")
    assert (ran.code, ran.err.split()[-1], Path("imported").exists()) == (2, "env=mazes.ids:Maze-v1", False)
    assert "env=highway_env:highway-fast-v0" in cli("run", "env=highway-fast-v0", "policy=random").err


def test_info_keys_without_a_recording_draw_a_warning(cli):
    arguments = ("run", "env=frozenlake", "policy=random", "episodes=2", "env.info_keys=[prob]")
    assert "env.info_keys has no effect" in cli(*arguments).err
    assert "no effect" not in cli(*arguments, "record.steps=csv").err
