/* A view's bytes lie at its lowest address plus a sum of strides, each taken a bounded number of
 * times. So whether two views share a byte is whether such a sum can hit one target. That is hard
 * in general, but slices of one buffer leave a search only one or two counts to try for a stride.
 * A search that runs out of steps refuses the call. */
#include "core/overlap.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    MOST_TERMS = RF_MAX_DIMS + 1, /* an element's bytes are a dimension too */
    STEPS_PER_CALL = 1 << 22,     /* some tens of milliseconds */
    STEPS_PER_LISTED_VIEW = 256,
};

typedef enum overlap { APART, OVERLAPPING, UNDECIDED } overlap;

/* A term is a stride in bytes, above 0, that is taken from 0 to `most` times. */
typedef struct term {
    uint64_t stride, most;
} term;

/* A footprint says where a view's bytes lie. A reach is under 2^63, so the sum of two does not
 * wrap. */
typedef struct footprint {
    uint64_t before; /* from the lowest byte to the first element */
    uint64_t reach;  /* from the lowest byte to the highest */
    int32_t count;
    term terms[MOST_TERMS]; /* by ascending stride, from a stride of 1 */
} footprint;

typedef struct term_sum {
    int32_t count;
    term terms[2 * MOST_TERMS];         /* by ascending stride */
    uint64_t below[2 * MOST_TERMS + 1]; /* the most that the terms before each add up to */
} term_sum;

/* This returns false for an empty view. */
static bool find_footprint(const rf_tensor *tensor, footprint *print) {
    uint64_t size = (uint64_t)rfi_element_size(tensor), dense = 1, before = 0, reach = size - 1;
    term *terms = print->terms;
    int32_t count = 1;
    terms[0] = (term){1, size - 1};
    for (int32_t dim = tensor->ndim - 1; dim >= 0; dim--) {
        uint64_t extent = (uint64_t)tensor->shape[dim];
        int64_t stride = tensor->strides ? tensor->strides[dim] : (int64_t)dense;
        dense *= extent;
        if (extent <= 1 || stride == 0)
            continue;
        term next = {(uint64_t)llabs(stride) * size, extent - 1};
        reach += next.stride * next.most;
        before += stride < 0 ? next.stride * next.most : 0;
        int32_t at = count++;
        for (; at > 1 && terms[at - 1].stride > next.stride; at--)
            terms[at] = terms[at - 1];
        terms[at] = next;
    }
    term *last = terms;
    for (const term *next = terms + 1; next < terms + count; next++) {
        if (next->stride == last->stride * (last->most + 1))
            last->most += (last->most + 1) * next->most;
        else
            *++last = *next;
    }
    print->before = before;
    print->reach = reach;
    print->count = (int32_t)(last - terms) + 1;
    return dense > 0;
}

