// usage: probe DEVICE. Prints, as JSON, what the backend finds out about a GPU as a worker starts.
#include <stdio.h>

#include "proto/job/device.h"
#include "proto/util/json.h"
#include "workers/kernels/ops.h"

int main(int argc, char **argv) {
    Error error = {0};
    int device;
    if (device_parse(argc == 2 ? argv[1] : "", "DEVICE", &device, &error) && device == DEVICE_CPU)
        refuse(&error, "DEVICE must be a GPU, such as cuda:0");
    if (error.kind != ERROR_NONE || !ops_select_device(device, &error)) {
        log_failure("%s", error.text);
        return (int)error.kind;
    }
    GpuInfo info = ops_gpu_info();
    OWNED_JSON cJSON *card = cJSON_CreateObject();
    json_set_number(card, "memory", (double)info.memory);
    cJSON_AddBoolToObject(card, "exclusive", info.is_exclusive);
    json_set_text(card, "sharing_error", info.sharing_error);
    OWNED_TEXT char *text = cJSON_PrintUnformatted(card);
    return !text || puts(text) < 0;
}
