"""Ray contacts outside hosts when a head starts, so it is only ever started where there is nothing but loopback."""

import socket
import subprocess

# The process namespace takes every process along when the command ends.
_UNSHARE = ("unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child")


def cut_off(*command):
    """``command`` as one that runs in a private network namespace."""
    return [*_UNSHARE, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh", *map(str, command)]


def why_not_possible():
    """None if ``cut_off`` works here."""
    try:
        trial = subprocess.run(cut_off("true"), capture_output=True, text=True)
    except OSError as error:
        return f"no private network namespace for Ray: {error}"
    return f"no private network namespace for Ray: {trial.stderr.strip()}" if trial.returncode else None


def is_cut_off():
    return [name for _, name in socket.if_nameindex()] == ["lo"]
