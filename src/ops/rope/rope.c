/* rf_rope and rf_qkv_prepare check their arguments, and state them as a problem for the heads
 * engine. */
#include "rowfold/rope.h"

#include <inttypes.h>

#include "core/scalar.h"
#include "core/segments.h"
#include "engines/heads/heads.h"
#include "ops/rope/rope.h"

#define FLOATS(type, member)  RFI_FIELD(type, member, TENSOR), .types = RF_TYPES_FLOAT
#define INDICES(type, member) RFI_FIELD(type, member, SCALAR), .types = RF_TYPES_INDEX

static const rf_field rope_fields[] = {
    {FLOATS(rf_rope_args, x), .in_place = 1},
    {INDICES(rf_rope_args, positions), .required = true},
    {FLOATS(rf_rope_args, inv_freq)},
    {FLOATS(rf_rope_args, out), .in_place = 1, .written = true},
    {RFI_FIELD(rf_rope_args, interleaved, FLAG)},
};
RFI_DEFINE_OPERATION(rope, rope_fields);

static const rf_field qkv_fields[] = {
    {FLOATS(rf_qkv_prepare_args, q), .in_place = 1},
    {FLOATS(rf_qkv_prepare_args, k), .in_place = 2},
    {FLOATS(rf_qkv_prepare_args, v), .optional = true},
    {INDICES(rf_qkv_prepare_args, positions)},
    {FLOATS(rf_qkv_prepare_args, inv_freq), .optional = true},
    {FLOATS(rf_qkv_prepare_args, q_out), .in_place = 1, .written = true},
    {FLOATS(rf_qkv_prepare_args, k_out), .in_place = 2, .written = true},
    {FLOATS(rf_qkv_prepare_args, q_weight), .optional = true},
    {FLOATS(rf_qkv_prepare_args, k_weight), .optional = true},
    {RFI_FIELD(rf_qkv_prepare_args, eps, SCALAR)},
    {RFI_FIELD(rf_qkv_prepare_args, interleaved, FLAG)},
    {FLOATS(rf_qkv_prepare_args, k_cache), .optional = true, .written = true},
    {FLOATS(rf_qkv_prepare_args, v_cache), .optional = true, .written = true},
    {INDICES(rf_qkv_prepare_args, slots)},
    {RFI_FIELD(rf_qkv_prepare_args, k_scale, SCALAR)},
    {RFI_FIELD(rf_qkv_prepare_args, v_scale, SCALAR)},
};
RFI_DEFINE_OPERATION(qkv_prepare, qkv_fields);

/* The rotation applies to the first two parts, q and k, which have the same dim. */
static rf_status match_rotation(rf_scalar positions, const rf_tensor *inv_freq, bool interleaved,
                                heads_problem *problem) {
    if (inv_freq || positions.kind != RF_SCALAR_UNSET)
        RFI_TRY(
            rfi_match_token_numbers("positions", positions, problem->tokens, &problem->positions));
    if (!inv_freq)
        return RF_OK;
    RFI_TRY(rfi_check_dimensions("inv_freq", inv_freq, 1, 1));
    if (inv_freq->shape[0] > problem->parts[0].dim / 2)
        return RFI_FAIL(
            RF_ERROR_VALUE,
            "inv_freq must have at most %d entries, half of a head's features, got %" PRId64,
            problem->parts[0].dim / 2, inv_freq->shape[0]);
    problem->inv_freq = rfi_whole_line(inv_freq);
    problem->inv_freq_type = rfi_type_in(inv_freq);
    problem->pairs = problem->parts[0].pairs = problem->parts[1].pairs =
        (int32_t)inv_freq->shape[0];
    if (problem->pairs)
        problem->spec.rotation = interleaved ? HEADS_INTERLEAVED : HEADS_IN_HALVES;
    return RF_OK;
}

