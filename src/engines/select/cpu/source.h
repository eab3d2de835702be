/* Turning a run of elements of any type into keys of `width` bytes, on the CPU. */
#pragma once

#include "core/keys.h"
#include "core/rows.h"
#include "cpu/prefetch.h"

/* This describes a segment, and how its elements rank. */
typedef struct scan_source {
    rfi_type type; /* core/keys.h explains `type` and `flip`. */
    uint64_t flip;
    bool later_wins;
    rfi_line x, mask;
    int64_t wanted;
} scan_source;

enum {
    SCAN_CHUNK = 256,      /* The scan turns this many elements into keys at a time. */
    PREFETCH_BYTES = 4096, /* A contiguous run is prefetched this far ahead. */
    RUNS_AHEAD = 16, /* Of short runs at equal distances, the one this far on is prefetched. */
};

RFI_INLINE int32_t key_width(rfi_type type) {
    return rfi_size_of(type) == 8 ? 8 : 4;
}

/* The hardware's own prefetcher stops at each page, and gets no loads while keys are filtered. The
 * run may start within a cache line, and so end in one more. */
RFI_INLINE void prefetch_run(const char *run, int64_t bytes, int64_t ahead) {
#pragma GCC unroll 4
    for (int64_t offset = 0; offset < bytes; offset += RFI_CACHE_LINE)
        rfi_prefetch_to_l2(run, ahead + offset);
    rfi_prefetch_to_l2(run, ahead + bytes - 1);
}

/* With a constant type and step, the compiler vectorises this loop. */
RFI_INLINE void convert_chunk(int32_t width, rfi_type type, const char *restrict x, int64_t step,
                              int32_t count, uint64_t flip, char *restrict keys) {
    for (int32_t i = 0; i < count; i++)
        rfi_store_bits(width, keys + (int64_t)i * width,
                       rfi_key(type, rfi_load_bits(rfi_size_of(type), x + i * step), flip));
}

RFI_INLINE void convert_as(int32_t width, rfi_type type, const scan_source *source, const char *x,
                           int32_t count, char *keys) {
    if (source->x.step != rfi_size_of(type))
        convert_chunk(width, type, x, source->x.step, count, source->flip, keys);
    else if (count == SCAN_CHUNK)
        convert_chunk(width, type, x, rfi_size_of(type), SCAN_CHUNK, source->flip, keys);
    else
        convert_chunk(width, type, x, rfi_size_of(type), count, source->flip, keys);
}

RFI_INLINE void make_keys(int32_t width, const scan_source *source, const char *x, int32_t count,
                          char *keys) {
    rfi_type type = source->type;
    if (width == 8 && type == RFI_FLOAT64)
        convert_as(8, RFI_FLOAT64, source, x, count, keys);
    else if (width == 8)
        convert_as(8, RFI_UINT64, source, x, count, keys);
    else if (type == RFI_FLOAT32)
        convert_as(4, RFI_FLOAT32, source, x, count, keys);
    else if (type == RFI_BFLOAT16)
        convert_as(4, RFI_BFLOAT16, source, x, count, keys);
    else if (type == RFI_FLOAT16)
        convert_as(4, RFI_FLOAT16, source, x, count, keys);
    else if (type == RFI_FLOAT8_E4M3FN)
        convert_as(4, RFI_FLOAT8_E4M3FN, source, x, count, keys);
    else if (type == RFI_FLOAT8_E5M2)
        convert_as(4, RFI_FLOAT8_E5M2, source, x, count, keys);
    else if (type == RFI_UINT32)
        convert_as(4, RFI_UINT32, source, x, count, keys);
    else if (type == RFI_UINT16)
        convert_as(4, RFI_UINT16, source, x, count, keys);
    else
        convert_as(4, RFI_UINT8, source, x, count, keys);
}
