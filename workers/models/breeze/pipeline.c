// The decode loop of `speak`. For each frame, the text role's backbone samples the first code, and the head role's
// depth decoder samples the others. In both roles the segments are parallel calls, so they share batches.
#include "workers/models/breeze/pipeline.h"

#include "workers/kernels/random.h"

// The rows of the tensor `order`, which goes to the head role with the backbone's hidden state.
enum { INFO_SEGMENT, INFO_FRAME, INFO_FIRST_CODE, INFO_IS_TRACED, INFO_ROWS };

// What the parallel calls of one attempt share in the text role.
typedef struct {
    const Backbone *backbone;
    SpeechState *speech;
    Tensor voice;     // [rows, width]: what every prompt starts with; absent while there is no voice
    int next_segment; // the first that no call has taken
} Generator;

static Request guided_request(const Job *job, Sequence *positive, Sequence *negative) {
    return (Request){{positive, breeze_branches(job) > 1 ? negative : NULL}, .guidance.scale = (float)job->cfg};
}

// Each code has a draw of its own, so it does not matter which role makes it, or when.
static Sampling code_sampling(const Job *job, int segment, int frame, int codebook, Tensor mask) {
    Sampling sampling = job_sampling(job, frame * MAX_CODEBOOKS + codebook);
    if (segment > 0) sampling.stream ^= random_stream((uint64_t)segment, RANDOM_ORDER);
    sampling.mask = mask;
    return sampling;
}

