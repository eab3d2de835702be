/* This file checks the arguments of rf_mixture_of_experts, and states them as two products. */
#include <inttypes.h>

#include "engines/gemm/gemm.h"
#include "engines/group/group.h"
#include "ops/experts/experts.h"

#define FIELD(member) RFI_FIELD(rf_mixture_of_experts_args, member, TENSOR)
static const rf_field fields[] = {
    {FIELD(x), .types = RF_TYPES_FLOAT},
    {FIELD(experts), .types = RF_TYPES_INDEX},
    {FIELD(weights), .types = RF_TYPES_FLOAT},
    {FIELD(gate_up), .types = RF_TYPES_FLOAT, .optional = true},
    {FIELD(down), .types = RF_TYPES_FLOAT, .optional = true},
    {FIELD(out), .types = RF_TYPES_FLOAT, .written = true},
    RFI_QUANTIZED_FIELDS(rf_mixture_of_experts_args, quantized_gate_up, .optional = true),
    RFI_QUANTIZED_FIELDS(rf_mixture_of_experts_args, quantized_down, .optional = true),
};

RFI_DEFINE_OPERATION(mixture_of_experts, fields);

static rf_status check_shapes(const rf_mixture_of_experts_args *args, const rf_tensor *gate_up,
                              const rf_tensor *down) {
    RFI_TRY(rfi_check_dimensions("x", args->x, 2, 2));
    RFI_TRY(rfi_check_dimensions("experts", args->experts, 2, 2));
    RFI_TRY(rfi_check_dimensions("gate_up", gate_up, 3, 3));
    int64_t tokens = args->x->shape[0], width = args->x->shape[1], k = args->experts->shape[1];
    int64_t count = gate_up->shape[0], both = gate_up->shape[1];
    if (both % 2 != 0)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "gate_up must have an even number of rows for each expert, got %" PRId64,
                        both);
    RFI_TRY(rfi_check_shape("experts", args->experts, 2, (int64_t[]){tokens, k}));
    RFI_TRY(rfi_check_shape("weights", args->weights, 2, args->experts->shape));
    RFI_TRY(rfi_check_shape("gate_up", gate_up, 3, (int64_t[]){count, both, width}));
    RFI_TRY(rfi_check_shape("down", down, 3, (int64_t[]){count, width, both / 2}));
    RFI_TRY(rfi_check_shape("out", args->out, 2, args->x->shape));
    return rfi_check_like("out", args->out, "x", args->x);
}

/* These limits keep every pair in an int32, and the intermediate arrays under 2^63 bytes. */
static rf_status check_sizes(const rf_mixture_of_experts_args *args, const rf_tensor *gate_up) {
    enum { WIDEST = 1 << 26 };
    const int64_t *shape = gate_up->shape;
    if (rfi_element_count(args->experts) > INT32_MAX || args->experts->shape[1] > INT32_MAX)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "experts must have under 2^31 entries, got [%" PRId64 ", %" PRId64 "]",
                        args->experts->shape[0], args->experts->shape[1]);
    if (shape[0] > WIDEST || shape[1] > WIDEST || shape[2] > WIDEST)
        return RFI_FAIL(RF_ERROR_VALUE,
                        "gate_up must have sizes of at most 2^26, got [%" PRId64 ", %" PRId64
                        ", %" PRId64 "]",
                        shape[0], shape[1], shape[2]);
    return RF_OK;
}

static gemm_problem routed_product(gemm_spec spec, const rfi_weight *weight,
                                   const rf_mixture_of_experts_args *args) {
    const rf_tensor *experts = args->experts;
    uint32_t k = (uint32_t)experts->shape[1];
    spec.bias = -1, spec.work = rfi_real_work_type(args->x, weight->tensor, NULL);
    gemm_problem problem = {.spec = spec,
                            .groups = weight->tensor->shape[0],
                            .whole = {.rows = rfi_element_count(experts)},
                            .choices = {.experts = rfi_gemm_matrix_in(experts),
                                        .size = rfi_element_size(experts),
                                        .k = k,
                                        .per_token = rfi_reciprocal_of(k ? k : 1)}};
    rfi_gemm_set_weight(&problem, weight);
    return problem;
}

static mixture_problem state_problem(const rf_mixture_of_experts_args *args,
                                     const rfi_weight *gate_up, const rfi_weight *down) {
    rfi_type type = rfi_type_in(args->x), middle = rfi_size_of(type) > 1 ? type : RFI_FLOAT32;
    gemm_spec first = {GEMM_TO_EXPERTS, GEMM_EPILOGUE_GATE, .a = type, .out = middle},
              second = {GEMM_FROM_EXPERTS, GEMM_EPILOGUE_STORE, .a = middle, .out = middle};
    mixture_problem problem = {.to_experts = routed_product(first, gate_up, args),
                               .from_experts = routed_product(second, down, args),
                               .tokens = args->x->shape[0],
                               .weights_type = rfi_type_in(args->weights),
                               .out_type = type,
                               .weights = rfi_gemm_matrix_in(args->weights),
                               .out = rfi_gemm_matrix_in(args->out)};
    problem.to_experts.whole.a = rfi_gemm_matrix_in(args->x);
    gemm_set_gates(&problem.to_experts.whole, problem.from_experts.whole.k);
    return problem;
}

rf_status rf_mixture_of_experts(const rf_mixture_of_experts_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_mixture_of_experts_operation, args, exec));
    rfi_weight gate_up, down;
    RFI_TRY(rfi_match_weight("gate_up", args->gate_up, "quantized_gate_up",
                             &args->quantized_gate_up, true, &gate_up));
    RFI_TRY(
        rfi_match_weight("down", args->down, "quantized_down", &args->quantized_down, true, &down));
    RFI_TRY(check_shapes(args, gate_up.tensor, down.tensor));
    RFI_TRY(check_sizes(args, gate_up.tensor));
    mixture_problem problem = state_problem(args, &gate_up, &down);
    return rfi_run(&call, RFI_CPU_KERNELS(rfi_mixture_on_cpu), rfi_plan_mixture, &problem);
}

/* Rows are padded to whole vectors. */
static gemm_matrix next_matrix(rfi_type type, int64_t rows, int64_t columns, char *base,
                               int64_t *bytes) {
    gemm_matrix matrix = {base ? base + *bytes : NULL,
                          rfi_round_up(columns * rfi_size_of(type), 16), rfi_size_of(type)};
    *bytes += rfi_round_up(rows * matrix.row_stride, 128);
    return matrix;
}

int64_t rfi_place_mixture(mixture_problem *problem, group_problem *grouping, char *base) {
    gemm_problem *to = &problem->to_experts, *from = &problem->from_experts;
    int64_t pairs = from->whole.rows, bytes = 0;
    to->whole.out = from->whole.a = next_matrix(from->spec.a, pairs, from->whole.k, base, &bytes);
    from->whole.out = next_matrix(from->spec.out, pairs, from->whole.columns, base, &bytes);
    if (!grouping)
        return bytes;
    char *ids = next_matrix(RFI_INT32, 1, pairs, base, &bytes).first;
    problem->flat_experts = (int32_t *)ids;
    *grouping = (group_problem){.ids = {{ids, 4, 4}, pairs, from->groups, true}};
    bytes += rfi_place_grouping(grouping, base ? base + bytes : NULL);
    to->offsets = from->offsets = grouping->offsets;
    to->choices.order = from->choices.order = (const int32_t *)grouping->order.first;
    return bytes;
}
