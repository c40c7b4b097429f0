"""Reads a folder of real classifier scores.

`index.json` lists the tasks, each with `name`, `file` and `score_type`. A task's `.npz` file holds `scores_cal`,
`labels_cal`, `scores_test` and `labels_test`. With groups it adds `group_names` (`attribute=value`), and `groups_cal`
and `groups_test`: booleans with a row per score and a column per group. `cluster_cal` and `cluster_test`, if it has
them, are integers that the rows of one cluster share.
"""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from calibrd.data.sample import Attribute, Groups, Sample, ScoreType


class Task(NamedTuple):
    name: str
    calibration: Sample
    test: Sample


def read_tasks(folder: Path) -> Iterator[Task]:
    for entry in json.loads((folder / "index.json").read_text()):
        with np.load(folder / entry["file"]) as arrays:
            yield Task(entry["name"], *(_sample(arrays, part, entry["score_type"]) for part in ("cal", "test")))


def _sample(arrays: np.lib.npyio.NpzFile, part: str, score_type: ScoreType) -> Sample:
    groups = _groups(arrays["group_names"].tolist(), arrays[f"groups_{part}"]) if "group_names" in arrays else {}
    scores, labels = arrays[f"scores_{part}"].astype(np.float64), arrays[f"labels_{part}"].astype(np.int64)
    clusters = arrays[f"cluster_{part}"].astype(np.int64) if f"cluster_{part}" in arrays else None
    return Sample(scores, labels, score_type, groups=groups, clusters=clusters)


def _groups(names: list[str], members: np.ndarray) -> Groups:
    groups: dict[str, Attribute] = {}
    for name, rows in zip(names, members.T, strict=True):
        attribute, _, value = name.partition("=")
        values, codes = groups.get(attribute) or Attribute((), np.full(len(members), -1))
        groups[attribute] = Attribute((*values, value), np.where(rows, len(values), codes))
    return groups
