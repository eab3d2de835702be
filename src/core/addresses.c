#include "core/addresses.h"

#include <inttypes.h>
#include <stdlib.h>

rf_status rfi_make_addresses(int64_t count, rfi_addresses *set) {
    set->bits = rfi_log2(rfi_power_of_two_above(count)) + 1;
    set->places = calloc((size_t)1 << set->bits, sizeof *set->places);
    if (!set->places)
        return RFI_NO_MEMORY("%" PRId64 " addresses", count);
    return RF_OK;
}

/* Its place, or the empty one that it would take. */
static const void **place_of(rfi_addresses set, const void *address) {
    uint64_t place = (uintptr_t)address * 0x9e3779b97f4a7c15 >> (64 - set.bits);
    while (set.places[place] && set.places[place] != address)
        place = (place + 1) & (((uint64_t)1 << set.bits) - 1);
    return &set.places[place];
}

void rfi_add_address(rfi_addresses set, const void *address) {
    *place_of(set, address) = address;
}

bool rfi_has_address(rfi_addresses set, const void *address) {
    return *place_of(set, address) != NULL;
}
