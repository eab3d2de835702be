/* Each lane of a vector takes a row, so a network of comparators ranks a whole batch of rows at
 * once, with no shuffle and no branch on the data.
 *
 * A wire holds one element of each row: its key, and a tag made from its position that settles
 * ties. Both are signed, since only AVX-512 compares unsigned lanes. The network is a list that is
 * made for each call, so one small loop serves every length and k. */
#include "engines/select/cpu/network.h"

#include <stdlib.h>

#include "cpu/lanes.h"
#include "engines/select/cpu/results.h"
#include "engines/select/cpu/tile.h"

enum {
    MOST_WIRES = MOST_TILE_LINES,
    MOST_COMPARATORS = 1471, /* Sorting that many wires takes this many. */
    WIRE_BYTES = 128,        /* The keys and tags of all wires then fit in the L1 cache. */

    MOST_WIRES_IN_PAIRS = 32, /* With two lanes to a vector, the scan wins beyond this. */
    LEAST_NEIGHBOURS = 16,    /* With fewer, too many lanes are idle. */

    /* Making the network takes about 16 units of time for each wire. The scan loses about 8 for
     * each row, and 1 for each result. */
    COST_OF_WIRE = 16,
    GAIN_OF_ROW = 8,
};

typedef struct comparator {
    uint16_t better, worse; /* These are the offsets of two wires. */
} comparator;

typedef struct network {
    int32_t count;
    comparator list[MOST_COMPARATORS];
} network;

typedef struct job {
    const topk_problem *problem;
    int64_t batches, batches_per_task;
    network by_key, by_tag;
    uint16_t slots[MOST_WIRES]; /* The result for each slot ends on this wire. */
} job;

/* This is Batcher's odd-even merge sort, in which each sorted run keeps only its best `wanted`. A
 * dropped wire loses to any other, so it needs no comparator: the two just change places in
 * `wires`, which ends with the best first. */
static void make_network(uint16_t *wires, int32_t count, int32_t wanted, network *made) {
    enum { DROPPED = UINT16_MAX };
    made->count = 0;
    for (int32_t run = 1; run < count; run *= 2) {
        for (int32_t distance = run; distance > 0; distance /= 2) {
            for (int32_t i = 0, j = distance; j < count; i++, j++) {
                bool is_pair = (i & distance) == (distance & (run - 1)) && (i ^ j) < 2 * run;
                if (!is_pair || wires[j] == DROPPED)
                    continue;
                if (wires[i] == DROPPED)
                    wires[i] = wires[j], wires[j] = DROPPED;
                else
                    made->list[made->count++] = (comparator){wires[i], wires[j]};
            }
        }
        for (int32_t i = 0; i < count; i++)
            wires[i] = (i & (2 * run - 1)) < wanted ? wires[i] : DROPPED;
    }
}

RFI_INLINE void compare_and_exchange(int32_t width, char *keys, char *tags, int64_t better,
                                     int64_t worse) {
    rfi_type type = width == 4 ? RFI_INT32 : RFI_INT64;
    lanes key = lanes_load(keys + better), other_key = lanes_load(keys + worse);
    lanes tag = lanes_load(tags + better), other_tag = lanes_load(tags + worse);
    lanes loses = lanes_choose(type, lanes_greater(type, key, other_key), lanes_splat(type, 0),
                               lanes_greater(type, other_tag, tag));
    loses = lanes_choose(type, lanes_greater(type, other_key, key), lanes_splat(type, UINT64_MAX),
                         loses);
    simd_store(keys + better, lanes_choose(type, loses, other_key, key).whole);
    simd_store(keys + worse, lanes_choose(type, loses, key, other_key).whole);
    simd_store(tags + better, lanes_choose(type, loses, other_tag, tag).whole);
    simd_store(tags + worse, lanes_choose(type, loses, tag, other_tag).whole);
}

RFI_INLINE void run_network(int32_t width, const network *steps, char *keys, char *tags) {
    for (const comparator *next = steps->list, *end = next + steps->count; next < end; next++) {
        int64_t better = next->better, worse = next->worse;
#pragma GCC unroll 4
        for (int32_t at = 0; at < WIRE_BYTES; at += (int32_t)sizeof(simd))
            compare_and_exchange(width, keys + at, tags + at, better, worse);
    }
}

/* The greater tag wins. This also turns a tag back into its position. */
RFI_INLINE uint64_t tag_of(bool later_wins, uint64_t position) {
    return position ^ ((uint64_t)later_wins - 1);
}

/* This is the first row's output, and the distances from there to the next row's. */
typedef struct batch_output {
    topk_output first;
    int64_t values_stride, indices_stride, x_stride, ids_stride;
} batch_output;

RFI_INLINE topk_output output_of_row(const batch_output *batch, int64_t row) {
    topk_output output = batch->first;
    output.values.first += row * batch->values_stride;
    output.indices.first += row * batch->indices_stride;
    output.x.first += row * batch->x_stride;
    if (output.ids.size)
        output.ids.first += row * batch->ids_stride;
    return output;
}

RFI_INLINE void write_result(int32_t size, const batch_output *batch, bool later_wins,
                             const char *wire, int64_t row, int64_t slot) {
    int32_t width = size == 8 ? 8 : 4;
    topk_output output = output_of_row(batch, row);
    uint64_t tag = rfi_load_bits(width, wire + row * width);
    topk_write_position(size, &output, slot, (uint32_t)tag_of(later_wins, tag));
}

