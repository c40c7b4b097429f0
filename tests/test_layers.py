"""What importing each entry point loads. `lint-imports` checks the direction of the imports."""

import subprocess
import sys

import pytest

from tests.harness.server import ROOT


@pytest.mark.parametrize(
    ("module", "too_heavy"),
    [
        ("calibrd.cli.main", {"numpy", "httpx", "pydantic"}),
        ("calibrd.server.api.application", {"sklearn", "scipy.stats", "joblib"}),
        ("calibrd.fitting.pipeline", {"fastapi", "starlette", "sqlalchemy"}),
    ],
)
def test_starting_up_imports_nothing_heavy_that_it_does_not_need(module, too_heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert too_heavy & set(loaded.split()) == set()
