"""Runs aggregate on a back end, into guarded outputs, and compares it with the reference."""

from tests.aggregate import reference
from tests.reduce.checks import check_fold
from tests.support.backends import OLDER_GPUS, UNFORCED, forced

#: popcount has the same strategies.
AGGREGATE_BACKENDS = [
    *UNFORCED,
    *forced("whole", "whole,team=128", "whole,team=4,heavy=2"),
    *forced("tiled,tile=8,fanout=4,heavy=1"),  # the block walks the tiles of nearly every row
    *forced("tiled,tile=8,fanout=4", "tiled,lanes=2,team=8,tile=16,heavy=2"),
    *OLDER_GPUS,
]


def check_aggregate(backend, row_ptr, col_idx, x, op, **options):
    return check_fold(backend, reference.aggregate, (row_ptr, col_idx, x), op, **options)
