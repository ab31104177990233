"""Runs the examples in the README and the manual: every command of a ``sh`` block, and every ``python`` block.

A block whose first line is a comment with a file's name is saved as that file, and so is a ``csv`` block after a line
that ends in its name and a colon. A command is ``evalkit``, ``python`` or ``pip install .``, and may end in
``# exits N``. A guide starts in an empty folder, and any other page in one with ``readers_files``.
"""

import itertools
import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from stable_baselines3 import A2C, PPO

import evalkit
from tests.conftest import ROOT
from tests.toys import mlp

DOCS = ROOT / "docs"
GUIDES = sorted(DOCS.glob("guides/*.md"))
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md")), *GUIDES]
BLOCK = re.compile(r"(?:`([\w/.]+\.csv)`:\n\n)?^```(\w+)\n(.*?)^```", re.DOTALL | re.MULTILINE)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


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


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=name_of)
def test_the_examples_run(cli, tmp_path, request, page):
    if page not in GUIDES:
        shutil.copytree(request.getfixturevalue("readers_files"), tmp_path, dirs_exist_ok=True)
    for name, language, code in BLOCK.findall(text_of(page)):
        if name := name or "".join(re.findall(r"\A# ([\w/.-]+\.\w+)\n", code)):
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(code)
            sys.modules.pop(name.removesuffix(".py"), None)  # another page's module of that name
        elif language == "python":
            exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
        elif language == "sh":
            for line in code.replace("\\\n", "").splitlines():
                run_command(cli, line)


def run_command(cli, line):
    command, _, expected = line.partition("# exits ")
    program, *arguments = shlex.split(command, comments=True)
    site = Path(".site").absolute()  # where pip installs, and what only a new process may see
    if program == "pip":
        arguments += ["--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check", "-t", site]
    if program == "evalkit" and not site.exists():
        ran = cli(*arguments)
        code, errors = ran.code, ran.err
    else:
        module = {"python": [], "pip": ["-m", "pip"], "evalkit": ["-m", "evalkit_cli"]}[program]
        path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
        environment = os.environ | {"PYTHONPATH": path}
        ran = subprocess.run([sys.executable, *module, *arguments], capture_output=True, text=True, env=environment)
        code, errors = ran.returncode, ran.stderr
    assert code == int(expected or 0), f"{arguments}\n{errors}"


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text_of(page)):
        path = page.parent / target if target else page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", text_of(path), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings]


def test_the_readme_lists_every_page():
    assert [name for name in map(name_of, PAGES[1:]) if f"(docs/{name})" not in text_of(PAGES[0])] == []


def test_the_page_of_all_settings_is_fresh():
    generated = runpy.run_path(str(DOCS / "all_settings.py"))["page"]()
    assert text_of(DOCS / "all_settings.md") == generated, "run: make docs"


def test_the_manual_lists_exactly_the_public_api():
    rows = re.findall(r"^\| (`.*?) \|", text_of(ROOT / "docs" / "python.md").partition("\n## ")[0], re.MULTILINE)
    assert {name for row in rows for name in re.findall(r"`(\w+)[`(]", row)} == set(evalkit.__all__)
    assert all(getattr(evalkit, name).__doc__ for name in evalkit.__all__)
