"""Making, reading back, storing and moving a quantised weight."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch

import rowfold
from tests.gemm.checks import BF16, E4M3, F16, F32, F64, INPUT_LAYOUTS
from tests.quantized.checks import (
    ALL,
    FORMATS,
    KINDS,
    TUNED_BLOCKS,
    Kind,
    Weight,
    array_of,
    make,
    spread,
    tensor_of,
)
from tests.support.bounds import rounded
from tests.support.gpu_checks import replay_of

each_kind = pytest.mark.parametrize("kind", KINDS, ids=str)
STEPS = {"int4": 7, "int8": 127, "fp8": 448}


def elements_of(weight):
    return array_of(weight.dequantize("float64"))


def test_an_element_is_its_code_less_its_zero_times_its_scale(place):
    weight = Weight(np.uint8([[5]]), np.float32([[0.5]]), np.uint8([[0]]), "int4", (1, 32))
    assert elements_of(weight.packed(place)) == 2.5
    assert elements_of(weight._replace(zeros=None).packed(place)) == -1.5


@pytest.mark.parametrize(
    "shape", [(1, 1), (130, 333), (2, 3, 5, 64), (0, 7), (7, 0), (0, 2, 2)], ids=str
)
@each_kind
def test_dequantize_rounds_the_float32_element(place, kind, shape):
    weight = make(kind, *shape)
    packed = weight.packed(place)
    np.testing.assert_array_equal(elements_of(packed), weight.exact(), strict=True)
    found = array_of(packed.dequantize())
    assert found.dtype == kind.scale_type
    expected = rounded(rounded(weight.exact(), F32), kind.scale_type)
    np.testing.assert_array_equal(found.astype(F64), expected)


@pytest.mark.parametrize("layout", INPUT_LAYOUTS)
def test_the_plain_arrays_may_have_any_layout(layout):
    weight, lay_out = make(KINDS[0], 9, 300), INPUT_LAYOUTS[layout]
    with np.errstate(invalid="ignore"):  # The layouts pad with NaN, which codes cannot hold.
        weight = Weight(*map(lay_out, weight[:3]), *weight[3:])
    np.testing.assert_array_equal(elements_of(weight.packed()), weight.exact())


def test_a_weight_describes_itself_and_keeps_no_argument(place):
    weight = make(KINDS[0], 2, 3, 200)
    codes, scales, zeros = (place(array.copy()) for array in weight[:3])
    packed = rowfold.Quantized(codes, scales, zeros, format="int4", block=[1, 128])
    codes[...] = scales[...] = zeros[...] = 0
    np.testing.assert_array_equal(elements_of(packed), weight.exact())
    assert (packed.shape, packed.format, packed.block) == ((2, 3, 200), "int4", (1, 128))
    assert packed.dtype == scales.dtype
    assert repr(packed) == "Quantized(int4[2, 3, 200], block=(1, 128), float16 scales, with zeros)"


@pytest.mark.parametrize("block", TUNED_BLOCKS, ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_whole_tiles_take_at_most_2_percent_more_than_their_bits(format, block):
    weight = make(Kind(format, block, F16, format == "int4"), 256, 1024)
    codes = weight.codes.size / 2 + weight.zeros.size / 2 if format == "int4" else weight.codes.size
    plain = codes + weight.scales.nbytes
    assert plain <= weight.packed().nbytes <= 1.02 * plain


@pytest.mark.parametrize("dtype", [F16, BF16, F32, F64], ids=str)
@pytest.mark.parametrize("block", [(1, 32), (128, 128), (ALL, ALL)], ids=str)
@pytest.mark.parametrize("format", FORMATS)
def test_quantize_takes_the_nearest_code_in_steps_within_the_bound(place, format, block, dtype):
    rng = np.random.default_rng(0)
    plain = (rng.standard_normal((2, 130, 200)) * rng.lognormal(0, 1, (2, 130, 1))).astype(dtype)
    plain[0, 0] = 0
    weight = rowfold.quantize(place(plain), format, block=block)
    scales = array_of(weight.__getstate__()["scales"])
    assert scales.dtype == (dtype if format == "int4" and dtype.itemsize == 2 else F32)

    plain, steps = plain.astype(F64), abs(scales.astype(F64))
    greatest = np.maximum.reduceat(abs(plain), range(0, 130, block[0]), 1)
    greatest = np.maximum.reduceat(greatest, range(0, 200, block[1]), 2)
    rounding = 1 + (2.0**-7 if scales.dtype == BF16 else float(np.finfo(scales.dtype).eps))
    assert (steps <= greatest / STEPS[format] * rounding)[greatest > 0].all()

    gaps = spread(steps, block, plain.shape)
    if format == "fp8":  # It has 3 bits after the leading one, and subnormals 2^-9 apart.
        gaps = np.maximum(abs(plain) / 8, gaps / 512)
    float32_division = abs(plain) * 2.0**-22
    assert (abs(elements_of(weight) - plain) <= gaps / 2 + float32_division).all()


@pytest.mark.parametrize("format", FORMATS)
def test_quantize_gives_the_same_elements_on_a_gpu(gpu, format):
    plain = torch.randn(300, 333, generator=torch.Generator().manual_seed(0)).bfloat16()
    found, expected = (elements_of(rowfold.quantize(w, format)) for w in (plain.to(gpu), plain))
    np.testing.assert_array_equal(found, expected)


def test_a_parameter_is_only_read(device):
    parameter = torch.nn.Parameter(torch.full((3, 64), -7.0, device=device))
    found = rowfold.quantize(parameter, "int8").dequantize()
    assert type(found) is torch.Tensor
    assert not found.requires_grad
    torch.testing.assert_close(found, parameter.detach())


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda w: pickle.loads(pickle.dumps(w))])
@each_kind
def test_a_weight_pickles_as_its_plain_arrays(place, kind, clone):
    weight = make(kind, 2, 130, 333)
    packed = weight.packed(place)
    state = packed.__getstate__()
    assert [*state] == [*Weight._fields]
    assert array_of(state["codes"]).dtype != E4M3
    for name in ("codes", "scales", "zeros")[: 2 + kind.has_zeros]:
        assert array_of(state[name]).tobytes() == getattr(weight, name).tobytes()
    cloned = clone(packed)
    assert repr(cloned) == repr(packed)
    np.testing.assert_array_equal(elements_of(cloned), weight.exact())


@each_kind
def test_torch_loads_a_saved_weight_onto_another_device(device, kind):
    weight, file = make(kind, 5, 70), io.BytesIO()
    torch.save(weight.packed(tensor_of), file)
    with torch.serialization.safe_globals([rowfold.Quantized]):
        loaded = torch.load(io.BytesIO(file.getvalue()), map_location=device)
    assert loaded.dequantize().device.type == device
    np.testing.assert_array_equal(elements_of(loaded), weight.exact())


@each_kind
def test_a_weight_moves_between_devices(device, kind):
    weight = make(kind, 130, 333)
    moved = weight.packed(tensor_of).to(device)
    assert moved.dequantize().device.type == device
    np.testing.assert_array_equal(elements_of(moved), weight.exact())
    np.testing.assert_array_equal(elements_of(moved.to("cpu")), weight.exact())
    assert moved.to("meta").dequantize().is_meta


def test_cupy_arrays_are_quantised_multiplied_and_pickled(gpu):
    cupy = pytest.importorskip("cupy")
    weight = make(KINDS[0], 40, 136, whole=True)
    packed = pickle.loads(pickle.dumps(weight.packed(cupy.asarray)))
    found = rowfold.linear(cupy.ones((3, 136), cupy.float16), packed, dtype="float32")
    np.testing.assert_array_equal(found.get()[2], weight.exact().sum(1))
    found = rowfold.quantize(cupy.asarray(weight.exact()), "int8")
    expected = rowfold.quantize(weight.exact(), "int8")
    np.testing.assert_array_equal(elements_of(found), elements_of(expected))


def test_a_graph_may_quantise_and_multiply(gpu):
    x, plain = torch.randn(9, 256, device=gpu).half(), torch.randn(40, 256, device=gpu).half()

    def step():
        return rowfold.linear(x, rowfold.quantize(plain, "int4"))

    replay, found = replay_of(step)
    plain.copy_(plain.roll(1))
    replay()
    assert torch.equal(found, step())


def test_inductor_compiles_a_module_that_holds_a_weight(device):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = make(KINDS[0], 40, 136).packed(tensor_of).to(device)

        def forward(self, x):
            return rowfold.linear(x * 2, self.weight) * 2

    torch.compiler.reset()
    layer, x = Layer(), torch.randn(5, 136, device=device)
    assert torch.equal(torch.compile(layer, fullgraph=True)(x), layer(x))
