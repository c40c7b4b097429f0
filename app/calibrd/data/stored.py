"""Stored predictions and observations as columns: what roll-ups, reports and refits are made from."""

from dataclasses import dataclass
from typing import Self

from calibrd.data.sample import Attribute, Calibrated, Floats, Groups, Ints, Selection, take_groups


@dataclass(frozen=True, slots=True)
class StoredRows:
    """In no particular order. The arrays may be read-only, strided views. Times are epoch milliseconds."""

    times: Ints  # of the prediction
    versions: Ints
    scores: Floats
    served: Calibrated
    labels: Ints  # as in `Sample`, or `UNLABELLED` or `EXCLUDED`
    weights: Floats  # sampling weights, 1 where none was sent
    groups: Groups
    clusters: Ints | None = None  # `NO_CLUSTER` for a row that has none; None if no row has one
    stored_at: Ints | None = None  # when the prediction arrived; rows read from the database always have it
    labelled_at: Ints | None = None  # when the row's present label arrived; meaningless if it is unlabelled
    models: Attribute | None = None  # the upstream model that each row named; None if no row named one

    def __len__(self) -> int:
        return len(self.times)

    def take(self, rows: Selection) -> Self:
        optional = (self.clusters, self.stored_at, self.labelled_at)
        clusters, stored_at, labelled_at = (None if column is None else column[rows] for column in optional)
        return type(self)(
            self.times[rows],
            self.versions[rows],
            self.scores[rows],
            self.served.take(rows),
            self.labels[rows],
            self.weights[rows],
            take_groups(self.groups, rows),
            clusters,
            stored_at,
            labelled_at,
            None if self.models is None else Attribute(self.models.values, self.models.codes[rows]),
        )
