"""A small inference engine on rowfold's kernels. Read it in this order:

request.py      what a user asks for
scheduler.py    which tokens each step computes, and which pages each sequence has
batch.py        a step as the arrays that the kernels read
runner.py       the cache, the model's step and its graphs
engine.py       the loop that joins them

The kernels give a token the same bits whatever else is in its step, and a seed and a position fix
each draw. So nothing that the scheduler decides can change a request's text.
"""

from .engine import Engine
from .request import Request, Sampling, Sequence
from .scheduler import PAGE_SIZE, Limits, pages_for

__all__ = ["PAGE_SIZE", "Engine", "Limits", "Request", "Sampling", "Sequence", "pages_for"]
