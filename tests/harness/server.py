"""Real calibrd processes."""

import os
import signal
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

from tests.harness.waiting import free_port, wait_for

ROOT = Path(__file__).resolve().parents[2]
CALIBRD = (sys.executable, "-m", "calibrd")


def environment(**settings):
    """`max_bins=5` becomes CALIBRD_MAX_BINS=5, and the caller's own settings are left out."""
    inherited = {key: value for key, value in os.environ.items() if not key.startswith("CALIBRD_")}
    return inherited | {f"CALIBRD_{key.upper()}": str(value) for key, value in settings.items()}


class Process:
    """In a process group of its own, so that it can be killed with all that it has started."""

    def __init__(self, command, env, cwd=ROOT):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        self.popen = subprocess.Popen(
            command, cwd=cwd, env=env, stdout=self._log, stderr=subprocess.STDOUT, start_new_session=True
        )

    @property
    def log(self):
        self._log.seek(0)
        return self._log.read()

    def descendants(self, module=""):
        found = []
        for child in psutil.Process(self.popen.pid).children(recursive=True):
            with suppress(psutil.Error):
                if module in " ".join(child.cmdline()):
                    found.append(child)
        return found

    def kill(self):
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, signal.SIGKILL)
        self.popen.wait()

    def terminate(self):
        self.popen.terminate()
        return self.popen.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        print(self.log)  # pytest shows it if the test has failed
        self._log.close()


class Worker(Process):
    def __init__(self, database_url, **settings):
        super().__init__([*CALIBRD, "worker"], environment(database_url=database_url, **settings))


class Server(Process):
    def __init__(self, database_url, *arguments, command=(*CALIBRD, "serve"), cwd=ROOT, wait=True, **settings):
        self.database_url = database_url
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        env = environment(database_url=database_url, **settings)
        super().__init__([*command, "--port", str(self.port), *arguments], env, cwd)
        self.client = self.new_client()
        if wait:
            self.wait_until_ready()

    def new_client(self, **options):
        return httpx.Client(base_url=self.url, timeout=120, trust_env=False, verify=False, **options)

    def wait_until_ready(self):
        def ready():
            assert self.popen.poll() is None, self.log
            with suppress(httpx.TransportError):
                return self.client.get("/readyz").status_code == 200

        try:
            wait_for(ready, pause=0.02)
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_):
        self.client.close()
        super().__exit__()
