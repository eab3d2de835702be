/* A block takes tiles of a row, and each element changes one word of its group (see params.h).
 *
 * Atomics on one address in L2 take turns, so a block caches words in shared memory, and adds them
 * to the table at its end. The slots that its first tiles reach claim the entries. So all of a few
 * groups are cached, and of many groups the crowded ones. The others go straight to the table.
 *
 * Few elements beat their group's max so far, and a read costs less than an atomic. So a max reads
 * first. A word only grows, so a stale read costs an atomic and never the answer. */
#include "core/keys.h"
#include "cuda/device/kernel.cuh"
#include "cuda/device/pack.cuh"
#include "cuda/device/relaxed.cuh"
#include "engines/fold/scatter/params.h"

enum { CLAIMING_TILES = 4 };
static const uint32_t NO_SLOT = UINT32_MAX;

typedef struct word_cache {
    uint64_t *table, *words;
    uint32_t *slots;
    uint32_t last_entry;
} word_cache;

/* Shared memory has no 64-bit atomic but the exchange. So a sum passes its own carry, and a max
 * reads the word's upper half, and tries only while it would win. */
RFI_INLINE void change_cached(rfi_op op, uint64_t *word, uint64_t by) {
    uint32_t *halves = (uint32_t *)word, low = by;
    if (op == RFI_OP_SUM) {
        atomicAdd(halves + 1, (uint32_t)(by >> 32) + (atomicAdd(halves, low) + low < low));
        return;
    }
    uint64_t seen = (uint64_t)atomicOr(halves + 1, 0) << 32;
    for (uint64_t found; seen < by && (found = atomicCAS(word, seen, by)) != seen;)
        seen = found;
}

/* Returns false, and changes nothing, if another slot holds the entry. */
RFI_INLINE bool change_if_cached(rfi_op op, bool claims, const word_cache *cache, uint32_t slot,
                                 uint64_t by) {
    uint32_t entry = slot & cache->last_entry;
    uint32_t holder = claims ? atomicCAS(&cache->slots[entry], NO_SLOT, slot) : cache->slots[entry];
    bool is_cached = holder == slot || (claims && holder == NO_SLOT);
    if (is_cached)
        change_cached(op, &cache->words[entry], by);
    return is_cached;
}

RFI_INLINE void add_to_slot(bool claims, const word_cache *cache, uint32_t slot, uint64_t by) {
    if (!change_if_cached(RFI_OP_SUM, claims, cache, slot, by))
        add_relaxed(&cache->table[slot], by);
}

/* Each word whose key is not 0 is raised to that key. */
RFI_INLINE void raise_in_table(uint64_t *table, const uint32_t *slots, const uint64_t *keys) {
    pack seen[SCATTER_ITEMS] = {};
    __syncwarp();
#pragma unroll
    for (uint32_t i = 0; i < SCATTER_ITEMS; i++)
        load_pack_if(keys[i] != 0, 8, 1, (const char *)&table[slots[i]], &seen[i]);
#pragma unroll
    for (uint32_t i = 0; i < SCATTER_ITEMS; i++)
        if (keys[i] > element_in_words(8, seen[i].words, 0))
            raise_relaxed(&table[slots[i]], keys[i]);
}

typedef struct word_change {
    uint32_t word;
    uint64_t by;
} word_change;

/* A float is its significand times 2^(exponent - 149), with the exponent counted from 0. */
RFI_INLINE word_change limb_change(const scatter_settings *settings, uint32_t per_limb,
                                   uint32_t bits) {
    uint32_t field = bits >> 23 & 0xff, fraction = bits & 0x7fffff;
    bool is_negative = bits >> 31;
    if (field == 0xff)
        return {settings->limbs,
                (uint64_t)(fraction || is_negative) << 32 | (fraction || !is_negative)};
    uint32_t exponent = max(field, 1) - 1, limb = exponent * per_limb >> 16;
    int32_t significand = field ? fraction | 1 << 23 : fraction;
    return {limb, (uint64_t)(int64_t)(is_negative ? -significand : significand)
                      << exponent - limb * settings->limb_exponents};
}

RFI_INLINE word_change change_of(rfi_op op, rfi_type in, const scatter_settings *settings,
                                 uint32_t per_limb, uint64_t bits, uint32_t position) {
    if (op == RFI_OP_SUM)
        return rfi_is_float(in) ? limb_change(settings, per_limb, rfi_cast(in, RFI_FLOAT32, bits))
                                : word_change{0, (uint64_t)rfi_sign_extend(in, bits)};
    /* A NaN wins a min too, so the min of floats is the max of their negations. */
    bool negates = op == RFI_OP_MIN && rfi_is_float(in);
    uint64_t key = rfi_key(in, negates ? bits ^ rfi_sign_bit(in) : bits,
                           rfi_key_flip(in, op == RFI_OP_MIN && !negates));
    return {0, key << 32 | ~position};
}

