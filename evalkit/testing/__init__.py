"""Checks that a format, a backend or an evaluator keeps its contract. Each raises AssertionError if it does not."""

from evalkit.testing.backends import check_backend
from evalkit.testing.evaluators import check_evaluator
from evalkit.testing.formats import check_format

__all__ = ["check_backend", "check_evaluator", "check_format"]
