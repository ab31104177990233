"""Installs the last commit as a stranger would, with no extras, and uses it away from the checkout.

Needs only Python and git.
"""

import json
import subprocess
import tempfile
import venv
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INSTALLED_AS = {"evalkit": "evalkit", "cli": "evalkit_cli", "configs": "evalkit_configs"}
DEMO = ("run", "env=cartpole", "policy=demo")


def run(folder: Path, *command: str | Path, code: int = 0) -> str:
    """The output of a command that must exit with ``code``."""
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode != code:
        raise SystemExit(f"{command} exited with {ran.returncode}, not {code}:\n{ran.stdout}{ran.stderr}")
    return ran.stdout if code == 0 else ran.stderr


def expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise SystemExit(f"{what}: expected {expected!r}, found {found!r}")


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        venv.create(folder / "venv", with_pip=True)
        python, evalkit = folder / "venv/bin/python", folder / "venv/bin/evalkit"
        run(folder, python, "-m", "pip", "wheel", "--no-deps", f"git+{ROOT.as_uri()}")
        (wheel,) = folder.glob("evalkit-*.whl")

        tracked = run(ROOT, "git", "ls-tree", "-r", "--name-only", "HEAD", *INSTALLED_AS).splitlines()
        sources = {f"{INSTALLED_AS[top]}/{rest}" for top, _, rest in (name.partition("/") for name in tracked)}
        with zipfile.ZipFile(wheel) as archive:
            packed = {name for name in archive.namelist() if ".dist-info/" not in name}
        expect(sources ^ packed, set(), "files in only one of the checkout and the wheel")

        run(folder, python, "-m", "pip", "install", "--constraint", ROOT / "constraints.txt", wheel)
        result = json.loads(run(folder, evalkit, *DEMO, "out=demo", "gate.min_return=solved", "--json"))
        expect(result["gate"]["verdict"], "pass", "the demo policy's gate")
        expect(run(folder, python, "-m", "evalkit_cli", "list"), run(folder, evalkit, "list"), "python -m evalkit_cli")
        for arguments in (("run", "env=hopper", "policy=random"), (*DEMO, "executor=ray"), ("report", "demo")):
            error = run(folder, evalkit, *arguments, code=2)
            expect("pip install" in error and "evalkit[" not in error, True, f"an install command in {error!r}")
    print("The wheel installs and runs.")


if __name__ == "__main__":
    main()