typedef struct tile_items {
    int64_t ids[SCATTER_ITEMS];
    uint64_t bits[SCATTER_ITEMS];
} tile_items;

RFI_INLINE tile_items load_items(rfi_type in, int32_t id_size, const group_ids *groups, rfi_line x,
                                 uint32_t first) {
    tile_items loaded;
#pragma unroll
    for (uint32_t i = 0; i < SCATTER_ITEMS; i++) {
        uint32_t at = min(first + i * SCATTER_THREADS, (uint32_t)groups->length - 1);
        loaded.ids[i] = rfi_load_index(id_size, rfi_at(groups->line, at));
        loaded.bits[i] = rfi_load_bits(rfi_size_of(in), rfi_at(x, at));
    }
    return loaded;
}

#include "constants.h"

KERNEL(SCATTER_THREADS, 1)
scatter_add(PARAMETER summary_problem problem, PARAMETER scatter_settings settings,
            PARAMETER rfi_context context) {
    extern __shared__ uint64_t cached_words[];
    const rfi_rows *planes = &problem.segments.rows;
    const group_ids *groups = &problem.groups;
    uint32_t plane = blockIdx.x / settings.plane_blocks;
    /* Up to 254 exponents are divided by multiplying with this. */
    uint32_t per_limb = (1 << 16) / max(settings.limb_exponents, 1) + 1;
    word_cache cache = {scatter_table(&settings, context.workspace, plane), cached_words,
                        (uint32_t *)(cached_words + settings.entries), settings.entries - 1};
    rfi_line x = rfi_line_of(planes, &problem.x.planes, plane, 0),
             mask = rfi_line_of(planes, &problem.mask.planes, plane, 0);
    for (uint32_t entry = threadIdx.x; entry < settings.entries; entry += SCATTER_THREADS)
        cache.words[entry] = 0, cache.slots[entry] = NO_SLOT;
    wait_for_previous_kernel();
    let_next_kernel_start();

    RFI_ROLLED
    for (uint32_t turn = 0, tile = blockIdx.x % settings.plane_blocks;
         (int64_t)tile * SCATTER_THREADS * SCATTER_ITEMS < groups->length;
         turn++, tile += settings.plane_blocks) {
        uint32_t at = tile * SCATTER_THREADS * SCATTER_ITEMS + threadIdx.x;
        tile_items mine = load_items(SPEC_IN, SPEC_ID_SIZE, groups, x, at);
        if (turn == 0 || turn == CLAIMING_TILES)
            __syncthreads(); /* From here the entries may be claimed, or only read. */
        uint32_t slots[SCATTER_ITEMS];
        uint64_t uncached_keys[SCATTER_ITEMS] = {};
#pragma unroll
        for (uint32_t i = 0; i < SCATTER_ITEMS; i++, at += SCATTER_THREADS) {
            uint32_t group = slots[i] = group_key(groups, mine.ids[i]);
            if (RFI_RARELY(is_bad_group(groups, mine.ids[i])) && at < groups->length)
                report_fault(&context, {GROUP_FAULT_ID, at, mine.ids[i]});
            if (SPEC_OP != RFI_OP_SUM)
                __syncwarp(); /* Lanes that part in a loop of atomics do not meet again unasked. */
            if (at >= groups->length || group == groups->count || (mask.size && !*rfi_at(mask, at)))
                continue;
            word_change own = change_of(SPEC_OP, SPEC_IN, &settings, per_limb, mine.bits[i], at);
            bool claims = turn < CLAIMING_TILES;
            if (SPEC_OP == RFI_OP_SUM)
                add_to_slot(claims, &cache, own.word * settings.stride + group, own.by);
            else if (!change_if_cached(SPEC_OP, claims, &cache, group, own.by))
                uncached_keys[i] = own.by;
            if (SPEC_OP == RFI_OP_SUM && settings.counts)
                add_to_slot(claims, &cache, (settings.words - 1) * settings.stride + group, 1);
        }
        if (SPEC_OP != RFI_OP_SUM)
            raise_in_table(cache.table, slots, uncached_keys);
    }

    __syncthreads();
    for (uint32_t entry = threadIdx.x; entry < settings.entries; entry += SCATTER_THREADS)
        if (cache.words[entry] && SPEC_OP == RFI_OP_SUM)
            add_relaxed(&cache.table[cache.slots[entry]], cache.words[entry]);
        else if (cache.words[entry])
            raise_relaxed(&cache.table[cache.slots[entry]], cache.words[entry]);
}
