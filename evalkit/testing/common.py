"""What the checks share."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from evalkit._util.errors import EvalkitError
from evalkit.api import evaluate
from evalkit.envs.batched import SlotError
from evalkit.results.result import Result

EPISODES = 6


def expect(condition: object, complaint: str) -> None:
    """Unlike ``assert``, this also holds under ``python -O``."""
    if not condition:
        raise AssertionError(complaint)


@contextmanager
def must_run(what: str) -> Iterator[None]:
    try:
        yield
    except (EvalkitError, SlotError) as error:
        raise AssertionError(f"{what} failed: {error}") from error


def alike_at_any_parallelism(policy: Any, env: Any, **settings: Any) -> Result:
    """The result of playing one episode after another, which other ways of playing must repeat."""
    settings = {"episodes": EPISODES} | settings
    with must_run("playing one episode after another"):
        plain = evaluate(policy, env, num_envs=1, **settings)
    for way in ({"num_envs": 4}, {"num_envs": 4, "workers": 2}):
        with must_run(f"playing with {way}"):
            other = evaluate(policy, env, **way, **settings)
        expect(other.episodes == plain.episodes, f"with {way}, the same seeds gave other episodes")
        expect(other.details == plain.details, f"with {way}, the same episodes gave other details")
    return plain
