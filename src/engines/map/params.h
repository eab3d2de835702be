/* A map makes each element of an output from those at the same place in one or two inputs.
 * Element-wise arithmetic and plain copies all become maps. Both the host and the device compile
 * this header.
 *
 * A map covers one array. Gathering and copying blocks repeat it for each of many items, which
 * differ only in their addresses. */
#pragma once

#include "core/real.h"
#include "core/rows.h"
#include "engines/map/faults.h"

enum { MAP_COPY, MAP_SCALE, MAP_ADD, MAP_SILU_MUL };
enum { MAP_DIRECT, MAP_GATHER, MAP_BLOCKS };

/* A GPU kernel is specialised on every field. A copy's types are the unsigned ones of its size. */
typedef struct map_spec {
    int32_t op;
    rfi_type a, b, work, out; /* b is -1 without a tensor */
} map_spec;

typedef struct map_problem {
    int32_t route; /* which of the structs below this one starts, if any */
    map_spec spec;
    uint64_t number; /* in place of b, in the working type */
    int64_t items;
    rfi_rows rows;
    int64_t length;
    rfi_operand a, b, out;
} map_problem;

typedef struct gather_problem {
    map_problem map;
    rfi_rows items;
    rfi_operand ids, outs;
    int64_t id; /* without a tensor */
    int64_t table_rows, table_step;
} gather_problem;

/* Tables on the host travel by value, since a captured copy of them would replay stale memory. A
 * kernel's parameters hold 4 KiB. */
enum { MAP_MOST_BLOCKS = 200 };

typedef struct blocks_problem {
    map_problem map;
    /* Each table lists the sources or the destinations, if the back end can read it in place.
     * Otherwise it is NULL, and `addresses` has a copy. */
    char *const *tables[2];
    char *addresses[2][MAP_MOST_BLOCKS];
    uintptr_t origins[2]; /* what the operands take for a block's address */
    int64_t first;        /* the number of the first block, in a call of several launches */
} blocks_problem;

/* An item lies this many bytes from the map's operands. */
typedef struct map_item {
    int64_t a, out;
    bool is_zero, is_skipped;
} map_item;

RFI_INLINE int64_t gathered_id(const gather_problem *problem, int64_t item) {
    return problem->ids.size ? rfi_row_index(&problem->items, &problem->ids, item) : problem->id;
}

RFI_INLINE map_item find_gathered(const gather_problem *problem, int64_t item, rfi_fault *fault) {
    int64_t id = gathered_id(problem, item);
    bool is_row = (uint64_t)id < (uint64_t)problem->table_rows;
    if (!is_row && id != -1)
        rfi_set_fault(fault, MAP_FAULT_IDS, item, id);
    map_item found = {is_row ? id * problem->table_step : 0,
                      rfi_row_address(&problem->items, &problem->outs, item) - problem->outs.data,
                      !is_row, false};
    return found;
}

RFI_INLINE bool is_usable_address(uintptr_t address, int32_t size) {
    return address && (address & (uintptr_t)(rfi_min(size, 8) - 1)) == 0;
}

RFI_INLINE map_item find_block(const blocks_problem *problem, int64_t item, rfi_fault *fault) {
    int64_t distances[2];
    bool is_skipped = false;
    for (int32_t side = 1; side >= 0; side--) {
        uintptr_t address = (uintptr_t)(problem->tables[side] ? problem->tables[side][item]
                                                              : problem->addresses[side][item]);
        distances[side] = (int64_t)(address - problem->origins[side]);
        if (!is_usable_address(address, problem->map.a.size)) {
            rfi_set_fault(fault, MAP_FAULT_SOURCES + side, problem->first + item, (int64_t)address);
            is_skipped = true;
        }
    }
    map_item found = {distances[0], distances[1], false, is_skipped};
    return found;
}

/* SiLU is computed from e^-|gate|, which cannot overflow. A gate of -inf gives -0, as its limit
 * is. */
RFI_INLINE uint64_t silu_of(rfi_type work, uint64_t bits) {
    if (work == RFI_FLOAT64) {
        double gate = rfi_as_double(bits), small = exp(-fabs(gate));
        return rfi_double_bits((gate < 0 ? (small > 0 ? gate : -1) * small : gate) / (1 + small));
    }
    float gate = rfi_as_float(bits), finite = gate < -200 ? -200 : gate;
    float small = rfi_exp_to_one(-fabsf(gate)), numerator = gate < 0 ? finite * small : gate;
#if RFI_ARCH
    return rfi_float_bits(numerator *
                          rfi_rough_inverse(1 + small)); /* the divisor lies from 1 to 2 */
#else
    return rfi_float_bits(numerator / (1 + small));
#endif
}

/* The operands and the result are in the working type. */
RFI_INLINE uint64_t map_element(int32_t op, rfi_type work, uint64_t a, uint64_t b) {
    if (op == MAP_ADD)
        return rfi_add(work, a, b);
    return rfi_multiply(work, op == MAP_SILU_MUL ? silu_of(work, a) : a, b);
}

enum { MAP_THREADS = 256, MAP_MOST_PACKS = 4 };

typedef struct map_settings {
    uint32_t lane_bits; /* 2^lane_bits threads take a piece of a row */
    uint32_t packs;     /* for each of those threads */
    int64_t pieces;     /* in each row */
} map_settings;
