/* The inner loops that CPU kernels share. A kernel casts a tile of any type to a working type (see
 * core/fold.h) and works on that, so element types and operators do not multiply. Each instruction
 * set has its own copy of these functions. */
#pragma once

#include "core/fold.h"
#include "core/rows.h"
#include "cpu/isa.h"

#define rfi_cast_tile   RFI_THIS_ISA(rfi_cast_tile)
#define rfi_scale_tile  RFI_THIS_ISA(rfi_scale_tile)
#define rfi_add_tiles   RFI_THIS_ISA(rfi_add_tiles)
#define rfi_weigh_tile  RFI_THIS_ISA(rfi_weigh_tile)
#define rfi_sum_squares RFI_THIS_ISA(rfi_sum_squares)

/* Before a loop whose output may be one of its inputs, but overlaps them in no other way. */
#ifdef __clang__
#define RFI_INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#else
#define RFI_INDEPENDENT _Pragma("GCC ivdep")
#endif

RFI_INLINE rfi_line rfi_tile_line(rfi_type type, void *tile) {
    return (rfi_line){tile, rfi_size_of(type), rfi_size_of(type)};
}

void rfi_cast_tile(rfi_type from, rfi_line source, rfi_type to, rfi_line destination,
                   int32_t count);

/* The line's first elements, side by side in the working type: in place if they already are. */
RFI_INLINE const char *rfi_read_tile(rfi_type type, rfi_line line, rfi_type work, int32_t count,
                                     char *spare) {
    if (type == work && line.step == rfi_size_of(work))
        return line.first;
    rfi_cast_tile(type, line, work, rfi_tile_line(work, spare), count);
    return spare;
}

/* Where to put results that are bound for a line: straight in it, if it is a tile of that type. */
RFI_INLINE char *rfi_tile_for(rfi_type type, rfi_line line, rfi_type work, char *spare) {
    return type == work && line.step == rfi_size_of(work) ? line.first : spare;
}

RFI_INLINE void rfi_write_tile(rfi_type work, const char *tile, rfi_type type, rfi_line line,
                               int32_t count) {
    if (tile != line.first)
        rfi_cast_tile(work, rfi_tile_line(work, (char *)tile), type, line, count);
}

/* Bit for bit. */
RFI_INLINE void rfi_copy_line(rfi_line source, rfi_line destination, int32_t count) {
    rfi_type word = rfi_unsigned_of_size(source.size);
    if (source.step == source.size && destination.step == source.size)
        memmove(destination.first, source.first, (size_t)count * (size_t)source.size);
    else
        rfi_cast_tile(word, source, word, destination, count);
}

/* These three are for floats. An output may be one of the inputs. `weights` may be NULL. */
double rfi_sum_squares(rfi_type work, const char *tile, int32_t count);
void rfi_add_tiles(rfi_type work, const char *a, const char *b, char *sums, int32_t count);
void rfi_weigh_tile(rfi_type work, const char *tile, uint64_t factor, const char *weights,
                    char *out, int32_t count);

/* `scaled` may be `tile`. */
void rfi_scale_tile(rfi_type work, const char *tile, uint64_t factor, char *scaled, int32_t count);