rf_status rf_rope(const rf_rope_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_rope_operation, args, exec));
    heads_problem problem = {.spec = {rfi_type_in(args->x), -1, -1, HEADS_UNROTATED}};
    heads_request x = {.name = "x", .out_name = "out", .in = args->x, .out = args->out};
    RFI_TRY(rfi_match_heads(&x, &problem, &problem.parts[0]));
    RFI_TRY(match_rotation(args->positions, args->inv_freq, args->interleaved, &problem));
    return rfi_run_heads(&call, &problem);
}

static rf_status match_qk(const rf_qkv_prepare_args *args, heads_problem *problem) {
    heads_request q = {.name = "q", .out_name = "q_out", .in = args->q, .out = args->q_out};
    heads_request k = {.name = "k",
                       .out_name = "k_out",
                       .cache_name = "k_cache",
                       .scale_name = "k_scale",
                       .in = args->k,
                       .out = args->k_out,
                       .cache = args->k_cache,
                       .scale = args->k_scale};
    RFI_TRY(rfi_match_heads(&q, problem, &problem->parts[0]));
    RFI_TRY(rfi_check_like("k", args->k, "q", args->q));
    RFI_TRY(rfi_check_dimensions("k", args->k, 3, 3));
    RFI_TRY(rfi_check_shape("k", args->k, 3,
                            (int64_t[]){problem->tokens, args->k->shape[1], args->q->shape[2]}));
    return rfi_match_heads(&k, problem, &problem->parts[1]);
}

static rf_status match_norms(const rf_qkv_prepare_args *args, heads_problem *problem) {
    int64_t dim = problem->parts[0].dim;
    RFI_TRY(rfi_check_like("k_weight", args->k_weight, "q_weight", args->q_weight));
    RFI_TRY(rfi_match_line("q_weight", args->q_weight, dim, &problem->parts[0].weight));
    RFI_TRY(rfi_match_line("k_weight", args->k_weight, dim, &problem->parts[1].weight));
    problem->spec.weight = rfi_type_in(args->q_weight ? args->q_weight : args->k_weight);
    return rfi_match_norm_rule(
        args->eps, dim, heads_work_type(problem->spec.type, problem->spec.weight), &problem->rule);
}

static rf_status match_v(const rfi_call *call, const rf_qkv_prepare_args *args,
                         heads_problem *problem) {
    bool has_slots = args->slots.kind != RF_SCALAR_UNSET;
    RFI_TRY(rfi_check_together("k_cache", args->k_cache, "v_cache", args->v_cache));
    RFI_TRY(rfi_check_together("k_cache", args->k_cache, "slots", has_slots ? &args->slots : NULL));
    if (!args->v) {
        RFI_TRY(rfi_check_together("k_cache", args->k_cache, "v", NULL));
        return rfi_check_scale("v_scale", args->v_scale);
    }
    RFI_TRY(rfi_check_like("v", args->v, "q", args->q));
    RFI_TRY(rfi_check_like("v_cache", args->v_cache, "k_cache", args->k_cache));
    RFI_TRY(rfi_match_caches(args->k, args->v, args->k_cache, args->v_cache));
    heads_request v = {.name = "v",
                       .cache_name = "v_cache",
                       .scale_name = "v_scale",
                       .in = args->v,
                       .cache = args->v_cache,
                       .scale = args->v_scale};
    RFI_TRY(rfi_match_heads(&v, problem, &problem->parts[2]));
    if (args->k_cache)
        return rfi_match_slots(call, args->slots, problem);
    problem->parts[2] = (heads_part){0};
    return RF_OK;
}

rf_status rf_qkv_prepare(const rf_qkv_prepare_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_qkv_prepare_operation, args, exec));
    heads_problem problem = {
        .spec = {rfi_type_in(args->q), -1, rfi_type_in(args->k_cache), HEADS_UNROTATED}};
    RFI_TRY(match_qk(args, &problem));
    RFI_TRY(match_norms(args, &problem));
    RFI_TRY(match_rotation(args->positions, args->inv_freq, args->interleaved, &problem));
    RFI_TRY(match_v(&call, args, &problem));
    return rfi_run_heads(&call, &problem);
}
