"""Stored predictions and observations as columns: what roll-ups, reports and refits are made from."""

from dataclasses import dataclass
from typing import Self

from calibrd.data.sample import Calibrated, Floats, Groups, Ints, Selection, take_groups


@dataclass(frozen=True, slots=True)
class StoredRows:
    """In no particular order. The arrays may be read-only, strided views."""

    times: Ints  # of the prediction, in epoch milliseconds
    versions: Ints
    scores: Floats
    served: Calibrated
    labels: Ints  # as in `Sample`, or `UNLABELLED` or `EXCLUDED`
    weights: Floats  # sampling weights, 1 where none was sent
    groups: Groups

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Selection) -> Self:
        served = Calibrated._make(None if column is None else column[rows] for column in self.served)
        return type(self)(
            self.times[rows],
            self.versions[rows],
            self.scores[rows],
            served,
            self.labels[rows],
            self.weights[rows],
            take_groups(self.groups, rows),
        )
