// A file from torch.save: its zip archive, and the pickle in that.
#include "tests/fuzz/parts/tensors.h"
#include "workers/formats/weights/torch.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (torch_recognises((const char *)bytes, size)) check_indexer(torch_index, (const char *)bytes, size);
    return 0;
}
