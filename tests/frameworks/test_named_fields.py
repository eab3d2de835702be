"""Passing an operation's fields to C by name, on each route that a call can take."""

import numpy as np
import pytest
import torch

from rowfold._frameworks.lookup import framework_of


class Subclass(torch.Tensor):
    """A subclass goes through the operator `rowfold::run`."""


ROUTES = {
    "buffer": lambda array: array,
    "exchange": torch.from_numpy,
    "operator": lambda array: torch.from_numpy(array).as_subclass(Subclass),
}


@pytest.fixture(params=ROUTES)
def fields(request):
    """These are the fields that top-k cannot do without."""
    wrap = ROUTES[request.param]
    x, values, indices = np.float32([1, 5, 2, 5]), np.zeros(3, np.float32), np.zeros(3, np.int64)
    return {"x": wrap(x), "k": 3, "values": wrap(values), "indices": wrap(indices)}


def run_topk(fields):
    named = tuple(item for pair in fields.items() for item in pair)
    framework_of("topk", "indices", fields["indices"]).run("topk", named)
    return fields["indices"].tolist()


def test_a_field_that_is_left_out_is_zero(fields):
    assert run_topk(fields) == [1, 3, 2]


def test_the_order_of_the_fields_does_not_matter(fields):
    assert run_topk({"ties": "last", **dict(reversed(fields.items()))}) == [3, 1, 2]


def test_a_name_need_not_be_interned(fields):
    assert run_topk({**fields, "".join(["small", "est"]): True}) == [0, 2, 1]


@pytest.mark.parametrize("value", [True, None])
def test_a_name_that_is_no_field_is_refused_before_anything_runs(fields, value):
    with pytest.raises(TypeError, match=r"topk: there is no field 'largest'"):
        run_topk({**fields, "largest": value})
    assert not fields["values"].any()


def test_c_refuses_a_required_field_that_is_left_out(fields):
    del fields["x"]
    with pytest.raises(TypeError, match="topk: x must be given"):
        run_topk(fields)


@pytest.mark.parametrize("named", [("k",), ["k", 3]])
def test_fields_that_are_not_a_tuple_of_names_and_values_are_refused(named):
    with pytest.raises(TypeError, match="topk: fields must be a tuple with a value after each"):
        framework_of("topk", "x", np.empty(0)).run("topk", named)
