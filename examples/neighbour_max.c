/* The greatest of each feature over each node's neighbours, and the neighbour that has it, on a GPU
 * if one works and on the CPU if not.
 *
 *     cc neighbour_max.c $(pkg-config --cflags --libs rowfold) -o neighbour_max */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rowfold.h>

enum { NODES = 4, EDGES = 6, WIDTH = 2 };

static void require(rf_status status) {
    if (status != RF_OK) {
        (void)fprintf(stderr, "%s\n", rf_last_error());
        exit(EXIT_FAILURE);
    }
}

/* New memory on `device`, holding a copy of `host` unless that is NULL. */
static rf_tensor tensor_on(rf_device device, void *host, rf_dtype dtype, int32_t ndim,
                           const int64_t *shape) {
    rf_tensor tensor = rf_tensor_of(NULL, device, dtype, ndim, shape);
    rf_tensor source = rf_tensor_of(host, rf_cpu(), dtype, ndim, shape);
    require(rf_alloc(&tensor));
    if (host)
        require(rf_copy(&tensor, &source, NULL));
    return tensor;
}

static void fetch(void *host, const rf_tensor *tensor) {
    rf_tensor copy = rf_tensor_of(host, rf_cpu(), tensor->dtype, tensor->ndim, tensor->shape);
    require(rf_copy(&copy, tensor, NULL));
}

int main(void) {
    rf_device device = rf_query_device(rf_cuda(0), NULL) == RF_OK ? rf_cuda(0) : rf_cpu();
    rf_device_info info;
    require(rf_query_device(device, &info));

    /* Node n's neighbours run from first_edge[n] up to first_edge[n + 1]. Node 2 has none. */
    int32_t first_edge[NODES + 1] = {0, 3, 5, 5, 6};
    int32_t neighbours[EDGES] = {1, 2, 3, 0, 3, 1};
    float features[NODES][WIDTH] = {{1, -8}, {-2, -0.5F}, {7, -3}, {7, -9}};
    const int64_t pointers[] = {NODES + 1}, edges[] = {EDGES}, matrix[] = {NODES, WIDTH};

    rf_tensor row_ptr = tensor_on(device, first_edge, RF_INT32, 1, pointers);
    rf_tensor col_idx = tensor_on(device, neighbours, RF_INT32, 1, edges);
    rf_tensor x = tensor_on(device, features, RF_FLOAT32, 2, matrix);
    rf_tensor values = tensor_on(device, NULL, RF_FLOAT32, 2, matrix);
    rf_tensor indices = tensor_on(device, NULL, RF_INT32, 2, matrix);
    rf_aggregate_args args = {
        .row_ptr = &row_ptr,
        .col_idx = &col_idx,
        .x = &x,
        .op = RF_OP_MAX,
        .values = &values,
        .indices = &indices,
        .empty = rf_real(0), /* in place of -inf */
    };
    require(rf_aggregate(&args, NULL));
    require(rf_check()); /* a GPU reports a bad index here, since the call does not wait */

    float greatest[NODES][WIDTH];
    int32_t winning_edge[NODES][WIDTH];
    fetch(greatest, &values);
    fetch(winning_edge, &indices);

    printf("neighbour max on %s (%s)\n", info.name, info.instruction_set);
    for (int node = 0; node < NODES; node++) {
        printf("node %d:", node);
        for (int feature = 0; feature < WIDTH; feature++) {
            int32_t edge = winning_edge[node][feature];
            printf("  %g", greatest[node][feature]);
            if (edge >= 0)
                printf(" from %" PRId32, neighbours[edge]);
        }
        printf("\n");
    }
    require(rf_free(&row_ptr));
    require(rf_free(&col_idx));
    require(rf_free(&x));
    require(rf_free(&values));
    require(rf_free(&indices));
    return EXIT_SUCCESS;
}
