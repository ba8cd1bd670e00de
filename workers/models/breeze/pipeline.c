// The decode loop of `speak`. For each frame, the text role's backbone samples the first code, and the head role's
// depth decoder samples the others. In both roles the segments are parallel calls, so they share batches.
#include "workers/models/breeze/pipeline.h"

// It goes to the head role as a column of integers, with the backbone's hidden state.
typedef struct {
    Order order;
    int32_t frame, first_code;
} FrameOrder;

enum { FRAME_ORDER_ROWS = sizeof(FrameOrder) / sizeof(int32_t) };

// What the parallel calls of one attempt share in the text role.
typedef struct {
    const Backbone *backbone;
    Tensor voice;       // [rows, width]; absent until an order has it
    int orders, pieces; // the parcels that calls have taken, and those that they have sent to the vae role
    Logprobs logprobs;  // those that have yet to be sent. A job that keeps them has one order at a time
} Generator;

// The order that one call is serving.
typedef struct {
    Order order;
    int index;      // of the call
    TokenIds codes; // [frames, codebooks]
    Request request;
} Generation;

static Request guided_request(const Job *job, Sequence *positive, Sequence *negative) {
    return (Request){{positive, breeze_branches(job) > 1 ? negative : NULL}, .guidance.scale = (float)job->cfg};
}

// Each code has a draw of its own, so it does not matter which role makes it, or when.
static Sampling code_sampling(const Job *job, Order order, int frame, int codebook, Tensor mask) {
    Sampling sampling = job_sampling(job, frame * MAX_CODEBOOKS + codebook);
    sampling.stream = (uint64_t)order.stream[1] << 32 | order.stream[0];
    sampling.mask = mask;
    return sampling;
}

static int count_frames(const Generator *generator, const Generation *generation) {
    return generation->codes.count / generator->backbone->sizes.codebooks;
}

// A voice is its transcript, its frames and a closing frame. It has arrived before any order that has it, so no other
// call runs meanwhile.
static Tensor receive_voice(Attempt *attempt, const Backbone *backbone) {
    BreezeSizes sizes = backbone->sizes;
    OWNED Tensor voice = attempt_receive(attempt, "voice_text", UNNUMBERED, DTYPE_F32, ANY, sizes.width);
    OWNED Tensor frames = attempt_receive(attempt, "voice_frames", UNNUMBERED, DTYPE_I32, ANY, sizes.codebooks);
    if (attempt_failed(attempt)) return (Tensor){0};
    attempt_enter_quietly(attempt, "backbone");
    OWNED_IDS TokenIds codes = {0};
    frames_download(attempt->ops, frames, &codes);
    for (int k = 0; k < sizes.codebooks; k++) token_ids_add(&codes, backbone->eos_code);
    OWNED Tensor embeddings = backbone_embed_frames(attempt->ops, backbone, codes.ids, codes.count / sizes.codebooks);
    tensor_append_rows(attempt->ops, &voice, embeddings);
    return tensor_move(&voice);
}

// Gives each branch the voice, whose KV pages the prefix cache shares, and then its own text.
static bool receive_order(Attempt *attempt, Generator *generator, Generation *generation) {
    BreezeSizes sizes = generator->backbone->sizes;
    Request *request = &generation->request;
    int number = generator->orders++;
    if (!attempt_receive_ints(attempt, "order", number, (int32_t *)&generation->order, ORDER_ROWS)) return false;
    if (generation->order.has_voice && !tensor_present(generator->voice))
        generator->voice = receive_voice(attempt, generator->backbone);
    Tensor voice = generation->order.has_voice ? generator->voice : (Tensor){0};
    for (int branch = 0; branch < request_branches(request); branch++) {
        OWNED Tensor text =
            attempt_receive(attempt, branch == POSITIVE ? "positive" : "negative", number, DTYPE_F32, ANY, sizes.width);
        if (attempt_failed(attempt)) return false;
        if (text.rows == 0) return fault(&attempt->error, "another worker sent no text for order %d", number);
        if (!check_context(attempt, text.rows, voice.rows)) return false;
        sequence_append_prompt(request->branches[branch], NULL, voice);
        sequence_append_embeddings(request->branches[branch], text);
    }
    if (generation->order.is_traced)
        trace_matrix(attempt, "prompt_embeds", UNNUMBERED, request->branches[POSITIVE]->embeddings);
    OWNED Tensor so_far = attempt_receive(attempt, "so_far", number, DTYPE_I32, ANY, sizes.codebooks);
    if (!attempt_failed(attempt)) frames_download(attempt->ops, so_far, &generation->codes);
    return !attempt_failed(attempt);
}

