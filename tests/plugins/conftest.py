import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from evalkit.core import plugins

BALANCES = [[0, 0, 0, 0], [0, 0.3, 1, 0.5]]


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """A folder into which pip has installed the test plugin."""
    folder = tmp_path_factory.mktemp("plugin")
    source = shutil.copytree(Path(__file__).with_name("package"), folder / "source")
    options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--disable-pip-version-check"]
    subprocess.run([sys.executable, "-m", "pip", "install", *options, "--target", folder / "site", source], check=True)
    return folder / "site"


@pytest.fixture(autouse=True)
def unloaded(monkeypatch):
    """As in a new process: nothing is registered, and no plugin has been imported."""
    for name in ("_added", "_imported", "_complaints"):
        monkeypatch.setattr(plugins, name, {})
    yield
    for name in [name for name in sys.modules if name.startswith(("evalkit_corridor", "evalkit_broken"))]:
        del sys.modules[name]


@pytest.fixture
def installed(site, tmp_path_factory, cli, monkeypatch):
    """A copy of the installation, which a test may change. The working directory has two files of its format."""
    own = shutil.copytree(site, tmp_path_factory.mktemp("own") / "site")
    monkeypatch.syspath_prepend(own)
    Path("pole.linear.json").write_text(json.dumps(BALANCES))
    Path("right.linear.json").write_text("[[-1], [1]]")
    Path("right.linear.bias").write_text("0 1")
    return own
