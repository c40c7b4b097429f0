"""calibrd as users install it, away from the checkout."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness.api import binary_rows, calibrate, fit, observe, refit
from tests.harness.programs import find_program
from tests.harness.server import ROOT, Server

SECRETS = ("POSTGRES_PASSWORD", "GRAFANA_PASSWORD", "CALIBRD_ADMIN_KEY", "CALIBRD_SERVE_KEY", "CALIBRD_READ_KEY")


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def copy_what_the_image_copies(target):
    target.mkdir()
    for line in re.findall(r"^COPY (?!--)(.+) \S+$", (ROOT / "Dockerfile").read_text(), re.MULTILINE):
        for name in line.split():
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, target / name)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_calibrd_serves_from_anywhere(running, tmp_path, source):
    project, environment, elsewhere = tmp_path / "project", tmp_path / "environment", tmp_path / "elsewhere"
    copy_what_the_image_copies(project)
    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", tmp_path, project)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = [find_program("git"), "-C", project, "-c", "user.name=test", "-c", "user.email=test@example.org"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the project"]):
            run(*git, *arguments)
        requirement = f"git+{project.as_uri()}"
    run(sys.executable, "-m", "venv", environment)
    run(
        environment / "bin/pip",
        "install",
        "--only-binary",
        ":all:",
        "--constraint",
        ROOT / "constraints.txt",
        requirement,
    )
    shutil.rmtree(project)
    (elsewhere / "app").mkdir(parents=True)
    (elsewhere / "app/__init__.py").write_text("raise SystemExit('the user has a package called app too')")

    server = running(Server("", command=(environment / "bin/calibrd", "serve"), cwd=elsewhere))
    fit(server.client, "installed")
    observe(server.client, "installed", binary_rows())
    assert refit(server.client, "installed", promote="always")["outcome"] == "promoted"
    assert calibrate(server.client, "installed", [0.5], version=2)["version"] == 2
    assert "installed" in server.client.get("/").text
    assert (elsewhere / "calibrd.db").exists()
    _, *health_check = json.loads(re.search(r"^\s+CMD (\[.*\])", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1])
    run(environment / "bin/python", *(part.replace(":8000", f":{server.port}") for part in health_check))
    library = "import calibrd; print(calibrd.fit([0.1, 0.3, 0.6, 0.9], [0, 1, 0, 1]).predict(0.5), calibrd.__file__)"
    probability, location = run(environment / "bin/python", "-c", library, cwd=elsewhere, env={}).split()
    assert 0 < float(probability) < 1
    assert Path(location).is_relative_to(environment)
    assert Path(location).with_name("py.typed").exists()
    assert server.terminate() == 0
    shutil.rmtree(environment)


def test_compose_needs_its_secrets_and_opens_ports_on_loopback_only(tmp_path):
    (tmp_path / "empty").touch()
    compose = [find_program("docker-compose"), "--env-file", tmp_path / "empty", "config"]
    secrets = {name: f"secret-{name}" for name in SECRETS}
    assert "set " in subprocess.run(compose, cwd=ROOT, env={}, capture_output=True, text=True).stderr
    services = yaml.safe_load(run(*compose, cwd=ROOT, env=secrets))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert len(ports) == 2
    assert all("127.0.0.1" in str(port) for port in ports)
    assert "CALIBRD_ADMIN_KEY" not in str(services["grafana"])
