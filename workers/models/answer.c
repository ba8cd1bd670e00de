#include "workers/models/answer.h"

#include "workers/kernels/random.h"

const Field MAX_TOKENS_FIELD = {
    .name = "max_tokens", .type = "integer", .min = 1, .max = 32768, .fallback = "1024", .help = "the longest answer"};
const Field TOKEN_TEMPERATURE_FIELD = {
    .name = "temperature", .type = "number", .max = 10, .fallback = "0", .help = "0 always takes the likeliest token"};
const Field REPETITION_PENALTY_FIELD = {.name = "repetition_penalty",
                                        .type = "number",
                                        .min = 0.1,
                                        .max = 10,
                                        .fallback = "1",
                                        .help = "above 1, discourages tokens that the answer already has"};

bool writer_load(Writer *writer, const Model *model, Error *error) {
    const char *folder = model->tokenizer_folder;
    writer->tokenizer = tokenizer_open(folder, error);
    if (!writer->tokenizer) return false;
    if (tokenizer_size(writer->tokenizer) > writer->model.embeddings.rows)
        return refuse(error, "the tokenizer in %s has %d ids, but the model's embed_tokens has %d rows", folder,
                      tokenizer_size(writer->tokenizer), writer->model.embeddings.rows);
    int32_t end_of_turn = tokenizer_added_id(writer->tokenizer, END_OF_TURN);
    token_ids_add(&writer->stops, end_of_turn);
    return end_of_turn >= 0 || refuse(error, "the tokenizer in %s lacks the added token " END_OF_TURN, folder);
}

void writer_release(Writer *writer) {
    transformer_release(&writer->model.transformer);
    tokenizer_close(&writer->tokenizer);
    token_ids_clear(&writer->stops);
}

int answer_begin(Answer *answer, const Writer *writer, Attempt *attempt, TokenIds *prompt) {
    int limit = json_int(attempt->job, "max_tokens", 0);
    if (!attempt_resumes(attempt)) return limit;
    const Blob *saved = checkpoint_tensor(attempt->request, "ids", DTYPE_I32, ANY, 1);
    int count = saved ? saved->shape.sizes[0] : 0;
    for (int i = 0; i < count && i + 1 < limit; i++) {
        int32_t id = ((const int32_t *)saved->data)[i];
        if (id < 0 || id >= writer->model.embeddings.rows) break;
        size_t size;
        const char *bytes = tokenizer_bytes(writer->tokenizer, id, &size);
        text_stream_skip(&answer->stream, bytes, size);
        token_ids_add(&answer->ids, id);
        token_ids_add(prompt, id);
    }
    if (!saved || answer->ids.count != count) attempt_reject_checkpoint(attempt);
    return limit - answer->ids.count;
}

static int32_t choose_token(const Answer *answer, Attempt *attempt, Tensor logits) {
    OWNED Tensor written = tensor_indices(attempt->ops, answer->ids.ids, answer->ids.count);
    OWNED Tensor chosen = tensor_new_typed(attempt->ops, DTYPE_I32, 1, 1);
    op_choose_token(attempt->ops, chosen, logits,
                    (TokenChoice){
                        .temperature = (float)json_number(attempt->job, "temperature", 0),
                        .repetition_penalty = (float)json_number(attempt->job, "repetition_penalty", 1),
                        .penalised = written,
                        .stream = random_stream(attempt_seed(attempt), DRAW_TOKEN),
                        .position = answer->ids.count,
                    });
    int32_t id;
    tensor_download(attempt->ops, chosen, &id);
    return id;
}

static bool is_stop(const Writer *writer, int32_t id) {
    for (int i = 0; i < writer->stops.count; i++)
        if (writer->stops.ids[i] == id) return true;
    return false;
}

void answer_extend(Answer *answer, const Writer *writer, Attempt *attempt, Tensor hidden) {
    OWNED Tensor logits = linear_apply(attempt->ops, hidden, &writer->model.head, (Epilogue){0});
    int32_t id = choose_token(answer, attempt, logits);
    token_ids_add(&answer->ids, id);
    attempt_trace_matrix(attempt, "hidden", -1, hidden);
    attempt_trace_matrix(attempt, "logits", -1, logits);
    attempt_trace_values(attempt, "text_ids", &id, DTYPE_I32, SHAPE(1));

    int count = answer->ids.count, limit = json_int(attempt->job, "max_tokens", 0);
    answer->finished = is_stop(writer, id) || count == limit;
    size_t size;
    const char *bytes = tokenizer_bytes(writer->tokenizer, id, &size);
    attempt_progress(attempt, "token", count, limit, -1);
    text_stream_write(&answer->stream, attempt, bytes, size, answer->finished);
    if (answer->finished && !is_stop(writer, id))
        attempt_notice(attempt, "the answer was cut at max_tokens, %d", limit);
    OWNED Tensor ids = tensor_indices(attempt->ops, answer->ids.ids, count);
    if (answer->finished)
        attempt_finish(attempt);
    else
        attempt_checkpoint(attempt, (double)count / limit, &(NamedTensor){"ids", ids}, 1);
}
