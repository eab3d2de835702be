"""A refusal names the caller's function and argument, and never a field of C's struct."""

import numpy as np
import pytest
import torch

import rowfold
from tests.gemm.checks import E4M3, F16
from tests.quantized.checks import FORMATS, KINDS, make, tensor_of

INT4, FP8 = make(KINDS[0], 3, 200), make(KINDS[3], 3, 200)


def with_one(array, value):
    changed = array.copy()
    changed[-1, -1] = value
    return changed


@pytest.mark.parametrize(
    ("weight", "error", "message"),
    [
        (INT4._replace(format="int3"), ValueError, "format must be 'int4', 'int8' or 'fp8'"),
        (INT4._replace(format=4), TypeError, "format must be"),
        (INT4._replace(block=128), TypeError, "block must be a pair"),
        (INT4._replace(block=(1, 128.0)), TypeError, "block's columns must be an integer"),
        (INT4._replace(block=(0, 128)), ValueError, r"block must be at least \(1, 1\)"),
        (INT4._replace(block=(1, 100)), ValueError, "block's columns must .* got 100"),
        (INT4._replace(block=(1, 64)), ValueError, "scales must"),
        (INT4._replace(codes=INT4.codes[0]), ValueError, "codes must have at least 2 dimensions"),
        (INT4._replace(codes=INT4.codes.view(np.int8)), TypeError, "codes must .*uint8"),
        (INT4._replace(codes=with_one(INT4.codes, 16)), ValueError, "codes must"),
        (INT4._replace(scales=INT4.scales.astype(float)), TypeError, "scales must .* got float64"),
        (INT4._replace(scales=with_one(INT4.scales, np.inf)), ValueError, "scales must"),
        (INT4._replace(zeros=INT4.zeros[:2]), ValueError, "zeros must"),
        (INT4._replace(zeros=INT4.zeros.astype(np.int32)), TypeError, "zeros must .*uint8"),
        (INT4._replace(zeros=with_one(INT4.zeros, 16)), ValueError, "zeros must"),
        (FP8._replace(zeros=INT4.zeros[:1]), ValueError, "zeros must be None unless"),
        (FP8._replace(codes=with_one(FP8.codes, E4M3.type("nan"))), ValueError, "codes must"),
    ],
)
def test_a_bad_weight_is_refused_at_once(place, weight, error, message):
    with pytest.raises(error, match=f"^Quantized: {message}") as refusal:
        weight.packed(place)
    assert "quantized." not in str(refusal.value)
    rowfold.check()


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("format", FORMATS)
def test_quantize_refuses_an_element_that_is_not_finite(place, format, value):
    with pytest.raises(ValueError, match=r"^quantize: weight must"):
        rowfold.quantize(place(with_one(np.ones((3, 200), F16), value)), format)


def test_quantize_refuses_integers_and_an_odd_block(place):
    with pytest.raises(TypeError, match=r"^quantize: weight must"):
        rowfold.quantize(place(INT4.codes), "int4")
    with pytest.raises(ValueError, match=r"^quantize: block's columns must .* got 16"):
        rowfold.quantize(place(np.ones((3, 200), F16)), "int4", block=(1, 16))


MATRIX, STACK = INT4.packed(), make(KINDS[0], 2, 6, 200).packed()
X, OFFSETS = np.ones((4, 200), F16), np.array([0, 1, 4])
ROUTED = X, np.zeros((4, 1), int), np.ones((4, 1), np.float32)


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (rowfold.linear, (X, STACK), ValueError, "weight must have 2 dimensions, got 3"),
        (rowfold.linear, (X[:, 1:], MATRIX), ValueError, "(x|weight).* must"),
        (rowfold.linear, (X, MATRIX, X[0]), ValueError, "bias must"),
        (rowfold.linear, (tensor_of(X), MATRIX), TypeError, "weight must hold PyTorch tensors"),
        (rowfold.linear_argmax, (X, STACK), ValueError, "weight must have 2 dimensions"),
        (rowfold.grouped_gemm, (X, MATRIX, OFFSETS), ValueError, "b must have 3 dimensions"),
        (rowfold.grouped_gemm, (X, STACK, OFFSETS[1:]), ValueError, "(offsets|b).* must"),
        (rowfold.grouped_gemm, ([X], [MATRIX]), TypeError, r"b\[0\] must .* got Quantized"),
        (
            rowfold.grouped_gemm,
            ([X, X], STACK),
            TypeError,
            "b must be a list like a, got Quantized",
        ),
        (rowfold.gather_rows, (STACK, 0), ValueError, "table must have 2 dimensions"),
        (rowfold.mixture_of_experts, (*ROUTED, MATRIX, STACK), ValueError, "gate_up must have 3"),
        (rowfold.mixture_of_experts, (*ROUTED, STACK, STACK), ValueError, "(down|gate_up).* must"),
        (rowfold.topk, (MATRIX, 1), TypeError, "x must .* got Quantized"),
    ],
)
def test_an_operation_refuses_a_weight_that_does_not_fit(function, arguments, error, message):
    with pytest.raises(error, match=f"^{function.__name__}: {message}") as refusal:
        function(*arguments)
    assert "quantized" not in str(refusal.value)


def test_the_methods_name_themselves():
    with pytest.raises(TypeError, match=r"^Quantized\.dequantize: dtype must .* got int32"):
        MATRIX.dequantize("int32")
    with pytest.raises(TypeError, match=r"^Quantized\.to: the weight must hold PyTorch tensors"):
        MATRIX.to("cpu")


def test_a_product_has_no_gradient():
    with pytest.raises(ValueError, match=r"^linear: x must not record a gradient"):
        rowfold.linear(torch.ones(200, requires_grad=True), INT4.packed(tensor_of))


def test_a_weight_on_the_host_is_refused(gpu):
    with pytest.raises(ValueError, match=r"^linear: weight must be on cuda:0 like x, got cpu"):
        rowfold.linear(tensor_of(X, gpu), INT4.packed(tensor_of))
