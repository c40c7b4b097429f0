import numpy as np
import pytest

from calibrd.methods.grouped.packing import Packing


@pytest.mark.parametrize(
    "sizes", [[1] * 20, [255], [300, 2, 0, 15, 15, 1], [0, 255, 1], [256, 256], [0] * 99 + [2]], ids=str
)
def test_packed_sums_and_totals_are_products_with_the_membership_matrix(sizes):
    rng = np.random.default_rng(0)
    columns = [rng.integers(size + 1, size=3000).astype(np.min_scalar_type(size)) for size in sizes]
    members = np.array(
        [column == position + 1 for column, size in zip(columns, sizes, strict=True) for position in range(size)]
    )
    values, cells, table = rng.normal(size=3000), rng.integers(3, size=3000), rng.normal(size=(len(members), 3))
    packing = Packing(sizes)
    packed = packing.pack(np.array(columns))
    expected = members @ (np.eye(3)[cells] * values[:, None])
    np.testing.assert_allclose(packing.sums(packed, values, cells, 3), expected, atol=1e-12)
    totals = packing.totals(packed, packing.tabulate(table), cells)
    np.testing.assert_allclose(totals, (members * table[:, cells]).sum(axis=0), atol=1e-12)
