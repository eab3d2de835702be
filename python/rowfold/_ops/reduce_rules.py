"""The derivatives of `softmax`, and of `reduce` but for max and min, which selected.py has.

A segment's sum and the spreading of a value over its elements are each other's adjoints. Every
derivative is written with those two and the array library's own operations, so any order works, in
both modes. reduce_gradient.py hands these rules to PyTorch, and jax_gradient.py to JAX.
"""

from abc import ABC, abstractmethod
from typing import Any

from .._arrays import Array
from .._faults import deferring_faults
from .._frameworks.algebra import Algebra
from .._frameworks.base import Framework
from .segments import Segments, cut_count

LINEAR = ("sum", "mean")


def spread_forward(values: Array, length: int, cuts: Segments, arrays: Framework) -> Array:
    """Give each of `length` positions its segment's value, or 0 if it is in none."""
    axis, offsets, _, _, _, groups, num_groups = cuts
    shape = [*values.shape]
    shape[axis] = length
    (result,) = arrays.reading(offsets, groups).empty(values, ((shape, values.dtype),))
    table, rows = arrays.move_first(values, axis), arrays.move_first(result, axis)
    if groups is None:  # This is the gradient of a graph's sum where edge e is from source e.
        fields = ("row_ptr", offsets, "op", "sum", "grad_out", table, "grad_x", rows)
        arrays.run("aggregate_backward", fields)
    else:
        ids = arrays.algebra.xp.where((groups >= 0) & (groups < num_groups), groups, -1)
        arrays.run("gather_rows", ("table", table, "ids", ids, "out", rows))
    return arrays.written(result)


