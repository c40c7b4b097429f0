"""Which packages may import which."""

import ast
import subprocess
import sys

import pytest

from tests.harness.server import ROOT

NUMERICS_MAY_IMPORT = ("app.calibration", "app.errors", "app.limits", "joblib", "numpy", "pydantic", "scipy")


def imports_in(folder):
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield path, node.module


def test_the_numerics_import_no_web_database_or_job_code():
    outside = {
        module for _, module in imports_in("app/calibration") if module.split(".")[0] not in sys.stdlib_module_names
    }
    assert "numpy" in outside
    assert [module for module in outside if not module.startswith(NUMERICS_MAY_IMPORT)] == []


def test_only_the_jobs_package_imports_the_job_engine():
    assert {path.parent.name for path, module in imports_in("app") if module.startswith("dbos")} == {"jobs"}


@pytest.mark.parametrize(
    ("module", "too_heavy"),
    [
        ("app.cli", {"numpy", "httpx", "pydantic"}),
        ("app.main", {"sklearn", "scipy.stats", "joblib"}),
        ("app.calibration.fitting", {"fastapi", "starlette", "sqlalchemy", "dbos"}),
    ],
)
def test_starting_up_imports_nothing_heavy_that_it_does_not_need(module, too_heavy):
    code = f"import sys, {module}; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True, check=True).stdout
    assert too_heavy & set(loaded.split()) == set()
