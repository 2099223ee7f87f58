"""The one way for a test to skip. Ruff forbids pytest's own."""

import os
from typing import NoReturn

import pytest

NO_SKIP = "PADDOCK_TEST_NO_SKIP"


def skip(reason: str) -> NoReturn:
    """Skips the calling test, or fails it under CI, whose machine must be able to run them all."""
    if NO_SKIP in os.environ:
        pytest.fail(f"{NO_SKIP} is set, and this test would skip: {reason}")
    pytest.skip(reason)  # noqa: TID251
