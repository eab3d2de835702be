"""Elements that an operation has selected from segments, as a PyTorch function of their source.

PyTorch's own operations do the look-up, so every mode of differentiation works.
"""

from typing import Any


def look_up(source: Any, positions: Any, offsets: Any, starts: Any) -> Any:
    """A tensor's elements at the positions, and 0 for padding."""
    if source.shape[-1] == 0:
        return source.sum().to(source.dtype).expand(positions.shape).clone()
    if offsets is not None:
        starts = offsets[:-1]
    found = positions >= 0
    places = (positions.long() if starts is None else positions + starts.long()[..., None]) * found
    return (source[places] if offsets is not None else source.gather(-1, places)).where(found, 0)


def with_gradient(values: Any, x: Any, positions: Any, offsets: Any, starts: Any) -> Any:
    """The values, bit for bit, as a function of x. No element is taken twice."""
    source = x.float() if x.element_size() == 1 else x  # PyTorch cannot gather fp8
    taken = look_up(source, positions, offsets, starts).to(values.dtype)
    taken.detach().copy_(values)
    return taken
