/* Top-k of many short rows on the CPU, by a selection network. */
#pragma once

#include "cpu/isa.h"
#include "engines/select/params.h"

#define rfi_network_pays      RFI_THIS_ISA(rfi_network_pays)
#define rfi_select_by_network RFI_THIS_ISA(rfi_select_by_network)

/* The problem must have results. */
bool rfi_network_pays(const topk_problem *problem);

rf_status rfi_select_by_network(const rfi_call *call, const topk_problem *problem);
