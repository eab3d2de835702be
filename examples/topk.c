/* The three best scores of each row, on a GPU if one works and on the CPU if not.
 *
 *     cc topk.c $(pkg-config --cflags --libs rowfold) -o topk */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include <rowfold.h>

enum { ROWS = 2, LENGTH = 6, K = 3 };

static void require(rf_status status) {
    if (status != RF_OK) {
        (void)fprintf(stderr, "%s\n", rf_last_error());
        exit(EXIT_FAILURE);
    }
}

/* New memory on `device`, shaped like a host tensor. */
static rf_tensor twin_on(rf_device device, const rf_tensor *host) {
    rf_tensor twin = rf_tensor_of(NULL, device, host->dtype, host->ndim, host->shape);
    require(rf_alloc(&twin));
    return twin;
}

int main(void) {
    rf_device device = rf_query_device(rf_cuda(0), NULL) == RF_OK ? rf_cuda(0) : rf_cpu();
    rf_device_info info;
    require(rf_query_device(device, &info));

    float scores[ROWS][LENGTH] = {{3, 2, 3, 2, 1, 1}, {-1, 0.5F, 7, -4, 7.5F, 0}};
    float best[ROWS][K];
    int32_t where[ROWS][K];
    const int64_t in_shape[] = {ROWS, LENGTH}, out_shape[] = {ROWS, K};
    rf_tensor host_x = rf_tensor_of(scores, rf_cpu(), RF_FLOAT32, 2, in_shape);
    rf_tensor host_values = rf_tensor_of(best, rf_cpu(), RF_FLOAT32, 2, out_shape);
    rf_tensor host_indices = rf_tensor_of(where, rf_cpu(), RF_INT32, 2, out_shape);

    rf_tensor x = twin_on(device, &host_x);
    rf_tensor values = twin_on(device, &host_values);
    rf_tensor indices = twin_on(device, &host_indices);
    require(rf_copy(&x, &host_x, NULL));
    require(
        rf_topk(&(rf_topk_args){.x = &x, .k = K, .values = &values, .indices = &indices}, NULL));
    require(rf_copy(&host_values, &values, NULL));
    require(rf_copy(&host_indices, &indices, NULL));

    printf("top %d on %s (%s)\n", K, info.name, info.instruction_set);
    for (int row = 0; row < ROWS; row++) {
        printf("row %d:", row);
        for (int i = 0; i < K; i++)
            printf("  %g at %" PRId32, best[row][i], where[row][i]);
        printf("\n");
    }
    require(rf_free(&x));
    require(rf_free(&values));
    require(rf_free(&indices));
    return EXIT_SUCCESS;
}
