/* Giving a draft its memory. Every struct, shape, table and tensor is a heap block of its exact
 * size, so a sanitizer sees any access outside one. A call never claims memory that it lacks: if a
 * tensor is too large to allocate or to walk, the call only plans. */
#pragma once

#include <math.h>

#include "call_drafts.h"
#include "core/scalar.h"
#include "core/tensor.h"

enum { POISON = 0x5a };
enum { MOST_BLOCKS = 128, MOST_LISTED = 8, MOST_ELEMENTS = 1 << 13, MOST_BYTES = 1 << 16 };

/* INPUTS is all that a call may only read, its structs included. */
typedef enum block_role { INPUTS, OUTPUTS, PLAN } block_role;

typedef struct call_block {
    char *bytes;
    size_t size;
    block_role role;
} call_block;

typedef struct built_call {
    void *args;
    rf_exec *exec;
    bool is_malformed; /* in a way that no operation may accept */
    call_block blocks[MOST_BLOCKS];
    int32_t block_count;
} built_call;

/* The bytes that a view covers, around its first element. */
typedef struct reach {
    int64_t before, after;
    double elements; /* as if no size were 0 */
    bool is_empty, is_huge, is_impossible;
} reach;

static inline void *new_block(built_call *call, const void *contents, size_t size) {
    char *bytes = malloc(size ? size : 1);
    CHECK(bytes && call->block_count < MOST_BLOCKS);
    call->blocks[call->block_count++] = (call_block){bytes, size, INPUTS};
    return contents ? memcpy(bytes, contents, size) : memset(bytes, 0, size);
}

static inline void free_call(built_call *call) {
    while (call->block_count > 0)
        free(call->blocks[--call->block_count].bytes);
}

static inline uint64_t checksum(const built_call *call, block_role role) {
    uint64_t sum = 0;
    for (const call_block *at = call->blocks; at < call->blocks + call->block_count; at++)
        for (size_t i = 0; at->role == role && i < at->size; i++)
            sum = sum * 0x100000001b3 + (unsigned char)at->bytes[i];
    return sum;
}

static inline int32_t bytes_of(rf_dtype dtype) {
    return (int32_t)rfi_max(dtype.bits * dtype.lanes / 8, 1);
}

/* In doubles, which cannot overflow and are exact for all that is allocated. */
static inline reach reach_of(const draft_field *field) {
    double size = bytes_of(field->dtype), before = 0, after = size, elements = 1;
    reach found = {.is_impossible = field->ndim < 0 || field->ndim > RF_MAX_DIMS};
    for (int32_t dim = (int32_t)rfi_clamp(field->ndim, 0, RF_MAX_DIMS) - 1; dim >= 0; dim--) {
        double last = fmax((double)field->shape[dim] - 1, 0);
        double span = last * size * (field->has_strides ? (double)field->strides[dim] : elements);
        *(span < 0 ? &before : &after) += fabs(span);
        elements *= last + 1;
        found.is_empty |= field->shape[dim] == 0;
        found.is_impossible |= field->shape[dim] < 0;
    }
    found.is_impossible |= !found.is_empty && before + after > 0x1p63;
    found.elements = elements;
    found.is_huge = !field->may_be_large &&
                    (elements > MOST_ELEMENTS || (!found.is_empty && before + after > MOST_BYTES));
    if (!found.is_empty && !found.is_huge && !found.is_impossible)
        found.before = (int64_t)before, found.after = (int64_t)after;
    return found;
}

static inline void store_entry(rf_dtype dtype, char *address, rf_scalar entry) {
    rfi_type type = rfi_type_of(dtype);
    uint64_t bits = type == RFI_BOOL ? entry.integer != 0 : entry.unsigned_integer;
    if (type >= 0 && rfi_is_float(type))
        EXPECT_OK(rf_from_double(
            dtype, entry.kind == RF_SCALAR_REAL ? entry.real : (double)entry.integer, &bits));
    memcpy(address, &bits, (size_t)rfi_min(bytes_of(dtype), 8));
}

static inline rf_scalar entry_at(const draft_field *field, int64_t place, int64_t count) {
    rfi_type type = rfi_type_of(field->dtype);
    int64_t limit = rfi_clamp(field->limit, 0, INT32_MAX);
    if (field->has_odd_entry && (uint64_t)place == field->odd_place % (uint64_t)count)
        return field->odd_entry;
    if (field->ascends)
        return rf_integer(limit * place / rfi_max(count - 1, 1));
    if (type >= 0 && rfi_is_float(type))
        return rf_real((double)(place * 7 % 16) / 16);
    return rf_integer((place * 7 + 3) % (limit ? limit : 5));
}

