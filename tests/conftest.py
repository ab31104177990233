import json
import os
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import settings

from evalkit._util import processes
from evalkit_cli.main import run_cli

ROOT = Path(__file__).parent.parent
CORPUS = (ROOT / os.environ.get("EVALKIT_CORPUS", "../shared/checkpoints")).resolve()

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=25)
settings.load_profile("seeded")


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture(autouse=True)
def forks_as_a_fresh_process_would(monkeypatch):
    """Earlier tests leave idle threads behind, such as tqdm's monitor, which would make workers spawn."""
    other_threads, left_behind = processes.other_threads, processes.other_threads()
    monkeypatch.setattr(processes, "other_threads", lambda: other_threads() - left_behind)


@pytest.fixture(scope="session")
def corpus():
    """The folder of real checkpoints, with zoo/ and libraries/ in it."""
    if not CORPUS.is_dir():
        pytest.skip("no checkpoint corpus: set EVALKIT_CORPUS to its folder")
    return CORPUS


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs ``evalkit`` with these arguments in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("GITHUB_STEP_SUMMARY", "COLUMNS", "FORCE_COLOR"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments):
        capsys.readouterr()
        code = run_cli([str(argument) for argument in arguments])
        return Ran(code, *capsys.readouterr())

    return run
