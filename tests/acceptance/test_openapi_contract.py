import os
import subprocess
import sys

from tests.harness.api import binary_rows, calibrate, fit, observe
from tests.harness.server import ROOT, Server

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


def test_generated_requests_meet_no_500_and_no_answer_outside_the_document(running, new_database, tmp_path):
    server = running(Server(new_database()))
    fit(server.client, "fraud")
    observe(server.client, "fraud", binary_rows())
    calibrate(server.client, "fraud", [0.5], ids=["payment-1041"])
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json", "--checks", CHECKS]
    command += ["--seed", "1", "--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "10")]
    command += ["--phases", "examples,coverage,fuzzing", "--suppress-health-check", "all", "--request-timeout", "120"]
    env = os.environ | {"SCHEMATHESIS_HOOKS": "tests.acceptance.schemathesis_hooks", "PYTHONPATH": str(ROOT)}
    # Deleting the calibrator comes last, so that the other operations have something to work on.
    for selection in ("--exclude-operation-id", "--include-operation-id"):
        result = subprocess.run(
            [*command, selection, "delete_calibrator"], cwd=tmp_path, env=env, capture_output=True, text=True
        )
        assert result.returncode == 0, result.stdout + result.stderr
