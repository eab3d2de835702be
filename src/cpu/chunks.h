/* These are the inner loops of the CPU kernels. A chunk is a run of elements that such a loop
 * handles at once. A kernel casts a chunk of any type to a working type (see core/fold.h) and works
 * on that, so element types and operators do not multiply. Each instruction set has its own copy of
 * these functions. */
#pragma once

#include "core/fold.h"
#include "core/rows.h"
#include "cpu/isa.h"

#define rfi_cast_chunk    RFI_THIS_ISA(rfi_cast_chunk)
#define rfi_scale_chunk   RFI_THIS_ISA(rfi_scale_chunk)
#define rfi_add_chunks    RFI_THIS_ISA(rfi_add_chunks)
#define rfi_apply_weights RFI_THIS_ISA(rfi_apply_weights)
#define rfi_sum_squares   RFI_THIS_ISA(rfi_sum_squares)

/* Put this before a loop whose output may be one of its inputs, but overlaps them in no other
 * way. */
#ifdef __clang__
#define RFI_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define RFI_INDEPENDENT _Pragma("GCC ivdep")
#endif

RFI_INLINE rfi_line rfi_chunk_line(rfi_type type, void *chunk) {
    return (rfi_line){chunk, rfi_size_of(type), rfi_size_of(type)};
}

void rfi_cast_chunk(rfi_type from, rfi_line source, rfi_type to, rfi_line destination,
                    int32_t count);

/* This returns the line's first elements, contiguous and in the working type. It uses `spare`
 * unless they already are so. */
RFI_INLINE const char *rfi_read_chunk(rfi_type type, rfi_line line, rfi_type work, int32_t count,
                                      char *spare) {
    if (type == work && line.step == rfi_size_of(work))
        return line.first;
    rfi_cast_chunk(type, line, work, rfi_chunk_line(work, spare), count);
    return spare;
}

/* This says where to put results that are bound for a line: straight in it if it is contiguous and
 * of the working type, and otherwise in `spare`. */
RFI_INLINE char *rfi_chunk_for(rfi_type type, rfi_line line, rfi_type work, char *spare) {
    return type == work && line.step == rfi_size_of(work) ? line.first : spare;
}

RFI_INLINE void rfi_write_chunk(rfi_type work, const char *chunk, rfi_type type, rfi_line line,
                                int32_t count) {
    if (chunk != line.first)
        rfi_cast_chunk(work, rfi_chunk_line(work, (char *)chunk), type, line, count);
}

/* The copy is bit for bit. */
RFI_INLINE void rfi_copy_line(rfi_line source, rfi_line destination, int32_t count) {
    rfi_type word = rfi_unsigned_of_size(source.size);
    if (source.step == source.size && destination.step == source.size)
        memmove(destination.first, source.first, (size_t)count * (size_t)source.size);
    else
        rfi_cast_chunk(word, source, word, destination, count);
}

/* These three are for floats. An output may be one of the inputs. `weights` may be NULL. */
double rfi_sum_squares(rfi_type work, const char *chunk, int32_t count);
void rfi_add_chunks(rfi_type work, const char *a, const char *b, char *sums, int32_t count);
void rfi_apply_weights(rfi_type work, const char *chunk, uint64_t factor, const char *weights,
                       char *out, int32_t count);

/* `scaled` may be `chunk`. */
void rfi_scale_chunk(rfi_type work, const char *chunk, uint64_t factor, char *scaled,
                     int32_t count);
