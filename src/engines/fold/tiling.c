#include "engines/fold/tiling.h"

#include <math.h>

int64_t rfi_slot_count(const fold_tiling *tiling, int64_t total) {
    return tiling->tiles +
           (tiling->top == FOLD_SUPERTILES ? units_before(tiling, FOLD_SUPERTILES, total) : 0);
}

/* With about as many supertiles as a supertile has tiles, the three stretches of partials are
 * equally long. A position within a supertile must fit in 31 bits. */
fold_tiling rfi_plan_tiling(rfi_gpu_plan *plan, int64_t total, int64_t tile, int64_t fanout,
                            int64_t few_tiles) {
    int64_t tiles = rfi_divide_up(total, tile);
    bool has_supertiles = tiles > rfi_or_else(fanout, few_tiles);
    fanout = rfi_or_else(fanout, rfi_power_of_two_above((int64_t)sqrt((double)tiles / 2)));
    fold_tiling tiling = {
        .top = has_supertiles ? FOLD_SUPERTILES : FOLD_TILES,
        .bits = {0, (int8_t)rfi_log2(tile), (int8_t)rfi_min(rfi_log2(tile * fanout), 31)},
        .tiles = tiles};
    tiling.flags_offset = rfi_add_workspace(plan, rfi_slot_count(&tiling, total));
    return tiling;
}

fold_tiling rfi_tiling_for(fold_tiling tiling, int32_t level) {
    tiling.target = (int8_t)level;
    tiling.top = (int8_t)(level - 1);
    return tiling;
}
