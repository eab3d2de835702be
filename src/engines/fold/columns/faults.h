/* The rules that the index data of a graph may break. The rules of row_ptr and of source_ptr are
 * each in the order of those of offsets. */
#pragma once

#include "core/fault.h"

enum {
    GRAPH_FAULT_ROW_PTR_RANGE = RFI_FIRST_OWN_FAULT,
    GRAPH_FAULT_ROW_PTR_ORDER,
    GRAPH_FAULT_ROW_PTR_GAP,
    GRAPH_FAULT_SOURCE_PTR_RANGE,
    GRAPH_FAULT_SOURCE_PTR_ORDER,
    GRAPH_FAULT_COL_IDX,
    GRAPH_FAULT_DESTINATIONS,
    GRAPH_FAULT_EDGES,
};

#ifndef __CUDACC_RTC__
__attribute__((unused)) static const rfi_fault_rules graph_faults = {
    .words =
        {
            [GRAPH_FAULT_ROW_PTR_RANGE] = "row_ptr must lie between 0 and the number of edges",
            [GRAPH_FAULT_ROW_PTR_ORDER] = "row_ptr must not descend",
            [GRAPH_FAULT_ROW_PTR_GAP] = "row_ptr must be under 2^31 apart",
            [GRAPH_FAULT_SOURCE_PTR_RANGE] =
                "source_ptr must lie between 0 and the number of edges",
            [GRAPH_FAULT_SOURCE_PTR_ORDER] = "source_ptr must not descend",
            [GRAPH_FAULT_COL_IDX] = "col_idx must be at least 0 and under the number of sources",
            [GRAPH_FAULT_DESTINATIONS] = "destinations must be -1 or name a row that has edges",
            [GRAPH_FAULT_EDGES] = "edges must be at least 0 and under the number of edges",
        },
};
#endif
