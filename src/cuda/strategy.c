#include "cuda/strategy.h"

#include <stdlib.h>

#include "core/text.h"

static bool spells(const char *word, size_t length, const char *name) {
    return strlen(name) == length && memcmp(word, name, length) == 0;
}

static rf_status read_name(const char *word, size_t length, const char *const *strategies,
                           int32_t *chosen) {
    int32_t count = 0;
    for (; strategies[count]; count++) {
        if (spells(word, length, strategies[count])) {
            *chosen = count;
            return RF_OK;
        }
    }
    rfi_text names = {0};
    for (int32_t index = 0; index < count; index++) {
        rfi_append_separator(&names, index, count);
        rfi_append(&names, "%s", strategies[index]);
    }
    return RFI_FAIL(RF_ERROR_VALUE, "strategy must be %s, got \"%.*s\"", names.chars, (int)length,
                    word);
}

static rf_status read_knob(const char *word, size_t length, const rfi_knob *knobs, void *policy) {
    size_t name_length = strcspn(word, "=");
    const rfi_knob *knob = knobs;
    while (knob->name && !spells(word, name_length, knob->name))
        knob++;
    if (!knob->name)
        return RFI_FAIL(RF_ERROR_VALUE, "strategy must name a known setting, got \"%.*s\"",
                        (int)length, word);
    char *end;
    long value = strtol(word + name_length + 1, &end, 10);
    if (end != word + length || value < knob->least || value > knob->most ||
        (knob->power_of_two && (value & (value - 1))))
        return RFI_FAIL(RF_ERROR_VALUE, "strategy must set %s to %s from %d to %d, got \"%.*s\"",
                        knob->name, knob->power_of_two ? "a power of two" : "a number", knob->least,
                        knob->most, (int)length, word);
    *(int32_t *)((char *)policy + knob->offset) = (int32_t)value;
    return RF_OK;
}

rf_status rfi_read_strategy(const char *text, const char *const *strategies, const rfi_knob *knobs,
                            int32_t *chosen, void *policy) {
    while (text && *text) {
        size_t length = strcspn(text, ",");
        if (memchr(text, '=', length))
            RFI_TRY(read_knob(text, length, knobs, policy));
        else
            RFI_TRY(read_name(text, length, strategies, chosen));
        text += length + (text[length] == ',');
    }
    return RF_OK;
}