static inline void fill(const draft_field *field, char *first) {
    reach span = reach_of(field);
    int64_t size = bytes_of(field->dtype), count = (span.before + span.after) / size;
    for (int64_t place = 0; place < count; place++)
        store_entry(field->dtype, first - span.before + place * size,
                    entry_at(field, place, count));
}

/* Returns the address of the first element, which `lead` bytes misalign. */
static inline char *new_data(built_call *call, reach span, int64_t lead, block_role role) {
    size_t size = (size_t)(lead + span.before + span.after);
    char *bytes = memset(new_block(call, NULL, size), POISON, size);
    call->blocks[call->block_count - 1].role = role;
    return bytes + lead + span.before;
}

/* One block for the two fields that overlap, as the address of the host's first element. */
static inline char *new_shared_data(built_call *call, const draft *sketch) {
    reach host = reach_of(&sketch->fields[sketch->host]),
          guest = reach_of(&sketch->fields[sketch->guest]);
    reach both = {.before = rfi_round_up(rfi_max(host.before, guest.before - sketch->shift), 8),
                  .after = rfi_max(host.after, guest.after + sketch->shift)};
    return new_data(call, both, 0, OUTPUTS);
}

/* Of a tensor, or of one item of a list. */
static inline char *place_data(built_call *call, const draft *sketch, int32_t index, bool is_last,
                               char *shared) {
    const draft_field *field = &sketch->fields[index];
    reach span = reach_of(field);
    address_flaw flaw = is_last ? field->flaw : SOUND;
    bool is_misaligned = flaw == MISALIGNED && bytes_of(field->dtype) > 1;
    call->is_malformed |= span.is_impossible;
    call->is_malformed |= (flaw == NO_DATA || is_misaligned) && !span.is_empty && !call->exec->plan;
    if (flaw == NO_DATA || (span.is_empty && !sketch->empties_have_data))
        return NULL;
    bool shares =
        shared && is_last && !is_misaligned && (index == sketch->host || index == sketch->guest);
    block_role role = sketch->operation->fields[index].written ? OUTPUTS : INPUTS;
    char *first = shares ? shared + (index == sketch->guest ? sketch->shift : 0)
                         : new_data(call, span, is_misaligned, role);
    if (role == INPUTS)
        fill(field, first);
    return first;
}

static inline const rf_tensor *new_tensor(built_call *call, const draft_field *field, void *data) {
    if (!field->has_tensor)
        return NULL;
    size_t bytes = (size_t)rfi_clamp(field->ndim, 0, MOST_DIMS) * sizeof(int64_t);
    rf_tensor tensor = rf_tensor_of(data, field->device, field->dtype, field->ndim, NULL);
    if (field->flaw != NO_SHAPE)
        tensor.shape = new_block(call, field->shape, bytes);
    if (field->has_strides)
        tensor.strides = new_block(call, field->strides, bytes);
    call->is_malformed |= !tensor.shape && tensor.ndim > 0;
    return new_block(call, &tensor, sizeof tensor);
}

/* A list that is too long to allocate has no table. */
static inline void *new_table(built_call *call, const draft_field *field, size_t entry_bytes) {
    call->is_malformed |= field->count < 0 || (field->count > 0 && field->flaw == TABLE_ON_DEVICE);
    if (field->count <= 0 || field->count > MOST_LISTED || field->flaw == NO_TABLE)
        return NULL;
    return new_block(call, NULL, (size_t)field->count * entry_bytes);
}

static inline rf_views new_views(built_call *call, const draft *sketch, int32_t index,
                                 char *shared) {
    const draft_field *field = &sketch->fields[index];
    void **table = (void **)new_table(call, field, sizeof *table);
    for (int64_t i = 0; table && i < field->count; i++)
        table[i] = place_data(call, sketch, index, i == field->count - 1, shared);
    return (rf_views){field->count ? new_tensor(call, field, NULL) : NULL, table, field->count,
                      field->flaw == TABLE_ON_DEVICE};
}

static inline rf_matrices new_matrices(built_call *call, const draft *sketch, int32_t index,
                                       char *shared) {
    const draft_field *field = &sketch->fields[index];
    rf_matrix *table = new_table(call, field, sizeof *table);
    for (int64_t i = 0; table && i < field->count; i++)
        table[i] = (rf_matrix){place_data(call, sketch, index, i == field->count - 1, shared),
                               field->shape[0], field->shape[1],
                               field->has_strides ? field->strides[0] : field->shape[1],
                               field->has_strides ? field->strides[1] : 1};
    return (rf_matrices){table, field->count, field->device, field->dtype,
                         field->flaw == TABLE_ON_DEVICE};
}

