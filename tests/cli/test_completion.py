"""Tab completion, through the scripts that Typer installs."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from evalkit_cli.completion import complete


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("conf/env/moon.yaml", "conf/experiment/quick.yaml", "conf/nightly.yaml", "runs/a.pt"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).touch()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("run env=ca", "env=carracing env=cartpole"),
        ("run -m env=cartpole,acr", "env=cartpole,acrobot"),
        ("run 'env=pen", "env=pendulum"),
        ("run ga", "gate."),
        ("run gate.min_", "gate.min_episodes= gate.min_return= gate.min_success="),
        ("run env.kw", "env.kwargs."),
        ("run policy.activation=re", "policy.activation=relu"),
        ("run deterministic=", "deterministic=true deterministic=false"),
        ("run evaluator.observation_n", "evaluator.observation_noise="),
        ("run policy=r", "policy=random policy=runs/"),
        ("run policy=runs/", ""),
        ("run -cd conf env=moo", "env=moon"),
        ("run --config-dir=conf +exp", "+experiment="),
        ("run -cp conf -cn n", "nightly"),
        ("run --config ", ""),
        ("run -cd none ~see", "~seed"),
        ("run alg", ""),
        ("train algo=t", "algo=trpo"),
        ("train algo.max_k", "algo.max_kl="),
    ],
)
def test_a_word_is_completed(capsys, line, expected):
    assert complete({"_EVALKIT_COMPLETE": "complete_fish", "_TYPER_COMPLETE_ARGS": f"evalkit {line}"}) == 0
    assert capsys.readouterr().out.split() == expected.split()


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        ("run env = ca", ["carracing", "cartpole"]),
        ("run env = a : B deterministic =", ["true", "false"]),
        ("run gate.min_r", ["gate.min_return=", "gate.min_return= "]),
        ("run evaluator.observation_n", ["evaluator.observation_noise=", "evaluator.observation_noise= "]),
        ("train algo = t", ["trpo"]),
        ("run --multi", ["--multirun"]),
        ("tr", ["train"]),
    ],
)
def test_bash_gets_what_follows_the_equals_sign_and_nothing_heavy_is_imported(pieces, expected):
    words = ["evalkit", *pieces.split()]
    asked = {"_EVALKIT_COMPLETE": "complete_bash", "COMP_WORDS": "\n".join(words), "COMP_CWORD": str(len(words) - 1)}
    command = [sys.executable, "-X", "importtime", "-m", "evalkit_cli"]
    ran = subprocess.run(command, env=os.environ | asked, capture_output=True, text=True)
    imported = {line.split()[-1] for line in ran.stderr.splitlines()}
    assert ran.stdout.splitlines() == expected
    assert "evalkit_cli.completion" in imported and imported.isdisjoint({"torch", "hydra"})
    assert imported.isdisjoint({"scipy", "gymnasium"}) or "evaluator." in pieces
