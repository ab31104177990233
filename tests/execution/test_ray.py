import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from xml.etree import ElementTree

import pytest

from tests.execution.namespace import cut_off, why_not_possible

pytestmark = pytest.mark.slow


SCENARIOS = Path(__file__).with_name("ray_scenarios.py")


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """The scenarios share their clusters, so all of them run at once, in one namespace."""
    if reason := why_not_possible() if find_spec("ray") else "the ray extra is not installed":
        pytest.skip(reason)
    folder = tmp_path_factory.mktemp("ray")
    options = ("-p", "no:cacheprovider", f"--basetemp={folder}/t", f"--junitxml={folder}/junit.xml")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("RAY_", "PYTEST_"))}
    command = cut_off(sys.executable, "-m", "pytest", SCENARIOS, *options)
    ran = subprocess.run(command, capture_output=True, text=True, timeout=900, env=environment)
    assert ran.returncode in (0, 1), ran.stdout + ran.stderr
    return list(ElementTree.parse(folder / "junit.xml").iter("testcase"))


@pytest.mark.parametrize("name", re.findall(r"(?m)^def test_(\w+)", SCENARIOS.read_text()))
def test_on_real_clusters(outcomes, name):
    cases = [case for case in outcomes if case.get("name").partition("[")[0] == f"test_{name}"]
    problems = [f"{case.get('name')}: {part.text or part.get('message')}" for case in cases for part in case]
    assert cases and not problems, "\n".join(problems)


def test_without_the_extra_the_error_says_how_to_install_it(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    ran = cli("run", "env=cartpole", "policy=random", "executor=ray", "out=out")
    assert (ran.code, 'pip install "ray' in ran.err, Path("out").exists()) == (2, True, False)