class Folds(ABC):
    """A library supplies the three differentiable functions, and calls the rules from them."""

    algebra: Algebra

    @abstractmethod
    def fold(
        self, x: Array, op: str, segments: Segments, correction: int = 0,
        empty: float | None = None, dtype: object = None, index_dtype: object = None,
    ) -> Array: ...  # fmt: skip

    @abstractmethod
    def softmax(self, x: Array, log: bool, dtype: object, segments: Segments) -> Array: ...

    @abstractmethod
    def spread_over_cuts(self, values: Array, length: int, cuts: Segments) -> Array:
        """This is `spread_forward`. Its gradient is the sum over the cuts."""

    def fold_linear(self, tangent: Array, op: str, segments: Segments, dtype: object) -> Array:
        """A sum or mean of tangents."""
        return self.fold(tangent, op, segments, 0, 0, dtype)

    def fold_gradient(
        self, grad_out: Array, x: Array | None, x_shape: Any, x_dtype: Any, op: str,
        correction: int, segments: Segments,
    ) -> Array:  # fmt: skip
        """A linear fold does not need x."""
        cast = self.algebra.cast
        share = cast(grad_out, self._work_type(grad_out.dtype, x_dtype))
        with deferring_faults():
            present = self._presence(segments, x_shape, share)
            if op == "mean":
                share = share / self.segment_counts(segments, x_shape, share).clip(min=1)
            if op in LINEAR and x_dtype.itemsize > 1:  # PyTorch can do little with fp8
                share = cast(share, x_dtype)
            grad_x = self.spread(share, segments, x_shape)
            if op not in LINEAR:
                grad_x = grad_x * self._slopes(cast(x, share.dtype), op, correction, segments)
        return cast(self._only(present, grad_x), x_dtype)

    def fold_tangent(
        self, tangent: Array, x: Array, dtype: object, op: str, correction: int, segments: Segments
    ) -> Array:
        """`dtype` is the result's."""
        if op in LINEAR:
            return self.fold_linear(tangent, op, segments, dtype)
        x = self.algebra.cast(x, self._work_type(dtype, x.dtype))
        tangent = self.algebra.cast(tangent, x.dtype) * self._slopes(x, op, correction, segments)
        return self.fold_linear(tangent, "sum", segments, dtype)

    def softmax_gradient(
        self, grad_out: Array, y: Array, x_dtype: object, log: bool, segments: Segments
    ) -> Array:
        cast, work = self.algebra.cast, self._work_type(y.dtype, x_dtype)
        present = self._presence(segments, y.shape, y)
        chances = self.algebra.xp.exp(cast(y, work)) if log else cast(y, work)
        weighted = cast(grad_out, work) if log else cast(grad_out, work) * chances
        with deferring_faults():
            sums = self.spread(self.fold(weighted, "sum", segments), segments, y.shape)
        grad_x = self.algebra.less_product(weighted, chances, sums)
        return cast(self._only(present, grad_x), x_dtype)

    def softmax_tangent(
        self, tangent: Array, y: Array, x_dtype: object, log: bool, segments: Segments
    ) -> Array:
        cast, work = self.algebra.cast, self._work_type(y.dtype, x_dtype)
        tangent = cast(tangent, work)
        chances = self.algebra.xp.exp(cast(y, work)) if log else cast(y, work)
        means = self.fold_linear(chances * tangent, "sum", segments, None)
        centred = tangent - self.spread(means, segments, y.shape)
        present = self._presence(segments, y.shape, y)
        return cast(self._only(present, centred if log else centred * chances), y.dtype)

    def spread(self, values: Array, segments: Segments, shape: Any) -> Array:
        """Give each element of an x of this shape its segment's value."""
        axis, offsets, _, _, _, groups, num_groups = segments
        if values.ndim > 0 and cut_count(segments) is not None:
            cuts = Segments(axis, offsets, None, None, None, groups, num_groups)
            return self.spread_over_cuts(values, shape[axis], cuts)
        if values.ndim > 0:
            values = self.algebra.unsqueeze(values, axis)
        return self.algebra.xp.broadcast_to(values, shape)

    def segment_counts(self, segments: Segments, shape: Any, like: Array) -> Array:
        """How many elements each segment has. It broadcasts to the results."""
        _, *arrays, _ = segments
        if all(each is None for each in arrays):
            return self.algebra.constant(shape[segments.axis], like)
        if segments.mask is None and cut_count(segments) is not None:
            shape = [shape[segments.axis], *(1,) * (-segments.axis - 1)]
        xp = self.algebra.xp
        ones = xp.broadcast_to(self.algebra.constant(1, like, xp.uint8), shape)
        return self.fold(ones, "sum", segments)

    def _slopes(self, x: Array, op: str, correction: int, segments: Segments) -> Array:
        """The derivative of a segment's result by each of its elements. A flat one's std has 0."""
        if op == "logsumexp":
            return self.softmax(x, False, None, segments)
        where = self.algebra.xp.where
        freedom = self.segment_counts(segments, x.shape, x) - correction
        centred = x - self.spread(self.fold(x, "mean", segments), segments, x.shape)
        if op == "std":
            halves = self.fold(x, "std", segments, correction)
        else:
            halves = self.algebra.constant(0.5, x, x.dtype)
        is_sloped = ~((freedom <= 0) | (halves == 0))
        scales = 1 / where(is_sloped, halves, 1) / where(is_sloped, freedom, 1)
        centred = self._only(self._presence(segments, x.shape, x), centred)
        return centred * self.spread(where(is_sloped, scales, 0), segments, x.shape)

    def _work_type(self, one: object, other: object) -> object:
        xp = self.algebra.xp
        return xp.float64 if xp.float64 in (one, other) else xp.float32

    def _only(self, present: Array | None, values: Array) -> Array:
        return values if present is None else self.algebra.xp.where(present, values, 0)

    def _presence(self, segments: Segments, shape: Any, like: Array) -> Array | None:
        """Which elements are present in some segment, or None for all. It broadcasts to `shape`."""
        algebra = self.algebra
        axis, offsets, starts, lengths, mask, groups, num_groups = segments
        length, trailing = shape[axis], (None,) * (-axis - 1)
        if groups is not None:
            inside = ((groups >= 0) & (groups < num_groups))[..., *trailing]
        elif offsets is not None or starts is not None or lengths is not None:
            if offsets is not None:
                first, end = offsets[0], offsets[-1]
            else:  # A GPU treats a bad window as empty.
                first = 0 if starts is None else algebra.unsqueeze(algebra.wide(starts), axis)
                end = length
                if lengths is not None:
                    end = first + algebra.unsqueeze(algebra.wide(lengths), axis)
                end = end * ((first >= 0) & (end <= length))
            positions = algebra.arange(length, like)[..., *trailing]
            inside = (positions >= first) & (positions < end)
        else:
            return mask
        return inside if mask is None else inside & mask
