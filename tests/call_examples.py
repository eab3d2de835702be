"""The one table of example calls. The tests of limits, flags, torch.compile and torch.export draw
from it, and every public function that computes needs an entry."""

from tests.aggregate import calls as aggregate
from tests.attention import calls as attention
from tests.elementwise import calls as elementwise
from tests.experts import calls as experts
from tests.gemm import calls as gemm
from tests.groups import calls as groups
from tests.move import calls as move
from tests.norm import calls as norm
from tests.quantile import calls as quantile
from tests.quantized import calls as quantized
from tests.reduce import calls as reduce
from tests.rope import calls as rope
from tests.sample import calls as sample
from tests.search import calls as search
from tests.sort import calls as sort
from tests.topk import calls as topk

CALLS = {
    "topk": topk.TOPK,
    "sort": sort.SORT,
    "quantile": quantile.QUANTILE,
    "search": search.SEARCH,
    "reduce": reduce.REDUCE,
    "argmax": reduce.ARGMAX,
    "argmin": reduce.ARGMIN,
    "popcount": reduce.POPCOUNT,
    "softmax": groups.SOFTMAX,
    "group": groups.GROUP,
    "aggregate": aggregate.AGGREGATE,
    "edge_dot": aggregate.EDGE_DOT,
    "Graph": aggregate.GRAPH,
    "sample": sample.SAMPLE,
    "logprobs": sample.LOGPROBS,
    "gather_rows": move.GATHER_ROWS,
    "kv_cache_write": move.KV_CACHE_WRITE,
    "copy_blocks": move.COPY_BLOCKS,
    "convert": elementwise.CONVERT,
    "add": elementwise.ADD,
    "silu_mul": elementwise.SILU_MUL,
    "rms_norm": norm.RMS_NORM,
    "rope": rope.ROPE,
    "qkv_prepare": rope.QKV_PREPARE,
    "linear": gemm.LINEAR,
    "linear_argmax": gemm.LINEAR_ARGMAX,
    "grouped_gemm": gemm.GROUPED_GEMM,
    "quantize": quantized.QUANTIZE,
    "Quantized": quantized.QUANTIZED,
    "route": experts.ROUTE,
    "mixture_of_experts": experts.MIXTURE_OF_EXPERTS,
    "attention": attention.ATTENTION,
    "attention_merge": attention.ATTENTION_MERGE,
}
