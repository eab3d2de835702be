/* rowfold: exact, deterministic kernels over rows and ragged segments, on CPUs and NVIDIA GPUs.
 *
 * Each operation is one function and one argument struct. Start from a zeroed struct: a field left
 * zero takes its default, and the `reserved` words that end each struct must stay zero. An output
 * that shares a byte with another argument, or with itself, is refused, unless its header says that
 * it may be the very view of an input. */
#ifndef ROWFOLD_H
#define ROWFOLD_H

#include "rowfold/aggregate.h"
#include "rowfold/attention.h"
#include "rowfold/device.h"
#include "rowfold/elementwise.h"
#include "rowfold/exec.h"
#include "rowfold/experts.h"
#include "rowfold/gemm.h"
#include "rowfold/group.h"
#include "rowfold/lists.h"
#include "rowfold/memory.h"
#include "rowfold/move.h"
#include "rowfold/norm.h"
#include "rowfold/quantile.h"
#include "rowfold/quantized.h"
#include "rowfold/reduce.h"
#include "rowfold/reflect.h"
#include "rowfold/rope.h"
#include "rowfold/sample.h"
#include "rowfold/scalar.h"
#include "rowfold/search.h"
#include "rowfold/softmax.h"
#include "rowfold/sort.h"
#include "rowfold/status.h"
#include "rowfold/tensor.h"
#include "rowfold/topk.h"

#endif
