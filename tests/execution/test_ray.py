import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.execution.namespace import cut_off, why_not_possible


def test_the_scenarios_pass_on_real_clusters(tmp_path):
    if reason := why_not_possible() if find_spec("ray") else "the ray extra is not installed":
        pytest.skip(reason)
    scenarios = Path(__file__).with_name("ray_scenarios.py")
    command = cut_off(sys.executable, "-m", "pytest", scenarios, "-p", "no:cacheprovider", f"--basetemp={tmp_path}/t")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTEST_"))}
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900, env=environment)
    assert ran.returncode == 0 and "skipped" not in ran.stdout, ran.stdout + ran.stderr


def test_without_the_extra_the_error_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    ran = cli("run", "env=cartpole", "policy=random", "executor=ray", "out=out")
    assert (ran.code, 'pip install "ray' in ran.err, Path("out").exists()) == (2, True, False)
