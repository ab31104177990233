"""What played is what is recorded, and only the code that the user named runs."""

import importlib
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import evalkit
from evalkit._util import processes
from evalkit.checkpoints.formats.sb3 import side_files
from evalkit.execution import loaded, versions
from evalkit.jobs.store import FolderStore
from tests.toys import codes, mlp

ENV = """
from tests.toys import Counting
{top}

class Env(Counting):
    def __init__(self, data=None):
        super().__init__()
        self.data = data

    def step(self, action):
        {step}
        return super().step(action)
"""
RUN = ("run", "env=own_env:Env", "policy=random", "episodes=3", "workers=1")


@pytest.fixture(autouse=True)
def fresh_modules(cli, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield
    forget()


def forget():
    """As a new process would have."""
    for name in [name for name in sys.modules if name.startswith("own_")]:
        del sys.modules[name]
    versions.version_of.cache_clear()
    importlib.invalidate_caches()


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def write_env(top="", step="pass"):
    write("own_env.py", ENV.format(top=top, step=step))
    forget()


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Installs a package ``own_library`` with this code and version, under another name."""
    monkeypatch.syspath_prepend(tmp_path / "site")

    def install(code, version="1.0"):
        write("site/own_library.py", code)
        write("site/own_sim.dist-info/METADATA", f"Name: own-sim\nVersion: {version}\n")
        write("site/own_sim.dist-info/top_level.txt", "own_library")
        forget()

    return install


def test_another_version_of_the_environments_package_is_another_run(cli, library):
    library("")
    write_env("import own_library")
    assert cli(*RUN, "out=o", "--json").json["versions"]["own-sim"] == "1.0"
    library("", "1.1")
    assert "own-sim was 1.0 and is now 1.1" in cli(*RUN, "out=o").err
    assert "own-sim (1.0, then 1.1)" in cli(*RUN, "baseline=o", "gate.max_drop=1").err


def test_a_baseline_from_other_environment_code_is_warned_of_and_one_from_other_policy_code_is_not(cli):
    command = ("run", "env=own_env:Env", "policy=own_agent:act", "episodes=3")
    write("own_rules.py", "BONUS = 0")
    write("own_agent.py", "import own_env\ndef act(observation): return 0")
    write_env(step="from own_rules import BONUS")
    cli(*command, "out=old")
    write("own_agent.py", "import own_env\ndef act(observation): return 1")
    forget()
    assert "different code" not in cli(*command, "baseline=old").err
    write("own_rules.py", "BONUS = 2")
    forget()
    assert "own_rules.py" in cli(*command, "baseline=old", "out=new").err
    assert "own_rules.py" in cli("compare", "old", "new").err


def test_a_module_counts_as_it_was_imported_and_not_as_it_was_edited_since(cli):
    write_env(step="open(__file__, 'a').write('# edited\\n')")
    assert cli(*RUN, "out=o").code == 0
    assert "module own_env.py has changed" in cli(*RUN, "out=o").err


def test_a_folder_that_an_argument_names_counts_by_its_contents(cli):
    write_env()
    write("data/prices.csv", "1")
    assert [cli(*RUN, "env.kwargs.data=data", "out=data/o").code for _ in range(2)] == [0, 0]
    write("data/prices.csv", "2")
    assert "env.kwargs.data has changed" in cli(*RUN, "env.kwargs.data=data", "out=data/o").err


def test_a_folder_that_the_run_writes_to_is_no_input(cli):
    write_env("import os", "os.makedirs(self.data, exist_ok=True); open(f'{self.data}/log', 'a').write('.')")
    assert [cli(*RUN, "env.kwargs.data=logs", f"episodes={n}", "out=o").code for n in (3, 4, 4, 5)] == [0] * 4


def test_a_file_that_changes_during_the_run_is_warned_of():
    write_env(step="open(self.data, 'a').write('.')")
    write("prices.csv", "1")
    assert "changed" in codes(evalkit.evaluate("random", "own_env:Env", env__kwargs={"data": "prices.csv"}, episodes=2))


@pytest.mark.parametrize(
    ("owner", "name", "workers"),
    [(FolderStore, "load", 1), (loaded, "open_env", 1), pytest.param(FolderStore, "save", 2, marks=pytest.mark.slow)],
    ids=["before it is read", "after it is read", "before a spawned worker reads it"],
)
def test_a_checkpoint_that_is_replaced_midway_is_never_scored_under_the_other_hash(monkeypatch, owner, name, workers):
    evalkit.save_policy(mlp(4, 2), "best.pt", "cartpole")
    original = getattr(owner, name)

    def replacing(*arguments):
        evalkit.save_policy(mlp(4, 2, seed=1), "best.pt", "cartpole")
        return original(*arguments)

    monkeypatch.setattr(owner, name, replacing)
    monkeypatch.setattr(processes, "other_threads", lambda: {"a trainer"})
    with pytest.raises(evalkit.EvalkitError, match="the checkpoint changed while"):
        evalkit.evaluate("best.pt", episodes=4, workers=workers, out="o")


OPTIONAL = """
import importlib
try:
    import own_at_import
except ImportError:
    pass

def optional(name):
    try:
        importlib.import_module(name)
    except ImportError:
        pass

def work():
    optional("own_by_name")
    try:
        import own_on_call
    except ImportError:
        pass
"""


def test_the_working_directory_serves_the_users_code_and_no_librarys_optional_import(cli, library):
    library(OPTIONAL)
    for name in ("at_import", "by_name", "on_call", "helper", "late", "handed_over"):
        write(f"own_{name}.py", f"open('ran-{name}', 'w').close()")
    write_env("import own_library, own_helper", "import own_late; own_library.work(); own_library.optional(self.data)")
    assert cli(*RUN, "env.kwargs.data=own_handed_over").code == 0
    assert {path.name for path in Path().glob("ran-*")} == {"ran-helper", "ran-late", "ran-handed_over"}


def test_a_sweep_names_what_could_be_a_checkpoint_or_hold_one(cli, tmp_path):
    for name in ("runs/a.pt", "runs/.old/b.pt", "elsewhere/c.pt", "runs/critic.pt", "runs/optimizer.pt"):
        evalkit.save_policy(mlp(4, 2), name, "cartpole")
    np.savez("runs/d.npz", weight=np.zeros((2, 4), np.float32), bias=np.zeros(2, np.float32))
    np.savez("runs/evaluations.npz", results=[1])
    Path("runs/link").symlink_to(tmp_path / "elsewhere")
    Path("runs/e.tar.gz").write_bytes(b"\x1f\x8b\x08\x00")
    write("runs/notes.txt", "tuned by hand")
    command = ("run", "env=cartpole", "episodes=2", "--json")
    ran = cli(*command, "policy=runs")
    assert ran.json["left_out"] == [f"runs/{name}" for name in (".old", "critic.pt", "d.npz", "e.tar.gz", "link")]
    assert all(name in ran.err for name in ran.json["left_out"])
    assert cli(*command, "policy=runs/[ad].*").json["left_out"] == ["runs/d.npz"]
    assert [row["policy_path"] for row in cli(*command, "policy=runs/*.npz").json["rows"]] == ["runs/d.npz"]


def test_a_sweep_takes_the_arguments_that_its_checkpoints_record(cli):
    write_env("import gymnasium\ngymnasium.register('Own-v0', lambda size: Env())")
    for name in "ab":
        evalkit.save_policy(mlp(2, 2), f"both/{name}.pt", {"id": "own_env:Own-v0", "kwargs": {"size": 3}})
    assert cli("run", "env=own_env:Own-v0", "policy=both", "episodes=2").code == 0


def test_a_series_of_zips_lists_its_folder_once(monkeypatch):
    monkeypatch.setattr("evalkit._util.files.version_of_file", lambda path: str(path.absolute()))
    for step in range(50):
        for name in (f"sac_vecnorm_{step}_steps.zip", f"sac_vecnorm_vecnormalize_{step}_steps.pkl"):
            torch.save({}, name)
    names, is_statistics_name = [], side_files.is_statistics_name
    monkeypatch.setattr(side_files, "is_statistics_name", lambda name: names.append(name) or is_statistics_name(name))
    for step in range(50):
        found = side_files.find_side_files(Path(f"sac_vecnorm_{step}_steps.zip"))
        assert found.statistics == Path(f"sac_vecnorm_vecnormalize_{step}_steps.pkl")
    assert len(names) == 50
