// LlamaGen's `imagine` and `score`, in the vision and text roles. The autoencoder's parts are in common/image/vq.c.
#include "workers/models/common/kept_logprobs.h"
#include "workers/models/llamagen/llamagen.h"

enum { T5_END_ID = 1 };

static size_t caption_memory(Attempt *attempt, const LlamaGenVision *vision) {
    if (vision->t5_folder) return transformer_memory(&vision->t5.transformer, vision->config.caption_slots);
    fault(&attempt->error, "the model's " T5_FOLDER " has gone; put it back and retry the job");
    return 0;
}

// A job that 0.1.0 queued keeps that release's picture, which was drawn from whatever was left of the prompt.
static bool tokenize_caption(Attempt *attempt, const LlamaGenVision *vision, TokenIds *ids) {
    const Job *job = attempt->job;
    OWNED_TEXT char *caption = vision->t5_folder ? caption_clean(vision->rules, job->prompt, &attempt->error) : NULL;
    if (!caption) return false;
    if (!*caption && *job->prompt && !job->predates_a_field)
        return refuse(
            &attempt->error,
            "nothing is left of the prompt once it is cleaned as the model's captions were; write it in English");
    unigram_encode(vision->tokenizer, caption, ids);
    int room = vision->config.caption_slots - 1;
    if (ids->count > room && !((const LlamaGenParams *)job->params)->truncate && !job->predates_a_field)
        return refuse(
            &attempt->error,
            "prompt takes %d tokens, past the model's context of %d; shorten it, or set truncate to use its start",
            ids->count, room);
    ids->count = min_int(ids->count, room);
    token_ids_add(ids, T5_END_ID);
    return true;
}

static void send_caption(Attempt *attempt, const LlamaGenVision *vision, TokenIds ids) {
    int slots = vision->config.caption_slots;
    attempt_enter(attempt, "caption");
    if (attempt->job->control_tokens)
        attempt_notice(attempt, "control_tokens has no effect, since a caption is cleaned of all markup");
    OWNED Tensor features =
        t5_encode(attempt->ops, &vision->t5, ids.ids, ids.count, vision->config.is_original ? 0 : slots);
    OWNED Tensor length = tensor_indices(attempt->ops, &ids.count, 1);
    trace_ids(attempt, "prompt_ids", ids.ids, ids.count);
    trace_matrix(attempt, "text_features", UNNUMBERED, tensor_rows(features, 0, ids.count));
    attempt_send(attempt, ROLE_TEXT, UNNUMBERED, TENSORS({"features", features}, {"length", length}));
}

void llamagen_encode_caption(Attempt *attempt, void *self) {
    size_t memory = caption_memory(attempt, self);
    OWNED_IDS TokenIds ids = {0};
    if (tokenize_caption(attempt, self, &ids) && attempt_admit(attempt, memory)) send_caption(attempt, self, ids);
}

void llamagen_encode_for_score(Attempt *attempt, void *self) {
    const LlamaGenVision *vision = self;
    Vq encoder = vision->encoder;
    encoder.default_side = vision->config.side;
    size_t for_caption = vision->config.reads_captions ? caption_memory(attempt, vision) : 0;
    OWNED_IDS TokenIds ids = {0};
    if (vision->config.reads_captions && !tokenize_caption(attempt, vision, &ids)) return;
    if (!attempt_admit(attempt, for_caption + vq_encoding_memory(attempt, &encoder))) return;
    if (vision->config.reads_captions) send_caption(attempt, vision, ids);
    vq_send_input_codes(attempt, &encoder);
}

static Conditioning condition(Attempt *attempt, const LlamaGen *model) {
    const LlamaGenParams *params = attempt->job->params;
    if (!model->config.reads_captions) return llamagen_embed_class(attempt->ops, model, params->class);
    int32_t length;
    OWNED Tensor features = attempt_receive(attempt, "features", UNNUMBERED, DTYPE_F32, ANY, model->null_caption.cols);
    if (!attempt_receive_ints(attempt, "length", UNNUMBERED, &length, 1)) return (Conditioning){0};
    if (length >= 1 && features.rows <= model->config.caption_slots &&
        (features.rows == length || features.rows - 1 == length))
        return llamagen_embed_caption(attempt->ops, model, features, length);
    fault(&attempt->error, "another worker sent a caption of the wrong length");
    return (Conditioning){0};
}

// How many of a picture's first codes are sampled with CFG.
static int guided_codes(const Job *job, int total) {
    const LlamaGenParams *params = job->params;
    if (job->cfg <= 1) return 0;
    return params->cfg_interval < 0 ? total : min_int(params->cfg_interval + 2, total);
}

// Samples the next code.
static bool sample_code(Attempt *attempt, Sequence *conditional, Sequence *unconditional, Speculation *speculation,
                        Logprobs *logprobs, int32_t *code) {
    const Job *job = attempt->job;
    const Linear *head = &conditional->model->head;
    int side = speculation->side, token = speculation->codes->count, codes = head->weight.rows;
    bool is_guided = token < guided_codes(job, side * side);
    speculation->end = is_guided ? guided_codes(job, side * side) : side * side;
    bool traces_probabilities = token == 0 && attempt_is_traced(attempt) && job->temperature > 0;
    OWNED Tensor probabilities = traces_probabilities ? tensor_new(attempt->ops, 1, codes) : (Tensor){0};
    Request request = {{conditional, is_guided ? unconditional : NULL},
                       .guidance.scale = (float)job->cfg,
                       .head = head,
                       .sampling = vq_sampling(job, token),
                       .speculation = speculation,
                       .logprobs = logprobs};
    request.sampling.probabilities = probabilities;
    if (!attempt_run(attempt, &request)) return false;
    *code = request.token;
    if (token < side + 2) trace_matrix(attempt, "hidden", UNNUMBERED, conditional->output);
    if (token < 2 && is_guided) trace_matrix(attempt, "hidden_uncond", UNNUMBERED, unconditional->output);
    if (token == 0) trace_tensor(attempt, "logits.first", UNNUMBERED, conditional->logits, SHAPE(codes));
    if (traces_probabilities) trace_tensor(attempt, "probs.first", UNNUMBERED, probabilities, SHAPE(codes));
    if (token == side * side - 1) trace_tensor(attempt, "logits.last", UNNUMBERED, conditional->logits, SHAPE(codes));
    return true;
}

