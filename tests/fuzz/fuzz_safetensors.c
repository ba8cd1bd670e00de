// A safetensors file; and the input as the header of one, since mutations seldom keep its length right.
#include <endian.h>

#include "tests/fuzz/parts/tensors.h"
#include "workers/formats/weights/safetensors.h"

enum { DATA_BYTES = 256 };

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check_indexer(safetensors_index, (const char *)bytes, size);
    uint64_t length = htole64(size);
    OWNED_TEXT char *file = must_alloc(sizeof length + size + DATA_BYTES);
    memcpy(mempcpy(file, &length, sizeof length), bytes, size);
    check_indexer(safetensors_index, file, sizeof length + size + DATA_BYTES);
    return 0;
}