// A voice is its transcript, its frames and a closing frame.
static Tensor receive_voice(Attempt *attempt, const Backbone *backbone, const SpeechState *speech) {
    BreezeSizes sizes = backbone->sizes;
    OWNED Tensor voice = attempt_receive(attempt, "voice_text", UNNUMBERED, DTYPE_F32, ANY, sizes.width);
    OWNED Tensor frames = speech->has_reference
                              ? attempt_receive(attempt, "voice_frames", UNNUMBERED, DTYPE_I32, ANY, sizes.codebooks)
                              : frames_upload(attempt->ops, &speech->voice, sizes);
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
static bool receive_prompt(Attempt *attempt, const Generator *generator, int segment, Request *request) {
    for (int branch = 0; branch < request_branches(request); branch++) {
        OWNED Tensor text = attempt_receive(attempt, branch == POSITIVE ? "positive" : "negative", segment, DTYPE_F32,
                                            ANY, generator->backbone->sizes.width);
        if (attempt_failed(attempt)) return false;
        if (text.rows == 0) return fault(&attempt->error, "another worker sent no text for segment %d", segment);
        if (!speech_check_context(generator->speech, attempt, text.rows, generator->voice.rows)) return false;
        sequence_append_prompt(request->branches[branch], NULL, generator->voice);
        sequence_append_embeddings(request->branches[branch], text);
    }
    if (segment == generator->speech->voice_segment)
        trace_matrix(attempt, "prompt_embeds", UNNUMBERED, request->branches[POSITIVE]->embeddings);
    return true;
}

// Runs the backbone on all the segment's frames from number `first` on, and on any prompt that is still pending.
static bool sample_first_code(Attempt *attempt, const Generator *generator, int segment, int first, Request *request) {
    Ops *ops = attempt->ops;
    BreezeSizes sizes = generator->backbone->sizes;
    const TokenIds *codes = &speech_slot(generator->speech, segment)->codes;
    attempt_enter(attempt, "backbone");
    OWNED Tensor frames = frames_upload(ops, codes, sizes), mask = unused_codes_mask(ops, sizes, request->head);
    if (frames.rows > first) {
        OWNED Tensor embeddings =
            backbone_embed_frames(ops, generator->backbone, codes->ids + first * sizes.codebooks, frames.rows - first);
        for (int branch = 0; branch < request_branches(request); branch++)
            sequence_append_embeddings(request->branches[branch], embeddings);
    }
    request->sampling = code_sampling(attempt->job, segment, frames.rows, 0, mask);
    request->sampling.penalised = tensor_cols(frames, 0, 1);
    if (!attempt_run(attempt, request)) return false;
    if (segment != generator->speech->voice_segment) return true;
    for (int branch = 0; branch < request_branches(request); branch++)
        trace_matrix(attempt, branch == POSITIVE ? "backbone_hidden" : "negative_hidden", UNNUMBERED,
                     request->branches[branch]->output);
    trace_matrix(attempt, "logits", UNNUMBERED, request->branches[POSITIVE]->logits);
    return true;
}

// Has the head role's call of the same index sample the frame's other codes. Returns the frame, I32 [1, codebooks].
static Tensor complete_frame(Attempt *attempt, const SpeechState *speech, int segment, int index,
                             const Request *request) {
    int frame = speech_frames(speech, segment);
    int32_t values[INFO_ROWS] = {segment, frame, request->token, segment == speech->voice_segment && frame == 0};
    OWNED Tensor info = tensor_indices(attempt->ops, values, INFO_ROWS), hidden = {0}; // [branches, width]
    for (int branch = 0; branch < request_branches(request); branch++)
        tensor_append_rows(attempt->ops, &hidden, request->branches[branch]->output);
    attempt_send(attempt, ROLE_HEAD, index, TENSORS({"hidden", hidden}, {"order", info}));
    return attempt_receive_reply(attempt, ROLE_HEAD, "frame", index, DTYPE_I32, 1, speech->sizes.codebooks);
}

static void emit_frames(Attempt *attempt, SpeechState *speech, int segment, Tensor frames, SegmentStatus status) {
    speech_extend(speech, attempt->ops, segment, frames, status);
    logprobs_send(attempt, ROLE_VAE, speech->parcels, speech->logprobs);
    logprobs_clear(&speech->logprobs);
    frames_send(attempt, speech->parcels++, segment, frames, status);
}

// Frames that a checkpoint has left in the segment's slot are prefilled with its prompt.
static void generate_segment(Attempt *attempt, const Generator *generator, int segment, int index) {
    const Backbone *backbone = generator->backbone;
    SpeechState *speech = generator->speech;
    OWNED_SEQUENCE Sequence positive = sequence_new(attempt->ops, &backbone->language);
    OWNED_SEQUENCE Sequence negative = sequence_new(attempt->ops, &backbone->language);
    Request request = guided_request(attempt->job, &positive, &negative);
    request.head = &backbone->language.head;
    request.logprobs = &speech->logprobs;
    if (!receive_prompt(attempt, generator, segment, &request)) return;

    int prompt_length = positive.tokens.count, max_frames = job_max_tokens(attempt->job, prompt_length, BREEZE_CONTEXT);
    while (speech_frames(speech, segment) < max_frames) {
        if (!sample_first_code(attempt, generator, segment, positive.tokens.count - prompt_length, &request)) return;
        if (request.token == backbone->sizes.vocabulary) break; // the end of speech
        OWNED Tensor frame = complete_frame(attempt, speech, segment, index, &request);
        if (!logprobs_receive(attempt, index, &speech->logprobs)) return;
        emit_frames(attempt, speech, segment, frame, SEGMENT_OPEN);
    }
    OWNED Tensor none = tensor_new_typed(attempt->ops, DTYPE_I32, 0, backbone->sizes.codebooks);
    bool is_cut = speech_frames(speech, segment) >= max_frames;
    emit_frames(attempt, speech, segment, none, is_cut ? SEGMENT_CUT : SEGMENT_ENDED);
}

static void generate_segments(Attempt *attempt, void *context, int index) {
    Generator *generator = context;
    SpeechState *speech = generator->speech;
    while (generator->next_segment < speech->prose.count) {
        int segment = generator->next_segment++;
        if (!speech_has_ended(speech, segment)) generate_segment(attempt, generator, segment, index);
        if (attempt_failed(attempt)) return;
        slot_clear(speech_slot(speech, segment));
    }
}

void breeze_run_backbone(Attempt *attempt, void *self) {
    const Backbone *backbone = self;
    OWNED_SPEECH SpeechState speech = {0};
    if (!speech_begin(&speech, attempt, backbone->sizes)) return;
    int at_once = min_int(segments_at_once(attempt->job), speech.prose.count);
    size_t memory = sequence_memory(attempt->ops, &backbone->language, BREEZE_CONTEXT, PREFILL_ROWS);
    if (!attempt_admit(attempt, memory * at_once * breeze_branches(attempt->job))) return;

    if (speech.clones_own_voice && !speech_has_ended(&speech, speech.voice_segment))
        generate_segment(attempt, &(Generator){backbone, .speech = &speech}, speech.voice_segment, 0);
    OWNED Tensor voice = {0};
    if (speech.has_reference || speech.clones_own_voice) voice = receive_voice(attempt, backbone, &speech);
    attempt_in_parallel(attempt, generate_segments, &(Generator){backbone, &speech, voice, speech.current}, at_once);
}

// The depth decoder's sequence is the backbone's hidden state, and then the frame's codes.
static bool decode_frame(Attempt *attempt, const DepthDecoder *decoder, int index, Tensor mask) {
    BreezeSizes sizes = decoder->sizes;
    int branches = breeze_branches(attempt->job);
    int32_t info[INFO_ROWS];
    OWNED Tensor hidden = attempt_receive(attempt, "hidden", index, DTYPE_F32, branches, sizes.width);
    if (!attempt_receive_ints(attempt, "order", index, info, INFO_ROWS)) return false;
    int32_t codes[MAX_CODEBOOKS] = {info[INFO_FIRST_CODE]};
    if (codes[0] < 0 || codes[0] >= sizes.codebook_size || info[INFO_FRAME] < 0 || info[INFO_FRAME] >= BREEZE_CONTEXT)
        return fault(&attempt->error, "another worker sent code %d for frame %d", codes[0], info[INFO_FRAME]);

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
        request.sampling = code_sampling(attempt->job, info[INFO_SEGMENT], info[INFO_FRAME], k, mask);
        if (!attempt_run(attempt, &request)) return false;
        if (info[INFO_IS_TRACED]) trace_matrix(attempt, "depth_logits", UNNUMBERED, positive.logits);
        codes[k] = request.token;
    }
    OWNED Tensor frame = tensor_upload(attempt->ops, codes, DTYPE_I32, 1, sizes.codebooks);
    logprobs_send(attempt, ROLE_TEXT, index, logprobs);
    attempt_send(attempt, ROLE_TEXT, index, TENSORS({"frame", frame}));
    return true;
}

// The head role never learns that the speech has ended, so this goes on until the attempt is dropped.
static void decode_frames(Attempt *attempt, void *self, int index) {
    const DepthDecoder *decoder = self;
    OWNED Tensor mask = unused_codes_mask(attempt->ops, decoder->sizes, &decoder->heads[1]);
    while (decode_frame(attempt, decoder, index, mask)) continue;
}

void breeze_run_depth_decoder(Attempt *attempt, void *self) {
    if (attempt_admit(attempt, 0)) attempt_in_parallel(attempt, decode_frames, self, segments_at_once(attempt->job));
}
