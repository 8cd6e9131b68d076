"""A typo in a column of dates is named by its row, wherever it is."""

import pyarrow as pa
import pytest

from benchmark.common.errors import UserError
from benchmark.data.tables.times import time_format, to_days


@pytest.mark.parametrize("row", [0, 1, 9])
def test_a_typo_in_any_row_leaves_the_column_one_of_dates(row):
    cells = [f"2020-01-{day}" for day in range(10, 30)]
    cells[row] = "2O20 jan"
    found = time_format("visit", pa.array(cells))
    with pytest.raises(UserError, match=f"[Rr]ow {row + 1}"):
        to_days("visit", pa.array(cells), found)
