"""Typed records, their files, comparisons and gates."""
