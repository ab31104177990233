"""The limit on a sweep's size."""

from evalkit._util.errors import InputError

MAX_JOBS = 10_000


def require_few_enough(jobs: int) -> None:
    """Refuse a sweep past the limit."""
    if jobs > MAX_JOBS:
        raise InputError(f"the sweep has more than {MAX_JOBS:,} jobs, which is the limit", "Split it into several.")
