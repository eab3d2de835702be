/* `rowfold info` lists the back ends that work here, and says why any other does not. */
#include <stdio.h>

#include "commands.h"
#include "rowfold.h"

static void print_device(rf_device device) {
    if (device.type == RF_CPU)
        printf("cpu     ");
    else
        printf("cuda:%-3d", device.id);

    rf_device_info info = {0};
    if (rf_query_device(device, &info) != RF_OK)
        printf("unavailable: %s\n", rf_last_error());
    else if (device.type == RF_CPU)
        printf("%s, %s, %d thread%s\n", info.name, info.instruction_set, info.processors,
               info.processors == 1 ? "" : "s");
    else
        printf("%s, %s, %d multiprocessors, %.1f GiB, driver %d.%d, NVRTC %d.%d\n", info.name,
               info.instruction_set, info.processors, (double)info.memory_bytes / (1 << 30),
               info.driver_version / 1000, info.driver_version % 1000 / 10,
               info.nvrtc_version / 1000, info.nvrtc_version % 1000 / 10);
}

static void run_info(const cli_line *line) {
    (void)line;
    printf("rowfold %s\n", rf_version());
    print_device(rf_cpu());
    print_device(rf_cuda(0)); /* with no GPU, this gives the reason */
    for (int32_t id = 1; id < rf_cuda_device_count(); id++)
        print_device(rf_cuda(id));
}

const cli_command info_command = {
    .name = "info",
    .summary = "Show the version and the back ends found.",
    .run = run_info,
};
