"""Helpers shared by the tests."""

from pathlib import Path

import pytest

SHARED = Path(__file__).parents[2] / "shared"

needs_shared = pytest.mark.skipif(
    not SHARED.is_dir(), reason="the reference data in ../shared is not part of the repository"
)


def shared_cases(folder):
    """The case folders under ../shared/cases/<folder>, or one skipped case if it is absent."""
    found = sorted(path.parent for path in (SHARED / "cases" / folder).glob("*/expected.json"))
    if not found:
        return [pytest.param(None, marks=needs_shared)]
    return [pytest.param(path, id=path.name) for path in found]
