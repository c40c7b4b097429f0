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
        ("calibrd.library", {"fastapi", "httpx", "joblib", "matplotlib", "pyarrow", "sklearn", "sqlalchemy"}),
        ("calibrd.client", {"fastapi", "numpy", "sqlalchemy"}),
    ],
)
def test_starting_up_imports_nothing_heavy_that_it_does_not_need(module, too_heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert too_heavy & set(loaded.split()) == set()


def test_without_unix_the_library_and_client_import_and_serve_says_what_it_needs():
    """As on Windows, whose Python lacks these modules."""
    code = """
import sys
sys.modules.update(dict.fromkeys(["fcntl", "resource", "uvloop"]))
import calibrd, calibrd.cli.main
calibrd.fit, calibrd.backtest, calibrd.Client
sys.platform = "win32"
calibrd.cli.main.main(["serve"])
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert (result.returncode, "needs Linux or macOS" in result.stderr) == (1, True), result.stderr
