import shutil
from pathlib import Path

import pytest


@pytest.fixture
def format_directory(tmp_path):
    """A writable copy of the files in format 1."""
    return Path(shutil.copytree(Path(__file__).parent / "1", tmp_path / "1")).resolve()


@pytest.fixture(scope="session")
def assert_contains():
    """assert_contains(actual, stored) asserts that two JSON values are equal, apart from keys added to `actual`."""

    def compare_values(actual, stored, path="$"):
        if isinstance(stored, dict):
            assert isinstance(actual, dict) and set(stored) <= set(actual), path
            for key, value in stored.items():
                compare_values(actual[key], value, f"{path}.{key}")
        elif isinstance(stored, list):
            assert isinstance(actual, list) and len(actual) == len(stored), path
            for index, value in enumerate(stored):
                compare_values(actual[index], value, f"{path}[{index}]")
        else:
            assert actual == stored, path

    return compare_values
