/* Seeded spoiled calls of every operation and of rf_copy, on the CPU.
 *
 *     test_bad_arguments [FIRST [COUNT]]
 *
 * runs COUNT cases, each seeded by its number. With a COUNT of 1 it prints the case first. To learn
 * which case a sanitizer stopped, add abort_on_error=1 to ASAN_OPTIONS and UBSAN_OPTIONS. */
#include <inttypes.h>
#include <signal.h>
#include <unistd.h>

#include "call_memory.h"
#include "call_mutations.h"

enum { EXAMPLES = RFI_COUNT(examples), CASES = 12000 };

static char current_case[64];

static void name_current_case(int signal_number) {
    _exit(write(STDERR_FILENO, current_case, strlen(current_case)) < 0 ? 1 : 128 + signal_number);
}

static void print_field(const rf_field *about, const draft_field *field) {
    printf("  %s: number %d %#" PRIx64, about->name, (int)field->number.kind,
           field->number.unsigned_integer);
    if (field->has_tensor) {
        printf(", type %d/%d/%d, device %d:%d, flaw %d, count %" PRId64 ", %d sizes/strides",
               field->dtype.code, field->dtype.bits, field->dtype.lanes, field->device.type,
               field->device.id, (int)field->flaw, field->count, field->ndim);
        for (int32_t dim = 0; dim < rfi_min(field->ndim, MOST_DIMS); dim++)
            printf(field->has_strides ? " %" PRId64 "/%" PRId64 : " %" PRId64, field->shape[dim],
                   field->strides[dim]);
    }
    if (field->has_odd_entry)
        printf(", an entry of %#" PRIx64, field->odd_entry.unsigned_integer);
    printf("\n");
}

static void print_draft(const draft *sketch) {
    printf("rf_%s, with field %d at %" PRId64 " bytes from field %d\n", sketch->operation->name,
           sketch->guest, sketch->shift, sketch->host);
    for (int32_t index = 0; index < sketch->operation->field_count; index++)
        print_field(&sketch->operation->fields[index], &sketch->fields[index]);
    (void)fflush(stdout);
}

static void require(bool holds, const char *property, const draft *sketch) {
    if (holds)
        return;
    print_draft(sketch);
    (void)fprintf(stderr, "%sfailed: %s\nlast error: %s\n", current_case, property,
                  rf_last_error());
    exit(1);
}

/* As in "rf_topk: k must be at least 0, got -1". */
static bool names_an_argument(const rf_operation *operation, const char *message) {
    static const char *const common[] = {"args",    "exec",     "plan",
                                         "threads", "strategy", "instruction_set"};
    char function[32], name[48];
    if (sscanf(message, "rf_%31[a-z_]: %47[a-z_.]", function, name) != 2 ||
        strcmp(function, operation->name) != 0 || !strstr(message, " must ") ||
        !strstr(message, ", got "))
        return false;
    for (int32_t i = 0; i < RFI_COUNT(common); i++)
        if (strcspn(name, ".") == strlen(common[i]) && strstr(name, common[i]) == name)
            return true;
    return field_named(operation, name, strlen(name)) >= 0;
}

/* Runs an example as it is, and returns the checksum of its outputs. */
static uint64_t results_of(const example *given) {
    draft sketch = draft_of(given, example_sizes);
    built_call call;
    build_call(&sketch, &call);
    uint64_t before = checksum(&call, OUTPUTS);
    require(sketch.operation->call(call.args, NULL) == RF_OK, "a valid call is accepted", &sketch);
    uint64_t results = checksum(&call, OUTPUTS);
    require(results != before, "a valid call writes its outputs", &sketch);
    free_call(&call);
    return results;
}

/* Even to plan, the CPU's folds list their tasks, in memory that grows with the problem. A vast one
 * goes to a GPU that is not there, which is found out after the arguments are checked. */
static void spare_the_cpu(draft *sketch) {
    bool folds = strstr("reduce argmax argmin popcount softmax aggregate aggregate_backward",
                        sketch->operation->name);
    int32_t groups = field_named(sketch->operation, "num_groups", strlen("num_groups"));
    bool is_vast = groups >= 0 && sketch->fields[groups].number.integer > 1 << 24;
    for (const draft_field *field = sketch->fields; field < sketch->fields + MOST_FIELDS; field++)
        is_vast |= field->has_tensor && reach_of(field).elements > 1 << 24;
    for (int32_t index = 0; folds && is_vast && index < MOST_FIELDS; index++)
        sketch->fields[index].device = rf_cuda(1000);
}

