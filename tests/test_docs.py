"""Runs the examples in the README and the manual: every command of a ``sh`` block, and every ``python`` block.

A block whose first line is a comment with a file's name is saved as that file. A command may end in ``# exits N``.
"""

import itertools
import re
import shlex
import shutil

import pytest
import torch
from stable_baselines3 import A2C, PPO

import evalkit
from tests.conftest import ROOT
from tests.toys import mlp

pytestmark = pytest.mark.slow

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(sh|python|yaml|text)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(scope="module")
def readers_files(tmp_path_factory):
    """The files that the examples take their reader to have."""
    folder = tmp_path_factory.mktemp("reader")
    for seed, name in enumerate(("model.zip", "runs/a/model.zip", "runs/b/model.zip")):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        PPO("MlpPolicy", "CartPole-v1", seed=seed).save(folder / name)
    for env, method, seed in itertools.product(("CartPole-v1", "Acrobot-v1"), (PPO, A2C), range(2)):
        run = folder / "runs" / env / method.__name__.lower() / f"seed_{seed}"
        for step, name in ((1000, "checkpoints/rl_model_1000_steps.zip"), (2000, "final.zip")):
            (run / name).parent.mkdir(parents=True, exist_ok=True)
            model = method("MlpPolicy", env, seed=step + seed)
            model.num_timesteps = step
            model.save(run / name)
    for step in (1000, 2000, 3000):
        evalkit.save_policy(mlp(4, 8, 2, seed=step), folder / "checkpoints" / f"step_{step}.pt", "cartpole")
    torch.save(mlp(6, 8, 3, activation="ReLU").state_dict(), folder / "dqn.pt")
    (folder / "my_env.py").write_text("from tests.toys import Counting as MyEnv")
    return folder


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.name)
def test_the_examples_run(cli, tmp_path, readers_files, page):
    shutil.copytree(readers_files, tmp_path, dirs_exist_ok=True)
    for language, code in BLOCK.findall(text_of(page)):
        if named := re.match(r"# ([\w/]+\.\w+)\n", code):
            (tmp_path / named[1]).parent.mkdir(exist_ok=True)
            (tmp_path / named[1]).write_text(code)
        elif language == "python":
            exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
        for line in code.replace("\\\n", "").splitlines() if language == "sh" else ():
            command, _, expected = line.partition("# exits ")
            program, *arguments = shlex.split(command)
            assert program == "evalkit"
            ran = cli(*arguments)
            assert ran.code == int(expected or 0), f"{arguments}\n{ran.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of(PAGES[0])] == []


def test_the_manual_lists_exactly_the_public_api():
    rows = re.findall(r"^\| (`.*?) \|", text_of(ROOT / "docs" / "python.md").partition("\n## ")[0], re.MULTILINE)
    assert {name for row in rows for name in re.findall(r"`(\w+)[`(]", row)} == set(evalkit.__all__)
    assert all(getattr(evalkit, name).__doc__ for name in evalkit.__all__)
