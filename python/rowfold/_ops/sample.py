"""Drawing a token from each row of logits."""

from .._arrays import Array, Outputs, Shaped
from .._faults import raise_pending
from .._frameworks.lookup import framework_of
from .._sample import Sampled
from .arguments import as_flag, index_type, output_pair, require_type


def sample_outputs(logits: Shaped, return_logprob: bool, index_dtype: object) -> Outputs:
    shape = [*logits.shape][:-1]
    return ((shape, index_dtype), (shape, "float32")) if return_logprob else ((shape, index_dtype),)


def sample(
    logits: Array,
    uniform: float | Array | None = None,
    *,
    temperature: float | Array = 1.0,
    top_k: int | Array = 0,
    top_p: float | Array = 1.0,
    min_p: float | Array = 0.0,
    return_logprob: bool = False,
    index_dtype: object = None,
    out: Array | tuple[Array, Array] | None = None,
) -> Array:
    """Draw a token from each row of logits, [..., length]. It is the same one on every device.

    Each setting, and `uniform`, is a number or an array with one value for each row. They apply in
    the order below, each to what the last left. A row that holds a NaN, or nothing above -inf,
    gives -1.

    uniform: from 0 to 1. The token is the first of those kept, in index order, whose running
        probability exceeds it. By default it is drawn from the array library's global generator.
    temperature: divides the logits. 0 gives the first greatest.
    top_k: keeps exactly that many; off if 0 or less.
    top_p: keeps the fewest best tokens whose probability reaches it; off from 1 up.
    min_p: keeps the tokens at least that fraction as likely as the best.
    return_logprob: returns Sampled(tokens, logprobs), with the float32 log-softmax of the raw
        logits at each token.
    index_dtype: "int64", the default, or "int32".
    out: an array for the tokens, or with `return_logprob` a pair.
    """
    arrays = framework_of("sample", "logits", logits)
    if type(return_logprob) is not bool:
        return_logprob = as_flag("sample", "return_logprob", return_logprob)
    if return_logprob:
        arrays.refuse_gradient("sample", logits=logits)
    dtype = index_type("sample", index_dtype, arrays)
    outputs = sample_outputs(logits, return_logprob, dtype)
    logprobs = None
    if out is None and return_logprob:
        tokens, logprobs = arrays.empty(logits, outputs)
    elif out is None:
        (tokens,) = arrays.empty(logits, outputs)
    elif return_logprob:
        tokens, logprobs = output_pair("sample", out, Sampled._fields, arrays)
    else:
        arrays.require_output("sample", "out", out)
        tokens = out
    if out is not None and index_dtype is not None:
        require_type("sample", "out", tokens, "index_dtype", dtype, arrays)

    if uniform is None:
        raise_pending()  # before the generator has moved on
        uniform = 0.0 if arrays.is_planning() else arrays.uniform(logits, outputs[0][0])
    fields = (
        "logits", logits, "uniform", uniform, "out", tokens, "logprobs", logprobs,
        "temperature", temperature, "top_k", top_k, "top_p", top_p, "min_p", min_p,
    )  # fmt: skip
    arrays.run("sample", fields)
    if out is not None:
        arrays.mark_written((tokens, logprobs) if return_logprob else (tokens,))
    return Sampled(tokens, logprobs) if return_logprob else tokens
