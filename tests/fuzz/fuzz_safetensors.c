// A safetensors file, as weights and as a job's input; and the input as the header of one, since mutations seldom keep
// its length right.
#include <endian.h>

#include "tests/fuzz/parts/tensors.h"
#include "workers/formats/weights/safetensors.h"
#include "workers/models/common/tensor_file.h"

enum { DATA_BYTES = 256 };

static int one_thread(void *context) {
    (void)context;
    return 1;
}

static void drop_message(Attempt *attempt, const Role *to, Message **message) {
    (void)attempt, (void)to, (void)message;
}

static void read_as_input(InputFile file, TensorFileLayout layout) {
    static Ops *ops;
    if (!ops) ops = ops_open("portable", PRECISION_BF16, (OpsHost){.threads = one_thread}, &(Error){0});
    OWNED_MESSAGE Message *request = message_new(MESSAGE_PREPARE);
    Job job = {.tensors = {.files = &file, .count = 1}};
    Attempt attempt = {&job, ops, .host = &(AttemptHost){.send = drop_message}, .request = request};
    if (!outcome(tensor_file_check(&attempt, layout).rank > 0, &attempt.error)) return;
    OWNED Tensor values = layout.codebook_size ? tensor_file_read_codes(&attempt, layout)
                                               : tensor_file_read_latent(&attempt, layout).values;
    assert(tensor_present(values) || attempt.error.kind == ERROR_INPUT);
    outcome(attempt.error.kind == ERROR_NONE, &attempt.error);
}

static void read_file(const char *bytes, size_t size) {
    check_indexer(safetensors_index, bytes, size);
    InputFile file = {(const uint8_t *)bytes, size, "tensors"};
    read_as_input(file, (TensorFileLayout){"[channels, height, width]", SHAPE(2, 1, 1), SHAPE(2, 8, 8), 0});
    read_as_input(file, (TensorFileLayout){"[height, width]", SHAPE(1, 1), SHAPE(8, 8), .codebook_size = 100});
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    read_file((const char *)bytes, size);
    uint64_t length = htole64(size);
    OWNED_TEXT char *file = must_alloc(sizeof length + size + DATA_BYTES);
    memcpy(mempcpy(file, &length, sizeof length), bytes, size);
    read_file(file, sizeof length + size + DATA_BYTES);
    return 0;
}
