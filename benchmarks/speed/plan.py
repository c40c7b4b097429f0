"""What the command line chose to measure."""

from typing import NamedTuple

from benchmarks.speed.inputs import Shape

TARGET_ROWS = (10**4, 10**6)  # where fits and metrics are held to twice the fastest library


class Plan(NamedTuple):
    sizes: list[int]  # rows of binary scores
    only: list[str]  # names of methods, metrics or routes; all of them if empty

    def wants(self, name: str) -> bool:
        return not self.only or name in self.only

    def fits(self, shape: Shape) -> bool:
        """Whether a multiclass or grouped input is in proportion to the largest size."""
        return shape.rows * max(shape.classes, shape.attributes) <= 10 * max(self.sizes)