// Runs the backbone on all the segment's frames from number `first` on, and on any prompt that is still pending.
static bool sample_first_code(Attempt *attempt, const Generator *generator, Generation *generation, int first) {
    Ops *ops = attempt->ops;
    BreezeSizes sizes = generator->backbone->sizes;
    Request *request = &generation->request;
    const TokenIds *codes = &generation->codes;
    attempt_enter(attempt, "backbone");
    OWNED Tensor frames = frames_upload(ops, codes, sizes), mask = unused_codes_mask(ops, sizes, request->head);
    if (frames.rows > first) {
        OWNED Tensor embeddings =
            backbone_embed_frames(ops, generator->backbone, codes->ids + first * sizes.codebooks, frames.rows - first);
        for (int branch = 0; branch < request_branches(request); branch++)
            sequence_append_embeddings(request->branches[branch], embeddings);
    }
    request->sampling = code_sampling(attempt->job, generation->order, frames.rows, 0, mask);
    request->sampling.penalised = tensor_cols(frames, 0, 1);
    if (!attempt_run(attempt, request)) return false;
    if (!generation->order.is_traced) return true;
    for (int branch = 0; branch < request_branches(request); branch++)
        trace_matrix(attempt, branch == POSITIVE ? "backbone_hidden" : "negative_hidden", UNNUMBERED,
                     request->branches[branch]->output);
    trace_matrix(attempt, "logits", UNNUMBERED, request->branches[POSITIVE]->logits);
    return true;
}

// Has the head role's call of the same index sample the frame's other codes. Returns the frame, I32 [1, codebooks].
static Tensor complete_frame(Attempt *attempt, const Generator *generator, const Generation *generation) {
    const Request *request = &generation->request;
    FrameOrder order = {generation->order, count_frames(generator, generation), request->token};
    OWNED Tensor numbers = tensor_upload(attempt->ops, &order, DTYPE_I32, FRAME_ORDER_ROWS, 1);
    OWNED Tensor hidden = {0}; // [branches, width]
    for (int branch = 0; branch < request_branches(request); branch++)
        tensor_append_rows(attempt->ops, &hidden, request->branches[branch]->output);
    attempt_send(attempt, ROLE_HEAD, generation->index, TENSORS({"hidden", hidden}, {"order", numbers}));
    return attempt_receive_reply(attempt, ROLE_HEAD, "frame", generation->index, DTYPE_I32, 1,
                                 generator->backbone->sizes.codebooks);
}

static void emit_frames(Attempt *attempt, Generator *generator, Order order, Tensor frames, SegmentStatus status) {
    logprobs_send(attempt, ROLE_VAE, generator->pieces, generator->logprobs);
    logprobs_clear(&generator->logprobs);
    frames_send(attempt, generator->pieces++, order.segment, frames, status);
}

// Frames that came with the order, from a checkpoint, are prefilled with its prompt.
static void generate(Attempt *attempt, Generator *generator, Generation *generation) {
    BreezeSizes sizes = generator->backbone->sizes;
    const TokenIds *tokens = &generation->request.branches[POSITIVE]->tokens;
    int prompt_length = tokens->count, max_frames = job_max_tokens(attempt->job, prompt_length, BREEZE_CONTEXT);
    while (count_frames(generator, generation) < max_frames) {
        if (!sample_first_code(attempt, generator, generation, tokens->count - prompt_length)) return;
        if (generation->request.token == sizes.vocabulary) break; // the end of speech
        OWNED Tensor frame = complete_frame(attempt, generator, generation);
        if (!logprobs_receive(attempt, generation->index, &generator->logprobs)) return;
        frames_download(attempt->ops, frame, &generation->codes);
        emit_frames(attempt, generator, generation->order, frame, SEGMENT_OPEN);
    }
    OWNED Tensor none = tensor_new_typed(attempt->ops, DTYPE_I32, 0, sizes.codebooks);
    bool is_cut = count_frames(generator, generation) >= max_frames;
    emit_frames(attempt, generator, generation->order, none, is_cut ? SEGMENT_CUT : SEGMENT_ENDED);
}