void llamagen_generate(Attempt *attempt, void *self) {
    const LlamaGen *model = self;
    Ops *ops = attempt->ops;
    int side = vq_side(attempt, model->config.side) / model->config.patch, total = side * side;
    OWNED_IDS TokenIds codes = {0};
    checkpoint_load_ids(attempt, "codes", total, model->gpt.embeddings.rows, &codes);
    OWNED_LOGPROBS Logprobs logprobs = logprobs_begin(attempt);
    logprobs_restore(attempt, codes.count, &logprobs);
    size_t branch_memory = sequence_memory(ops, &model->gpt, model->config.caption_slots + total, PREFILL_ROWS);
    if (!attempt_admit(attempt, guided_codes(attempt->job, total) ? 2 * branch_memory : branch_memory)) return;

    __attribute__((cleanup(conditioning_free))) Conditioning prefix = condition(attempt, model);
    if (attempt_failed(attempt)) return;
    trace_matrix(attempt, "prefix", UNNUMBERED, tensor_rows(prefix.conditional, 0, prefix.length));
    int rows = codes.count == 0 ? prefix.conditional.rows : prefix.length;
    OWNED_SEQUENCE Sequence conditional = llamagen_sequence(ops, model, tensor_rows(prefix.conditional, 0, rows), side);
    OWNED_SEQUENCE Sequence unconditional =
        llamagen_sequence(ops, model, tensor_rows(prefix.unconditional, 0, rows), side);
    sequence_append(&conditional, codes.ids, codes.count);
    sequence_append(&unconditional, codes.ids, codes.count);

    Speculation speculation = vq_speculation(attempt, &codes, side, 0);
    while (codes.count < total) {
        attempt_enter(attempt, "tokens");
        int32_t code;
        if (!sample_code(attempt, &conditional, &unconditional, &speculation, &logprobs, &code)) return;
        token_ids_add(&codes, code);
        llamagen_append_code(&conditional, prefix.length, code);
        llamagen_append_code(&unconditional, prefix.length, code);
        attempt_progress_in_grid(attempt, codes.count, side, (double)codes.count / total);
        logprobs_checkpoint_ids(attempt, (double)codes.count / total, "codes", &codes,
                                logprobs_first(logprobs, codes.count));
    }

    OWNED Tensor grid = tensor_upload(ops, codes.ids, DTYPE_I32, side, side);
    trace_tensor(attempt, "image_ids", 0, grid, SHAPE(total));
    tensor_file_keep(attempt, (TensorFile){logprobs, .codes = codes.ids, SHAPE(side, side)});
    vq_send_picture(attempt, 0, grid);
    vq_send_end(attempt);
}

// Reads the codes of the job's file, and returns how many there are across.
static int read_given_codes(Attempt *attempt, const LlamaGen *model, TokenIds *codes) {
    const Job *job = attempt->job;
    TensorFileLayout layout = {"[height, width]", SHAPE(1, 1), SHAPE(MAX_CODES_ACROSS, MAX_CODES_ACROSS),
                               model->gpt.head.weight.rows};
    Shape shape = tensor_file_read_ids(attempt, layout, codes);
    if (shape.sizes[0] != shape.sizes[1])
        refuse(&attempt->error, "the file's codes are %d x %d, and this model's pictures are square", shape.sizes[1],
               shape.sizes[0]);
    if (job->width || job->height)
        refuse(&attempt->error, "width and height are for a picture, and codes have their own size; leave them out");
    return shape.sizes[0];
}

void llamagen_score(Attempt *attempt, void *self) {
    const LlamaGen *model = self;
    const Linear *head = &model->gpt.head;
    OWNED_IDS TokenIds codes = {0};
    if (!score_check_choice(attempt)) return;
    bool has_file = attempt->job->tensors.count > 0;
    int side = has_file ? read_given_codes(attempt, model, &codes)
                        : vq_side(attempt, model->config.side) / model->config.patch;
    size_t memory = sequence_memory(attempt->ops, &model->gpt, model->config.caption_slots + side * side, PREFILL_ROWS);
    if (!attempt_admit(attempt, memory + score_memory(head))) return;
    if (!has_file && !vq_receive_input_codes(attempt, 0, side, head->weight.rows, &codes)) return;

    __attribute__((cleanup(conditioning_free))) Conditioning prefix = condition(attempt, model);
    if (attempt_failed(attempt)) return;
    OWNED_SEQUENCE Sequence sequence = llamagen_sequence(attempt->ops, model, prefix.conditional, side);
    OWNED_LOGPROBS Logprobs logprobs = {.is_wanted = true};
    // The prefix may have a row that only the first code sees.
    if (!score_tokens(attempt, &sequence, head, 0, codes.ids, 1, &logprobs)) return;
    llamagen_append_code(&sequence, prefix.length, codes.ids[0]);
    if (score_tokens(attempt, &sequence, head, 0, codes.ids + 1, codes.count - 1, &logprobs))
        score_finish(attempt, &logprobs);
}