static uint64_t common_divisor(uint64_t a, uint64_t b) {
    while (b) {
        uint64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The larger strides cannot change the target's remainder by their common divisor, so the smaller
 * ones must make it up. This parts x[::4] from x[1::6] at any length. */
static bool can_make_up_remainders(const term_sum *sum, int32_t top, uint64_t target) {
    uint64_t divisor = sum->terms[top].stride;
    for (int32_t at = top - 1; at > 0; at--) {
        divisor = common_divisor(divisor, sum->terms[at].stride);
        if (target % divisor > sum->below[at])
            return false;
    }
    return true;
}

/* This finds out whether the terms up to `top` can add up to a target that is within their
 * reach. */
static overlap search(const term_sum *sum, int32_t top, uint64_t target, int64_t *steps) {
    if (top == 0)
        return OVERLAPPING; /* the stride is 1 */
    term largest = sum->terms[top];
    uint64_t times = target / largest.stride;
    times = times < largest.most ? times : largest.most;
    uint64_t rest = target - times * largest.stride;
    for (uint64_t tried = 0; tried <= times && rest <= sum->below[top]; tried++) {
        if (--*steps < 0)
            return UNDECIDED;
        if (tried == 2 && !can_make_up_remainders(sum, top, target))
            return APART;
        overlap found = search(sum, top - 1, rest, steps);
        if (found != APART)
            return found;
        rest += largest.stride;
    }
    return APART;
}

static void add_term(term_sum *sum, term next) {
    if (sum->count == 0 || sum->terms[sum->count - 1].stride != next.stride) {
        sum->terms[sum->count] = (term){next.stride, 0};
        sum->below[sum->count + 1] = sum->below[sum->count];
        sum->count++;
    }
    sum->terms[sum->count - 1].most += next.most;
    sum->below[sum->count] += next.stride * next.most;
}

/* Two elements meet if steps along the largest stride in which they differ are undone by steps,
 * forward or back, along smaller ones. */
static overlap overlap_within(const footprint *print, int64_t *steps) {
    uint64_t reach = print->terms[0].most;
    for (int32_t top = 1; top < print->count; top++) {
        term largest = print->terms[top];
        if (largest.stride <= reach) {
            term_sum sum = {0};
            for (int32_t at = 0; at < top; at++)
                add_term(&sum, (term){print->terms[at].stride, 2 * print->terms[at].most});
            add_term(&sum, (term){largest.stride, largest.most - 1});
            overlap found = search(&sum, sum.count - 1, reach - largest.stride, steps);
            if (found != APART)
                return found;
        }
        reach += largest.stride * largest.most;
    }
    return APART;
}

/* A view is a tensor argument, or one entry of a list. */
typedef struct view {
    const rf_field *field;
    int64_t position; /* in its list, or -1 */
    uint64_t low;     /* the address of its lowest byte */
    const footprint *print;
} view;

static view view_at(const rf_field *field, int64_t position, const void *first,
                    const footprint *print) {
    return (view){field, position, (uintptr_t)first - print->before, print};
}

/* This is the distance from a's lowest byte to b's highest. It wraps if b ends before a starts. */
static uint64_t distance(const view *a, const view *b) {
    return b->low + b->print->reach - a->low;
}

static bool ranges_meet(const view *a, const view *b) {
    return distance(a, b) <= a->print->reach + b->print->reach;
}

/* The views' ranges must meet. A shared byte is reached by steps up from a's lowest byte, and by
 * steps down from b's highest. */
static overlap overlap_between(const view *a, const view *b, int64_t *steps) {
    const term *from_a = a->print->terms, *a_end = from_a + a->print->count;
    const term *from_b = b->print->terms, *b_end = from_b + b->print->count;
    term_sum sum;
    sum.count = 0;
    sum.below[0] = 0;
    do {
        bool takes_a = from_b == b_end || (from_a < a_end && from_a->stride < from_b->stride);
        add_term(&sum, takes_a ? *from_a++ : *from_b++);
    } while (from_a < a_end || from_b < b_end);
    return search(&sum, sum.count - 1, distance(a, b), steps);
}

static void append_name(rfi_text *text, const char *name, int64_t position) {
    rfi_append(text, position < 0 ? "%s" : "%s[%" PRId64 "]", name, position);
}

static rf_status refuse_overlap(overlap found, const view *output, const view *other,
                                bool may_be_in_place) {
    rfi_text message = {0};
    append_name(&message, output->field->name, output->position);
    rfi_append(&message, " must have its own memory%s, got %s ",
               may_be_in_place ? " or the input's very layout" : "",
               found == OVERLAPPING ? "an overlap with" : "strides too irregular to tell it from");
    append_name(&message, other->field->name, other->position);
    return RFI_FAIL(RF_ERROR_VALUE, "%s", message.chars);
}

static rf_status refuse_strides(overlap found, const char *name, int64_t position,
                                const rf_tensor *tensor) {
    rfi_text message = {0};
    append_name(&message, name, position);
    rfi_append(&message, " is written, so it must not overlap itself, got shape ");
    rfi_append_shape(&message, tensor->ndim, tensor->shape);
    rfi_append(&message, " with strides ");
    rfi_append_shape(&message, tensor->ndim, tensor->strides);
    return RFI_FAIL(RF_ERROR_VALUE, "%s%s", message.chars,
                    found == OVERLAPPING ? "" : ", which are too irregular to tell");
}

static rf_status check_writable(const char *name, int64_t position, const rf_tensor *tensor,
                                const footprint *print, int64_t *steps) {
    if (!tensor->strides)
        return RF_OK;
    for (int32_t dim = 0; dim < tensor->ndim; dim++)
        if (tensor->strides[dim] == 0 && tensor->shape[dim] > 1)
            return refuse_strides(OVERLAPPING, name, position, tensor);
    overlap found = overlap_within(print, steps);
    return found == APART ? RF_OK : refuse_strides(found, name, position, tensor);
}

rf_status rfi_check_writable(const char *name, const rf_tensor *tensor) {
    footprint print;
    int64_t steps = STEPS_PER_CALL;
    return find_footprint(tensor, &print) ? check_writable(name, -1, tensor, &print, &steps)
                                          : RF_OK;
}

static bool is_same_view(const rf_tensor *a, const rf_tensor *b) {
    bool same = rfi_first_byte(a) == rfi_first_byte(b) && a->ndim == b->ndim &&
                rfi_element_size(a) == rfi_element_size(b);
    for (int32_t dim = 0; same && a != b && dim < a->ndim; dim++)
        same = a->shape[dim] == b->shape[dim] &&
               (a->strides && b->strides ? a->shape[dim] == 1 || a->strides[dim] == b->strides[dim]
                                         : rfi_stride(a, dim) == rfi_stride(b, dim));
    return same;
}

static rf_status check_tensor_pair(const void *args, const view *output, const view *other,
                                   int64_t *steps) {
    bool may_be_in_place =
        !other->field->written && (other->field->in_place & output->field->in_place);
    if (may_be_in_place &&
        is_same_view(rfi_tensor_in(args, output->field), rfi_tensor_in(args, other->field)))
        return RF_OK;
    overlap found = overlap_between(output, other, steps);
    return found == APART ? RF_OK : refuse_overlap(found, output, other, may_be_in_place);
}

rf_status rfi_check_tensors_apart(const rf_operation *operation, const void *args,
                                  const rf_exec *exec) {
    static const rf_field workspace = {.name = "workspace", .written = true};
    footprint prints[RFI_MOST_FIELDS + 1];
    view views[RFI_MOST_FIELDS + 1];
    int32_t count = 0;
    int64_t steps = STEPS_PER_CALL;
    if (exec && exec->workspace && exec->workspace_bytes) {
        uint64_t last = (exec->workspace_bytes - 1) & INT64_MAX;
        prints[0] = (footprint){.reach = last, .count = 1, .terms = {{1, last}}};
        views[count++] = view_at(&workspace, -1, exec->workspace, prints);
    }
    for (int32_t index = 0; index < operation->field_count; index++) {
        const rf_field *field = &operation->fields[index];
        const rf_tensor *tensor = rfi_tensor_in(args, field);
        footprint *print = &prints[count];
        if (!tensor || !find_footprint(tensor, print))
            continue;
        if (field->written)
            RFI_TRY(check_writable(field->name, -1, tensor, print, &steps));
        if (tensor->data) /* a plan needs none */
            views[count++] = view_at(field, -1, rfi_first_byte(tensor), print);
    }
    for (const view *output = views; output < views + count; output++) {
        if (!output->field->written)
            continue;
        for (const view *other = views; other < views + count; other++)
            if (ranges_meet(output, other) && (other > output || !other->field->written))
                RFI_TRY(check_tensor_pair(args, output, other, &steps));
    }
    return RF_OK;
}

/* A list has too many pairs to try. So its views are sorted into groups whose ranges of addresses
 * meet, and each group again by the ranges of its addresses' remainders by a stride. That parts the
 * columns of a matrix as the first sort parts its rows. Pairs are tried only in what is left. */
typedef struct listed_view {
    uint64_t start, end; /* of its range in the current sort, with `end` in it */
    view view;
    int64_t next_output; /* the place of the next one in its group that is written */
} listed_view;

static int compare_starts(const void *a, const void *b) {
    uint64_t first = ((const listed_view *)a)->start, second = ((const listed_view *)b)->start;
    return (first > second) - (first < second);
}

/* The views are sorted by their addresses' remainders by `period`, or by the addresses themselves
 * if it is 0. */
static void sort_by_range(listed_view *views, int64_t count, uint64_t period) {
    bool is_sorted = true;
    for (listed_view *next = views; next < views + count; next++) {
        const footprint *print = next->view.print;
        next->start = period ? next->view.low % period : next->view.low;
        next->end = next->start + print->reach;
        for (const term *part = print->terms; period && part < print->terms + print->count; part++)
            next->end -= part->stride % period ? 0 : part->stride * part->most;
        is_sorted &= next == views || next[-1].start <= next->start;
    }
    if (!is_sorted)
        qsort(views, (size_t)count, sizeof *views, compare_starts);
}

/* This returns the place of the first view from `first` that starts beyond `end` and all those
 * before it. */
static int64_t end_of_group(const listed_view *views, int64_t first, int64_t count, uint64_t end) {
    for (; first < count && views[first].start <= end; first++)
        end = views[first].end > end ? views[first].end : end;
    return first;
}

/* Remainders lie on a circle, so the first ranges move behind any that wrap around to them. */
static void unwrap_ranges(listed_view *views, int64_t count, uint64_t period) {
    uint64_t end = 0;
    for (int64_t at = 0; at < count; at++)
        end = views[at].end > end ? views[at].end : end;
    int64_t moved = end < period ? 0 : end_of_group(views, 0, count, end - period);
    for (int64_t at = 0; at < moved; at++) {
        views[at].start += period;
        views[at].end += period;
    }
    if (moved == count) /* no gap is left at which to cut the circle */
        views[0].end = UINT64_MAX;
    else if (moved > 0)
        qsort(views, (size_t)count, sizeof *views, compare_starts);
}

/* The result is a divisor of `period` and of the largest stride that `period` does not divide. */
static uint64_t next_period(const listed_view *views, int64_t count, uint64_t period) {
    uint64_t largest = 1;
    for (int64_t at = 0; at < count; at++) {
        const footprint *print = views[at].view.print;
        for (const term *part = print->terms; part < print->terms + print->count; part++)
            if (part->stride > largest && (!period || part->stride % period))
                largest = part->stride;
    }
    return common_divisor(largest, period);
}

static rf_status check_listed_pair(const view *a, const view *b, int64_t *steps) {
    overlap found = --*steps < 0 ? UNDECIDED : overlap_between(a, b, steps);
    if (found == APART)
        return RF_OK;
    bool blames_a = a->field->written && (!b->field->written || a->position > b->position);
    return refuse_overlap(found, blames_a ? a : b, blames_a ? b : a, false);
}

static rf_status check_pairs(listed_view *views, int64_t count, int64_t *steps) {
    sort_by_range(views, count, 0);
    for (int64_t at = count - 1, next_output = count; at >= 0; at--) {
        bool is_output = views[at].view.field->written;
        views[at].next_output = next_output;
        for (int64_t other = is_output ? at + 1 : next_output;
             other < count && views[other].start <= views[at].end;
             other = is_output ? other + 1 : views[other].next_output)
            RFI_TRY(check_listed_pair(&views[at].view, &views[other].view, steps));
        next_output = is_output ? at : next_output;
    }
    return RF_OK;
}

static bool has_output(const listed_view *views, int64_t count) {
    for (int64_t at = 0; at < count; at++)
        if (views[at].view.field->written)
            return true;
    return false;
}

/* Each period is at most half of the last, which bounds the depth. */
static rf_status check_groups(listed_view *views, int64_t count, uint64_t period, int64_t *steps) {
    if (period == 1)
        return check_pairs(views, count, steps);
    sort_by_range(views, count, period);
    if (period)
        unwrap_ranges(views, count, period);
    for (int64_t first = 0, size; first < count; first += size) {
        listed_view *group = views + first;
        size = end_of_group(views, first + 1, count, group->end) - first;
        if (size > 1 && has_output(group, size))
            RFI_TRY(check_groups(group, size, next_period(group, size, period), steps));
    }
    return RF_OK;
}

typedef struct listing {
    listed_view *views;
    int64_t count;
    footprint *next_print;
    int64_t steps;
} listing;

static void add_view(listing *all, const rf_field *field, int64_t position, const void *first,
                     const footprint *print) {
    if (first)
        all->views[all->count++].view = view_at(field, position, first, print);
}

static void add_views(listing *all, const rf_field *field, const rf_views *list) {
    footprint *print = all->next_print++;
    if (find_footprint(list->like, print))
        for (int64_t at = 0; at < list->count; at++)
            add_view(all, field, at, list->addresses[at], print);
}

static rf_status add_matrices(listing *all, const rf_field *field, const rf_matrices *list) {
    for (int64_t at = 0; at < list->count; at++) {
        const rf_matrix *matrix = &list->table[at];
        const int64_t shape[] = {matrix->rows, matrix->columns};
        rf_tensor tensor = rf_tensor_of(matrix->data, list->device, list->dtype, 2, shape);
        tensor.strides = (const int64_t[]){matrix->row_stride, matrix->column_stride};
        footprint *print = all->next_print++;
        if (rfi_check_view(field->name, &tensor, 0) != RF_OK || !find_footprint(&tensor, print))
            continue;
        if (field->written)
            RFI_TRY(check_writable(field->name, at, &tensor, print, &all->steps));
        add_view(all, field, at, matrix->data, print);
    }
    return RF_OK;
}

/* The count is 0 unless the field is a list with its table on the host. */
static int64_t count_on_host(const void *args, const rf_field *field) {
    const rf_views *views = rfi_member(args, field);
    const rf_matrices *matrices = rfi_member(args, field);
    if (field->kind == RF_FIELD_VIEWS)
        return views->on_device ? 0 : views->count;
    return field->kind == RF_FIELD_MATRICES && !matrices->on_device ? matrices->count : 0;
}

static rf_status check_listing(const rfi_call *call, listing *all) {
    for (int32_t index = 0; index < call->operation->field_count; index++) {
        const rf_field *field = &call->operation->fields[index];
        if (count_on_host(call->args, field) == 0)
            continue;
        if (field->kind == RF_FIELD_VIEWS)
            add_views(all, field, rfi_member(call->args, field));
        else
            RFI_TRY(add_matrices(all, field, rfi_member(call->args, field)));
    }
    return check_groups(all->views, all->count, 0, &all->steps);
}

rf_status rfi_check_lists_apart(const rfi_call *call) {
    size_t views = 0, prints = 0;
    for (int32_t index = 0; !call->exec->plan && index < call->operation->field_count; index++) {
        const rf_field *field = &call->operation->fields[index];
        size_t count = (size_t)count_on_host(call->args, field);
        views += count;
        prints += field->kind == RF_FIELD_VIEWS ? 1 : count;
    }
    if (views == 0)
        return RF_OK;
    listed_view *memory = malloc(views * sizeof(listed_view) + prints * sizeof(footprint));
    if (!memory)
        return RFI_NO_MEMORY("the addresses of %zu views", views);
    listing all = {.views = memory,
                   .next_print = (footprint *)(memory + views),
                   .steps = STEPS_PER_CALL + STEPS_PER_LISTED_VIEW * (int64_t)views};
    rf_status status = check_listing(call, &all);
    free(memory);
    return status;
}