static void serve_orders(Attempt *attempt, void *context, int index) {
    Generator *generator = context;
    const LanguageModel *language = &generator->backbone->language;
    while (!attempt_failed(attempt)) {
        OWNED_SEQUENCE Sequence positive = sequence_new(attempt->ops, language);
        OWNED_SEQUENCE Sequence negative = sequence_new(attempt->ops, language);
        Generation generation = {.index = index, .request = guided_request(attempt->job, &positive, &negative)};
        generation.request.head = &language->head;
        generation.request.logprobs = &generator->logprobs;
        if (receive_order(attempt, generator, &generation)) generate(attempt, generator, &generation);
        token_ids_clear(&generation.codes);
    }
}

static int count_segments(Attempt *attempt) {
    Prose prose = {0};
    book_split(&prose, attempt->job, &attempt->error);
    int count = prose.count;
    prose_clear(&prose);
    return count;
}

void breeze_run_backbone(Attempt *attempt, void *self) {
    const Backbone *backbone = self;
    int at_once = min_int(segments_at_once(attempt->job), count_segments(attempt));
    size_t memory = sequence_memory(attempt->ops, &backbone->language, BREEZE_CONTEXT, PREFILL_ROWS);
    if (!attempt_admit(attempt, memory * at_once * breeze_branches(attempt->job))) return;
    Generator generator = {backbone, .logprobs = logprobs_begin(attempt)};
    attempt_in_parallel(attempt, serve_orders, &generator, at_once);
    tensor_free(&generator.voice);
    logprobs_clear(&generator.logprobs);
}

// The depth decoder's sequence is the backbone's hidden state, and then the frame's codes.
static bool decode_frame(Attempt *attempt, const DepthDecoder *decoder, int index, Tensor mask) {
    BreezeSizes sizes = decoder->sizes;
    int branches = breeze_branches(attempt->job);
    FrameOrder given;
    OWNED Tensor hidden = attempt_receive(attempt, "hidden", index, DTYPE_F32, branches, sizes.width);
    if (!attempt_receive_ints(attempt, "order", index, (int32_t *)&given, FRAME_ORDER_ROWS)) return false;
    int32_t codes[MAX_CODEBOOKS] = {given.first_code};
    if (codes[0] < 0 || codes[0] >= sizes.codebook_size || given.frame < 0 || given.frame >= BREEZE_CONTEXT)
        return fault(&attempt->error, "another worker sent code %d for frame %d", codes[0], given.frame);

    attempt_enter(attempt, "depth decoder");
    OWNED_SEQUENCE Sequence positive = sequence_new(attempt->ops, &decoder->language);
    OWNED_SEQUENCE Sequence negative = sequence_new(attempt->ops, &decoder->language);
    OWNED_LOGPROBS Logprobs logprobs = logprobs_begin(attempt);
    Request request = guided_request(attempt->job, &positive, &negative);
    request.logprobs = &logprobs;
    for (int branch = 0; branch < branches; branch++)
        sequence_append_embeddings(request.branches[branch], tensor_rows(hidden, branch, 1));
    for (int k = 1; k < sizes.codebooks; k++) {
        for (int branch = 0; branch < branches; branch++)
            sequence_append_token(request.branches[branch], (k - 1) * sizes.vocabulary + codes[k - 1]);
        request.head = &decoder->heads[k];
        request.sampling = code_sampling(attempt->job, given.order, given.frame, k, mask);
        if (!attempt_run(attempt, &request)) return false;
        if (given.order.is_traced && given.frame == 0)
            trace_matrix(attempt, "depth_logits", UNNUMBERED, positive.logits);
        codes[k] = request.token;
    }
    OWNED Tensor frame = tensor_upload(attempt->ops, codes, DTYPE_I32, 1, sizes.codebooks);
    logprobs_send(attempt, ROLE_TEXT, index, logprobs);
    attempt_send(attempt, ROLE_TEXT, index, TENSORS({"frame", frame}));
    return true;
}

static void decode_frames(Attempt *attempt, void *self, int index) {
    const DepthDecoder *decoder = self;
    OWNED Tensor mask = unused_codes_mask(attempt->ops, decoder->sizes, &decoder->heads[1]);
    while (decode_frame(attempt, decoder, index, mask)) continue;
}

void breeze_run_depth_decoder(Attempt *attempt, void *self) {
    if (attempt_admit(attempt, 0)) attempt_in_parallel(attempt, decode_frames, self, segments_at_once(attempt->job));
}
