"""The table of example calls is complete."""

import inspect

import rowfold
from tests.call_examples import CALLS


def test_every_operation_has_example_calls():
    functions = {name for name in rowfold.__all__ if inspect.isfunction(getattr(rowfold, name))}
    operations = functions - {"check", "device_info", "options", "plan"} | {"Graph", "Quantized"}
    assert {name for name, calls in CALLS.items() if calls.forms and calls.far} == operations
