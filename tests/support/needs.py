"""Skips a test whose engine is not installed."""

import os

import pytest

BUILDS = ["current", "b9222"]


def need(found, what):
    """In CI, a test that cannot run has failed."""
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is not installed")
    return found
