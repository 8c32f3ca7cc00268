import itertools

import pytest
from synthetic_results import save_results


@pytest.fixture
def database(tmp_path):
    return tmp_path / "it's a history.db"


@pytest.fixture
def run_history(kernelgate, database):
    return lambda *arguments, exit=0, **options: kernelgate("history", database, *arguments, exit=exit, **options)


@pytest.fixture
def record_run(run_history, tmp_path):
    """record_run(rows) records run N with the commit "c0de" + N, and returns the verdict of each row."""
    numbers = itertools.count(1)

    def record_rows(rows, exit=0, **environment):
        path = save_results(tmp_path / "run.json", rows, commit=f"c0de{next(numbers):04}", **environment)
        return [each["verdict"] for each in run_history("add", path, "--format", "json", exit=exit).rows]

    return record_rows
