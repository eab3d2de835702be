"""This family's entries in the table of example calls."""

import rowfold as rf
from tests.support.calls import Calls


def rms_norm(new):
    x, residual, *out = (new("rw", 5, 64) for _ in range(4))
    rf.rms_norm(x, new("w", 64), residual=residual, out=(*out,))


# fmt: off
RMS_NORM = Calls(
    forms={
        "plain": lambda x, y: (rf.rms_norm(x, dtype="float16"), rf.rms_norm(x, residual=y)),
        "in-place": lambda x, y, per_column: rf.rms_norm(
            x, per_column, eps=1e-5, residual=y, out=(x, y)),
    },
    far={rms_norm: "rw"},
)
# fmt: on