static rf_status check_spoiled_call(const draft *sketch) {
    built_call call;
    build_call(sketch, &call);
    uint64_t inputs = checksum(&call, INPUTS), outputs = checksum(&call, OUTPUTS);
    rf_status status = sketch->operation->call(call.args, call.exec);
    require(status != RF_OK || !call.is_malformed, "a malformed call is refused", sketch);
    require(checksum(&call, INPUTS) == inputs, "inputs are not written", sketch);
    if (status != RF_OK || call.exec->plan)
        require(checksum(&call, OUTPUTS) == outputs, "a refusal or a plan writes nothing", sketch);
    if (status == RF_OK && call.exec->plan)
        require(call.exec->plan->strategy != NULL, "a plan names its strategy", sketch);
    /* The absence of a GPU is no argument's fault. */
    if (status != RF_OK && status != RF_ERROR_UNAVAILABLE)
        require(names_an_argument(sketch->operation, rf_last_error()),
                "a refusal names an argument", sketch);
    free_call(&call);
    return status;
}

static void test_every_operation_has_an_example(void) {
    for (int32_t index = 0; rf_operation_at(index); index++) {
        const char *name = rf_operation_at(index)->name;
        int32_t found = 0;
        while (found < EXAMPLES && strcmp(examples[found].operation, name) != 0)
            found++;
        if (found == EXAMPLES)
            (void)fprintf(stderr, "call_examples.h needs an example of rf_%s\n", name);
        CHECK(found < EXAMPLES);
    }
}

static int64_t bytes_in(const draft_field *field) {
    return field->has_tensor ? reach_of(field).after : 0;
}

/* The two start 8 bytes apart, so the overlap is never one of the forms that work in place. */
static void test_no_output_may_overlap_another_argument(const example *given) {
    draft sketch = draft_of(given, example_sizes);
    int32_t count = sketch.operation->field_count;
    for (int32_t pair = 0; pair < count * count; pair++) {
        sketch.guest = pair / count;
        sketch.host = pair % count;
        int64_t guest = bytes_in(&sketch.fields[sketch.guest]),
                host = bytes_in(&sketch.fields[sketch.host]);
        if (!sketch.operation->fields[sketch.guest].written || sketch.guest == sketch.host ||
            !guest || !host)
            continue;
        sketch.shift = host > 8 ? 8 : guest > 8 ? -8 : 0;
        require(check_spoiled_call(&sketch) == RF_ERROR_VALUE &&
                    strstr(rf_last_error(), "got an overlap with"),
                "an overlap is refused", &sketch);
    }
}

/* Other tests hold the results to references. Here they must be those from before any bad call. */
static void test_spoiled_calls_do_no_harm(int64_t first, int64_t count) {
    uint64_t results[EXAMPLES];
    for (int32_t i = 0; i < EXAMPLES; i++)
        results[i] = results_of(&examples[i]);
    int64_t refused = 0;
    for (int64_t number = first; number < first + count; number++) {
        (void)snprintf(current_case, sizeof current_case, "in case %" PRId64 "\n", number);
        random_state = (uint64_t)number * 0x9e3779b97f4a7c15;
        random_state = random_word();
        const example *given = &examples[number % EXAMPLES];
        draft sketch = spoiled_draft(given);
        spare_the_cpu(&sketch);
        if (count == 1)
            print_draft(&sketch);
        refused += check_spoiled_call(&sketch) != RF_OK;
        require(results_of(given) == results[number % EXAMPLES], "the next call is right", &sketch);
    }
    printf("%" PRId64 " of %" PRId64 " calls were refused\n", refused, count);
    CHECK(count < CASES || (refused > count / 4 && refused < count * 3 / 4));
}

int main(int count, char **words) {
    (void)signal(SIGABRT, name_current_case);
    test_every_operation_has_an_example();
    for (int32_t i = 0; i < EXAMPLES; i++)
        test_no_output_may_overlap_another_argument(&examples[i]);
    test_spoiled_calls_do_no_harm(count > 1 ? strtoll(words[1], NULL, 10) : 0,
                                  count > 2 ? strtoll(words[2], NULL, 10) : CASES);
    return 0;
}
