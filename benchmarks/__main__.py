"""Times calibrd beside its rivals, in one run, and prints Markdown tables. Run `benchmarks/setup` first."""

import argparse
import json
import logging
import sys
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.markdown import table
from benchmarks.speed.plan import Plan
from benchmarks.speed.results import HEADINGS, Result
from calibrd.server.processes.tuning import tune_process

SECTIONS = {
    "serving": ["serving"],
    "library": ["methods", "metrics", "scale"],
    "formats": ["formats", "answers"],
    "python": ["python", "multiclass", "client", "commands"],
    "backtest": ["backtest"],
    "decisions": ["decisions"],
    "exports": ["exports"],
    "routes": ["routes", "small_routes"],
    "storage": ["storage", "logged"],
}
PARTS = [part for parts in SECTIONS.values() for part in parts]


def measure(part: str, plan: Plan) -> Iterator[Result]:
    """Each part is imported late, so that it needs only its own rivals."""
    try:
        module = import_module(f"benchmarks.speed.{part}")
    except ModuleNotFoundError as missing:
        sys.exit(f"{part} needs {missing.name}. Run benchmarks/setup, and then the command that it prints.")
    tune_process()  # the allocator settings under which the service fits; the libraries get them too
    with threadpool_limits(1), redirect_stdout(sys.stderr):
        for result in module.measure(plan):
            print(time.strftime("%X"), result.table, *filter(None, result.cells()), sep=" | ")
            yield result


def tables(results: list[Result]) -> Iterator[str]:
    for title in dict.fromkeys(result.table for result in results):
        columns = zip(HEADINGS, *(result.cells() for result in results if result.table == title), strict=True)
        headings, *rows = zip(*(column for column in columns if any(column[1:])), strict=True)
        yield f"### {title}\n\n{table(headings, rows)}\n"
    verdicts = [result.met for result in results if result.met is not None]
    yield f"{sum(verdicts)} of {len(verdicts)} targets met."


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(dict.fromkeys([*SECTIONS, *PARTS]))}; default: all")
    parser.add_argument("--sizes", nargs="+", type=float, default=[1e2, 1e4, 1e6, 1e7], help="rows, such as 100 1e4")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="methods, metrics or routes, such as fit")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every figure here")
    arguments = parser.parse_args()
    parts = [part for section in arguments.sections for part in SECTIONS.get(section, [section])] or PARTS
    parts = list(dict.fromkeys(parts))
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no section {unknown.pop()!r}")
    if min(arguments.sizes) < 100:
        parser.error("the least size is 100")
    plan = Plan(sorted(map(int, arguments.sizes)), arguments.only)
    warnings.simplefilter("ignore")  # the rivals' chatter
    logging.disable(logging.WARNING)
    results: list[Result] = []
    failed = []
    try:
        for part in parts:
            try:
                results.extend(measure(part, plan))
            except Exception:
                traceback.print_exc()
                failed.append(part)
    finally:  # an interrupted run keeps what it has measured
        print("\n".join(tables(results)))
        if arguments.json:
            arguments.json.write_text(json.dumps([result.record() for result in results], indent=1))
    if failed:
        sys.exit(f"These stopped early, so their tables are incomplete: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
