/* rf_kv_cache_write checks its arguments, and states them as a problem for the heads engine. */
#include "engines/heads/heads.h"
#include "ops/move/move.h"
#include "rowfold/move.h"

#define FIELD(member, kind) RFI_FIELD(rf_kv_cache_write_args, member, kind)
static const rf_field fields[] = {
    {FIELD(k, TENSOR)},
    {FIELD(v, TENSOR)},
    {FIELD(k_cache, TENSOR), .written = true},
    {FIELD(v_cache, TENSOR), .written = true},
    {FIELD(slots, SCALAR), .types = RF_TYPES_INDEX, .required = true},
    {FIELD(k_scale, SCALAR)},
    {FIELD(v_scale, SCALAR)},
};

RFI_DEFINE_OPERATION(kv_cache_write, fields);

/* A piece is k, v, or one half of each of their elements, with the types that a kernel is to take
 * it for. */
typedef struct piece {
    heads_part part;
    rfi_type type, cache;
} piece;

static bool moves_in_words(const heads_part *part, int32_t size, int32_t word) {
    uint64_t offsets = heads_offsets(&part->in) | heads_offsets(&part->cache) |
                       (uint64_t)part->page_step | (uint64_t)part->dim * (uint64_t)size;
    return part->in.step == size && part->cache.step == size && offsets % (uint64_t)word == 0;
}

/* A copy goes in words of 4 bytes if it can, so that one kernel serves all types. If it cannot,
 * elements of 16 bytes go in two halves. This returns the number of pieces. */
static int32_t make_pieces(const heads_request *request, heads_part part, piece *pieces) {
    static const rfi_type floats[] = {RFI_FLOAT8_E4M3FN, RFI_BFLOAT16, RFI_FLOAT32, RFI_FLOAT64};
    int32_t size = rfi_element_size(request->in);
    if (!part.copies) {
        pieces[0] = (piece){part, rfi_type_in(request->in), rfi_type_in(request->cache)};
        return 1;
    }
    if (moves_in_words(&part, size, 4) && part.dim <= INT32_MAX / 16) {
        part.dim = (int32_t)((int64_t)part.dim * size / 4);
        part.in.step = part.cache.step = size = 4;
    }
    rfi_type type = floats[rfi_log2(rfi_min(size, 8))];
    pieces[0] = pieces[1] = (piece){part, type, type};
    if (size < 16 || !part.in.data || !part.cache.data)
        return 1;
    pieces[1].part.in.data += 8, pieces[1].part.cache.data += 8;
    return 2;
}

/* Neighbouring pieces of the same types go in one launch. */
static rf_status write_pieces(const rfi_call *call, const piece *pieces, int32_t count,
                              heads_problem *problem) {
    int32_t launches = 0;
    for (int32_t first = 0, next; first < count; first = next) {
        problem->spec = (heads_spec){pieces[first].type, -1, pieces[first].cache, HEADS_UNROTATED};
        memset(problem->parts, 0, sizeof problem->parts);
        for (next = first;
             next < rfi_min(count, first + HEADS_MOST_PARTS) &&
             pieces[next].type == problem->spec.type && pieces[next].cache == problem->spec.cache;
             next++)
            problem->parts[next - first] = pieces[next].part;
        RFI_TRY(rfi_run_heads(call, problem));
        if (call->exec->plan)
            launches = call->exec->plan->launches += launches;
    }
    return RF_OK;
}

rf_status rf_kv_cache_write(const rf_kv_cache_write_args *args, const rf_exec *exec) {
    rfi_call call;
    RFI_TRY(rfi_begin_call(&call, &rfi_kv_cache_write_operation, args, exec));
    heads_request k = {.name = "k",
                       .cache_name = "k_cache",
                       .scale_name = "k_scale",
                       .in = args->k,
                       .cache = args->k_cache,
                       .scale = args->k_scale};
    heads_request v = {.name = "v",
                       .cache_name = "v_cache",
                       .scale_name = "v_scale",
                       .in = args->v,
                       .cache = args->v_cache,
                       .scale = args->v_scale};
    heads_problem problem = {0};
    RFI_TRY(rfi_match_heads(&k, &problem, &problem.parts[0]));
    RFI_TRY(rfi_match_caches(args->k, args->v, args->k_cache, args->v_cache));
    RFI_TRY(rfi_match_heads(&v, &problem, &problem.parts[1]));
    RFI_TRY(rfi_match_slots(&call, args->slots, &problem));

    piece pieces[4];
    int32_t count = make_pieces(&k, problem.parts[0], pieces);
    count += make_pieces(&v, problem.parts[1], pieces + count);
    return write_pieces(&call, pieces, count, &problem);
}
