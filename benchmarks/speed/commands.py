"""The commands, from the start of the process to its end, beside scripts of pandas and scikit-learn.

The service is running already. Its work counts in a command's time, but its start does not.
"""

import compileall
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.speed import launch
from benchmarks.speed.inputs import Shape
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import Result
from benchmarks.speed.wall import wall_race
from benchmarks.speed.wire import KEY
from tests.harness.server import CALIBRD, ROOT, environment

LARGEST_ROWS = 10**6
MONTH = np.array(["2026-01-01", "2026-01-31"], "datetime64[ms]").astype(np.int64)
_READ = "import pandas as pd; rows = pd.read_csv('rows.csv')"
# Each command's arguments, and the script that does its work. `fit` makes what those after it need.
ON_A_FILE = {
    "evaluate": (
        "rows.csv",
        f"""{_READ}
from sklearn.calibration import calibration_curve
from sklearn.metrics import brier_score_loss, log_loss, roc_auc_score
for metric in (brier_score_loss, log_loss, roc_auc_score):
    print(metric(rows.label, rows.score))
print(calibration_curve(rows.label, rows.score, n_bins=10, strategy="quantile"))""",
    ),
    "fit": (
        "a rows.csv",
        f"""{_READ}
import joblib
from sklearn.isotonic import IsotonicRegression
joblib.dump(IsotonicRegression(out_of_bounds="clip").fit(rows.score, rows.label), "map.joblib")""",
    ),
    "calibrate": (
        "a rows.csv -o out.csv",
        f"""{_READ}
import joblib
pd.DataFrame(dict(probability=joblib.load("map.joblib").predict(rows.score))).to_csv("out.csv", index=False)""",
    ),
    "compare": (
        "a 1 2 rows.csv",
        f"""{_READ}
import joblib
old, new = (joblib.load("map.joblib").predict(rows.score) for _ in range(2))
print(((old >= 0.5) != (new >= 0.5)).mean(), abs(new - old).mean())""",
    ),
    "observe": (
        "a rows.csv --idempotency-key KEY",
        f"""{_READ}
import sqlite3
rows.to_sql("rows", sqlite3.connect("rows.db"), if_exists="append", index=False)""",
    ),
    "backtest": (
        "month.csv --start 2026-01-15",
        """import pandas as pd
from sklearn.isotonic import IsotonicRegression
from sklearn.metrics import log_loss
rows = pd.read_csv("month.csv")
days = pd.to_datetime(rows.timestamp, unit="ms").dt.day
for day, today in rows[days >= 15].groupby(days):
    fitted = IsotonicRegression(out_of_bounds="clip").fit(rows.score[days < day], rows.label[days < day])
    rows.loc[today.index, "served"] = fitted.predict(today.score)
print(log_loss(rows.label[days >= 15], rows.served[days >= 15]))""",
    ),
}
_GET = "import os, httpx; print(httpx.get(os.environ['CALIBRD_URL'] + '{}', headers={}, trust_env=False).text)"
ON_THE_SERVICE = {
    "status": ("", "/status"),
    "versions": ("a", "/calibrators/a/versions"),
    "export": ("a", "/calibrators/a/versions/live/export"),
}


def measure(plan: Plan) -> Iterator[Result]:
    with launch.calibrd() as server, tempfile.TemporaryDirectory() as folder:
        # Compiled beforehand, as pip leaves any package that it installs.
        compileall.compile_dir(installed := shutil.copytree(ROOT / "app", f"{folder}/app"), quiet=1)
        env = environment(url=f"http://127.0.0.1:{server.port}", key=KEY) | {"PYTHONPATH": installed}

        def run(*command: str) -> None:
            subprocess.run(command, cwd=folder, env=env, check=True, capture_output=True)

        def ours(name: str, arguments: str) -> None:
            run(*CALIBRD, name, *arguments.replace("KEY", np.random.default_rng().bytes(8).hex()).split())

        def raced(name: str, arguments: str, size: str, rival: str, script: str, speedup: float | None = 2) -> Result:
            times = wall_race(partial(ours, name, arguments), {rival: partial(run, sys.executable, "-c", script)})
            return Result("The commands", f"`{name}`", size, *times, speedup=speedup)

        if plan.wants("help"):
            yield raced("--help", "", "", "Python with argparse", "import argparse", speedup=None)
        for rows in (rows for rows in plan.sizes if rows <= LARGEST_ROWS):
            _write_files(folder, rows)
            run(sys.executable, "-c", ON_A_FILE["fit"][1])
            for _ in range(2):
                ours("fit", ON_A_FILE["fit"][0])
            for name, (arguments, script) in ON_A_FILE.items():
                if plan.wants(name):
                    yield raced(name, arguments, f"{rows:,}", "pandas and scikit-learn", script)
        for name, (arguments, path) in ON_THE_SERVICE.items():
            if plan.wants(name):
                yield raced(name, arguments, "", "httpx", _GET.format(path, {"authorization": f"Bearer {KEY}"}))


def _write_files(folder: str, rows: int) -> None:
    sample = Shape(rows).sample()
    table = pd.DataFrame({"score": sample.scores, "label": sample.labels})
    table.to_csv(f"{folder}/rows.csv", index=False)
    table.assign(timestamp=np.linspace(*MONTH, rows, dtype=np.int64)).to_csv(f"{folder}/month.csv", index=False)
