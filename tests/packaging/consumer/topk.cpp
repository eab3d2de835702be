/* examples/topk.c's problem from C++11, on the CPU. */
#include <iostream>

#include <rowfold.h>

int main() {
    constexpr int64_t rows = 2, length = 6, k = 3;
    float scores[rows][length] = {{3, 2, 3, 2, 1, 1}, {-1, 0.5F, 7, -4, 7.5F, 0}};
    float best[rows][k];
    int32_t where[rows][k];
    const int64_t in_shape[] = {rows, length}, out_shape[] = {rows, k};
    rf_tensor x = rf_tensor_of(scores, rf_cpu(), RF_FLOAT32, 2, in_shape);
    rf_tensor values = rf_tensor_of(best, rf_cpu(), RF_FLOAT32, 2, out_shape);
    rf_tensor indices = rf_tensor_of(where, rf_cpu(), RF_INT32, 2, out_shape);

    rf_topk_args args{};
    args.x = &x;
    args.k = k;
    args.values = &values;
    args.indices = &indices;
    if (rf_topk(&args, nullptr) != RF_OK) {
        std::cerr << rf_last_error() << '\n';
        return 1;
    }

    std::cout << "top " << k << " from rowfold " << rf_version() << '\n';
    for (int row = 0; row < rows; row++) {
        std::cout << "row " << row << ':';
        for (int i = 0; i < k; i++)
            std::cout << "  " << best[row][i] << " at " << where[row][i];
        std::cout << '\n';
    }
}
