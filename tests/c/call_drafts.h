/* A draft describes a call of any operation, right or wrong, and has no memory yet. */
#pragma once

#include <ctype.h>

#include "call_examples.h"
#include "core/call.h"
#include "expect.h"

enum { MOST_FIELDS = RFI_MOST_FIELDS, MOST_DIMS = RF_MAX_DIMS + 1 };

/* What is wrong with the addresses of a tensor, or of the last in a list. */
typedef enum address_flaw {
    SOUND,
    NO_DATA,
    NO_SHAPE,
    MISALIGNED,
    NO_TABLE,
    TABLE_ON_DEVICE
} address_flaw;

typedef struct draft_field {
    rf_scalar number; /* of any field that holds no tensor; otherwise of the kind for tensors */
    bool has_tensor, has_strides;
    rf_dtype dtype;
    rf_device device;
    int32_t ndim;
    int64_t shape[MOST_DIMS], strides[MOST_DIMS];
    int64_t count; /* of a list */
    address_flaw flaw;
    bool may_be_large; /* otherwise a large tensor gets no memory, and its call only plans */

    bool ascends;
    int64_t limit; /* of index data */

    bool has_odd_entry;
    uint64_t odd_place; /* modulo the number of elements in its memory */
    rf_scalar odd_entry;
} draft_field;

typedef struct draft {
    const rf_operation *operation;
    draft_field fields[MOST_FIELDS];
    rf_exec exec;
    bool plans, lacks_args, empties_have_data;
    int32_t reserved_word; /* that is set, counting back from the end of the struct; 0 for none */

    /* Unless they are equal, `guest` starts `shift` bytes after `host` does. */
    int32_t guest, host;
    int64_t shift;
} draft;

/* rf_copy, in the form of an operation. */
typedef struct copy_args {
    const rf_tensor *destination, *source;
} copy_args;

static inline rf_status call_copy(const void *untyped, const rf_exec *exec) {
    const copy_args *args = untyped;
    return rf_copy(args->destination, args->source, exec);
}

static const rf_field copy_fields[] = {
    {.name = "destination", .offset = offsetof(copy_args, destination), .written = true},
    {.name = "source", .offset = offsetof(copy_args, source)},
};
static const rf_operation copy_operation = {"copy", call_copy, sizeof(copy_args), copy_fields, 2};

static inline const rf_operation *operation_named(const char *name) {
    const rf_operation *operation = &copy_operation;
    for (int32_t index = 0; operation && strcmp(operation->name, name) != 0; index++)
        operation = rf_operation_at(index);
    CHECK(operation && operation->field_count <= MOST_FIELDS);
    return operation;
}

/* The field whose name is the first `length` characters, or -1. */
static inline int32_t field_named(const rf_operation *operation, const char *name, size_t length) {
    for (int32_t index = 0; index < operation->field_count; index++)
        if (strlen(operation->fields[index].name) == length &&
            strncmp(operation->fields[index].name, name, length) == 0)
            return index;
    return -1;
}

static inline bool is_list(const rf_field *field) {
    return field->kind == RF_FIELD_VIEWS || field->kind == RF_FIELD_MATRICES ||
           field->kind == RF_FIELD_REALS;
}

static inline int64_t size_named(char letter, const int64_t *sizes) {
    int64_t size = sizes[toupper(letter) - 'A'];
    return size + (islower(letter) && size < INT64_MAX);
}

static inline void read_tensor(const char *text, const int64_t *sizes, draft_field *field) {
    char type[16] = "";
    size_t length = strcspn(text, "[");
    CHECK(length < sizeof type);
    EXPECT_OK(rf_dtype_from_name(memcpy(type, text, length), &field->dtype));
    for (text += length + 1; *text != ']'; text++)
        field->shape[field->ndim++] = size_named(*text, sizes);
    field->has_tensor = true;
    field->number.kind = RF_SCALAR_TENSOR;
    field->ascends = text[1] == '^';
    if (text[1] == '^' || text[1] == '<')
        field->limit = size_named(text[2], sizes);
}

static inline void read_value(const char *text, const int64_t *sizes, draft_field *field) {
    char *end;
    if (islower(*text))
        read_tensor(text, sizes, field);
    else if (isupper(*text))
        field->number = rf_integer(size_named(*text, sizes));
    else if (field->number = rf_integer(strtoll(text, &end, 10)), *end == '.')
        field->number = rf_real(strtod(text, NULL));
}

static inline draft draft_of(const example *given, const int64_t *sizes) {
    draft call = {.operation = operation_named(given->operation)};
    for (int32_t index = 0; index < MOST_FIELDS; index++)
        call.fields[index] =
            (draft_field){.dtype = RF_INT32, .device = rf_cpu(), .count = size_named('N', sizes)};
    for (const char *word = given->fields; *word && *word != '|'; word += strspn(word, " ")) {
        size_t length = strcspn(word, "=");
        int32_t index = field_named(call.operation, word, length);
        CHECK(index >= 0);
        read_value(word + length + 1, sizes, &call.fields[index]);
        word += strcspn(word, " ");
    }
    return call;
}

static inline bool has_large_sizes(const example *given) {
    return strchr(given->fields, '|') != NULL;
}

static inline draft large_draft_of(const example *given) {
    int64_t sizes[LETTERS];
    memcpy(sizes, example_sizes, sizeof sizes);
    for (const char *sign = strchr(given->fields, '|'); (sign = strchr(sign + 1, '='));)
        sizes[sign[-1] - 'A'] = strtoll(sign + 1, NULL, 10);
    draft call = draft_of(given, sizes);
    for (int32_t index = 0; index < MOST_FIELDS; index++)
        call.fields[index].may_be_large = true;
    return call;
}