/* The draft's number comes first, and each of the others is half of the one before. */
static inline rf_reals new_reals(built_call *call, draft_field field) {
    field.flaw = field.flaw == TABLE_ON_DEVICE ? SOUND : field.flaw;
    double *values = new_table(call, &field, sizeof *values);
    for (int32_t i = 0; values && i < field.count; i++)
        values[i] = ldexp(rfi_real_of(field.number), -i);
    return (rf_reals){values, field.count};
}

static inline const rf_tensor *place_tensor(built_call *call, const draft *sketch, int32_t index,
                                            char *shared) {
    const draft_field *field = &sketch->fields[index];
    return new_tensor(call, field,
                      field->has_tensor ? place_data(call, sketch, index, true, shared) : NULL);
}

static inline bool is_choice(const rf_field *field, int32_t value) {
    int32_t count = 0;
    while (field->choices[count])
        count++;
    return value >= 0 && value < count;
}

static inline void set_field(built_call *call, const draft *sketch, int32_t index, char *shared) {
    const rf_field *field = &sketch->operation->fields[index];
    rf_scalar number = sketch->fields[index].number;
    void *member = (char *)call->args + field->offset;
    switch (field->kind) {
    case RF_FIELD_TENSOR:
        *(const rf_tensor **)member = place_tensor(call, sketch, index, shared);
        call->is_malformed |= !sketch->fields[index].has_tensor && !field->optional;
        break;
    case RF_FIELD_INTEGER:
        *(int64_t *)member = number.integer;
        call->is_malformed |= number.integer < field->minimum;
        break;
    case RF_FIELD_FLAG:
        *(bool *)member = number.integer % 2 != 0;
        break;
    case RF_FIELD_CHOICE:
        *(int32_t *)member = (int32_t)number.integer;
        call->is_malformed |= !is_choice(field, (int32_t)number.integer);
        break;
    case RF_FIELD_SCALAR:
        if (number.kind == RF_SCALAR_TENSOR)
            number.tensor = place_tensor(call, sketch, index, shared);
        *(rf_scalar *)member = number;
        call->is_malformed |= (uint32_t)number.kind > RF_SCALAR_TENSOR;
        break;
    case RF_FIELD_VIEWS:
        *(rf_views *)member = new_views(call, sketch, index, shared);
        break;
    case RF_FIELD_MATRICES:
        *(rf_matrices *)member = new_matrices(call, sketch, index, shared);
        break;
    case RF_FIELD_REALS:
        *(rf_reals *)member = new_reals(call, sketch->fields[index]);
        break;
    }
}

static inline void set_exec(built_call *call, const draft *sketch) {
    bool plans = sketch->plans, may_race = sketch->guest != sketch->host;
    for (int32_t index = 0; index < sketch->operation->field_count; index++) {
        const draft_field *field = &sketch->fields[index];
        reach span = reach_of(field);
        plans |= field->has_tensor && span.is_huge && !span.is_impossible;
        may_race |= field->has_strides && sketch->operation->fields[index].written;
    }
    call->exec = new_block(call, &sketch->exec, sizeof sketch->exec);
    if (plans)
        call->exec->plan = (rf_plan *)new_data(call, (reach){.after = sizeof(rf_plan)}, 0, PLAN);
    if (may_race && sketch->exec.threads >= 0)
        call->exec->threads = 1;
    call->is_malformed |= sketch->exec.threads < 0;
    for (int32_t word = 0; word < RFI_COUNT(sketch->exec.reserved); word++)
        call->is_malformed |= sketch->exec.reserved[word] != 0;
}

static inline void build_call(const draft *sketch, built_call *call) {
    const rf_operation *operation = sketch->operation;
    *call = (built_call){.is_malformed = sketch->lacks_args || sketch->reserved_word};
    set_exec(call, sketch);
    if (sketch->lacks_args)
        return;
    call->args = new_block(call, NULL, operation->args_bytes);
    char *shared = sketch->guest != sketch->host ? new_shared_data(call, sketch) : NULL;
    for (int32_t index = 0; index < operation->field_count; index++)
        set_field(call, sketch, index, shared);
    if (sketch->reserved_word)
        ((uint64_t *)call->args)[operation->args_bytes / 8 - (size_t)sketch->reserved_word] = 1;
}