/* The inner loop goes the way that the outputs lie. */
RFI_INLINE void write_batch(int32_t size, const job *work, batch_output batch, int64_t rows,
                            const char *tags) {
    int64_t wanted = work->problem->most_wanted;
    bool later_wins = work->problem->later_wins;
    if (wanted == 1 || llabs(batch.values_stride) < llabs(batch.first.values.step))
        for (int64_t slot = 0; slot < wanted; slot++)
            for (int64_t row = 0; row < rows; row++)
                write_result(size, &batch, later_wins, tags + work->slots[slot], row, slot);
    else
        for (int64_t row = 0; row < rows; row++)
            for (int64_t slot = 0; slot < wanted; slot++)
                write_result(size, &batch, later_wins, tags + work->slots[slot], row, slot);
}

static void write_results(const job *work, const topk_segment *first, int64_t count,
                          const char *tags) {
    const topk_problem *problem = work->problem;
    const rfi_rows *rows = &problem->segments.rows;
    int32_t size = problem->x.size;
    batch_output batch = {
        topk_open_output(size, false, problem, first), neighbour_stride(rows, &problem->values),
        neighbour_stride(rows, &problem->indices), neighbour_stride(rows, &problem->x),
        neighbour_stride(rows, &problem->ids)};
    if (size == 4 && !problem->ids.size)
        write_batch(4, work, batch, count, tags);
    else if (size == 8 && !problem->ids.size)
        write_batch(8, work, batch, count, tags);
    else
        write_batch(size, work, batch, count, tags);
    for (int64_t row = 0; row < count && problem->k > first->wanted; row++) {
        topk_output output = output_of_row(&batch, row);
        topk_write_padding(size, problem, &output, first->wanted, problem->k, 1);
    }
}

RFI_INLINE void select_batch(int32_t width, const job *work, int64_t index, char *keys) {
    const topk_problem *problem = work->problem;
    const rfi_rows *rows = &problem->segments.rows;
    row_batch batch = batch_at(rows, WIRE_BYTES / width, index);
    rfi_fault none;
    topk_segment first = topk_open_segment(problem->x.size, false, problem, batch.first, &none);

    scan_source source = {.type = problem->type,
                          .flip = problem->flip ^ 1ULL << (8 * width - 1),
                          .x = {first.x.first, neighbour_stride(rows, &problem->x), first.x.size}};
    key_tile tile = {(int32_t)first.length, batch.count, first.x.step, WIRE_BYTES};
    rfi_make_key_tile(&source, &tile, keys);
    char *tags = keys + (int64_t)first.length * WIRE_BYTES;
    for (uint64_t position = 0; position < first.length; position++) {
        simd tag = simd_splat(width, tag_of(problem->later_wins, position));
        for (size_t at = 0; at < WIRE_BYTES; at += sizeof(simd))
            simd_store(tags + position * WIRE_BYTES + at, tag);
    }

    run_network(width, &work->by_key, keys, tags);
    run_network(width, &work->by_tag, tags, keys);
    write_results(work, &first, batch.count, tags);
}

static void select_batches(const void *context, int64_t task, char *scratch) {
    const job *work = context;
    int64_t first = task * work->batches_per_task;
    for (int64_t i = first; i < rfi_min(first + work->batches_per_task, work->batches); i++)
        if (key_width(work->problem->type) == 4)
            select_batch(4, work, i, scratch);
        else
            select_batch(8, work, i, scratch);
}

bool rfi_network_pays(const topk_problem *problem) {
    const rfi_rows *rows = &problem->segments.rows;
    if (problem->segments.windowed || problem->mask.size || problem->row_k.size || rows->dims == 0)
        return false;
    int64_t length = problem->segments.row_length;
    int64_t longest = simd_lanes(key_width(problem->type)) > 2 ? MOST_WIRES : MOST_WIRES_IN_PAIRS;
    bool only_copies = problem->k >= length && problem->order != TOPK_BY_VALUE;
    return length > 0 && length <= longest && !only_copies &&
           neighbour_count(rows) >= LEAST_NEIGHBOURS &&
           rows->count >= COST_OF_WIRE * length / (GAIN_OF_ROW + problem->most_wanted);
}

static void make_networks(job *work) {
    const topk_problem *problem = work->problem;
    int32_t length = (int32_t)problem->segments.row_length, wanted = (int32_t)problem->most_wanted;
    uint16_t *slots = work->slots;
    for (int32_t i = 0; i < length; i++)
        slots[i] = (uint16_t)(i * WIRE_BYTES);
    make_network(slots, length, wanted, &work->by_key);
    if (problem->order != TOPK_BY_INDEX)
        return;
    make_network(slots, wanted, wanted, &work->by_tag);
    for (int32_t i = 0, j = wanted - 1; problem->later_wins && i < j; i++, j--) {
        uint16_t wire = slots[i];
        slots[i] = slots[j];
        slots[j] = wire;
    }
}

rf_status rfi_select_by_network(const rfi_call *call, const topk_problem *problem) {
    int64_t length = problem->segments.row_length, width = key_width(problem->type);
    int64_t batch_rows = WIRE_BYTES / width;
    job work = {.problem = problem, .batches = batch_count(&problem->segments.rows, batch_rows)};
    int64_t row_cost = length + 2 * rfi_min(problem->k, INT32_MAX);
    work.batches_per_task = rfi_units_per_task(work.batches, batch_rows * row_cost);
    make_networks(&work);
    /* The tile's margin lies where the tags then go, and may reach beyond them. */
    int64_t wires = rfi_max(2 * length, simd_lanes((int32_t)width));
    return rfi_run_cpu_tasks(call, "network", rfi_divide_up(work.batches, work.batches_per_task),
                             wires * WIRE_BYTES, select_batches, &work);
}
