// An adapter's folder: PEFT's config, its settings, and the names, types and shapes of its tensors.
#include <math.h>

#include "tests/fuzz/support.h"
#include "workers/formats/adapters/adapter_file.h"

// Every input's files are new, and waiting for their times to settle would take nine tenths of the run.
// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker's name for it
void __wrap_file_version_settle(const struct stat *status) {
    (void)status;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    OWNED_JSON cJSON *files = input_object(bytes, size);
    if (!files) return 0;
    write_folder("adapter", files);
    Error error = {0};
    OWNED_ADAPTER_FILE AdapterFile adapter = {0};
    if (!outcome(adapter_file_open(&adapter, "adapter", NULL, &error), &error)) return 0;
    assert(adapter.pair_count > 0 && adapter.count <= adapter.files->index.count);
    for (int i = 0; i < adapter.count; i++) {
        const AdapterEntry *entry = &adapter.entries[i];
        assert(i < adapter.pair_count ? entry->a->shape.sizes[0] == entry->b->shape.sizes[1] && isfinite(entry->scale)
                                      : entry->saved != NULL);
    }
    return 0;
}
