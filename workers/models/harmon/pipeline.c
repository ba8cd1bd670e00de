// The vision, text and vae roles' parts of Harmon's tasks. In `imagine` and `edit`, vision and text serve the rounds of
// pipeline_head.c until they are dropped.
#include "workers/formats/image/resize.h"
#include "workers/models/common/image/preview.h"
#include "workers/models/harmon/harmon.h"

enum { PADDING_GREY = 127 };

// The guidance branches share the encoder's pass. With no token known its output is the same for every job, so the
// first round's comes from the encoder cache.
static void encode_round(Attempt *attempt, const MarEncoder *encoder, Tensor positions, Tensor tokens, Tensor known) {
    Ops *ops = attempt->ops;
    static const Digest ENCODING_KEY = {"first round's enc"}, LLM_IN_KEY = {"first round's llm_in"};
    bool is_first = tokens.rows == 0;
    attempt_enter(attempt, "encoder");
    OWNED Tensor encoding = {0}, llm_in = {0};
    if (is_first) {
        encoding = attempt_find_encoded(attempt, ENCODING_KEY, NULL);
        llm_in = attempt_find_encoded(attempt, LLM_IN_KEY, NULL);
    }
    if (!tensor_present(encoding)) encoding = mar_encode(ops, encoder, positions, tokens, known);
    if (!tensor_present(llm_in)) llm_in = mar_project_to_text(ops, encoder, encoding);
    if (is_first) {
        attempt_keep_encoded(attempt, (EncoderOutput){ENCODING_KEY, .output = encoding});
        attempt_keep_encoded(attempt, (EncoderOutput){LLM_IN_KEY, .output = llm_in});
    }
    harmon_trace_round(attempt, "enc", encoding);
    harmon_trace_round(attempt, "llm_in", llm_in);
    attempt_send(attempt, ROLE_TEXT, UNNUMBERED, TENSORS({"llm_in", llm_in}));
    attempt_send(attempt, ROLE_HEAD, UNNUMBERED, TENSORS({"enc", encoding}));
}

static size_t round_memory(const MarEncoder *encoder, const Job *job) {
    return transformer_memory(&encoder->transformer, encoder->sizes.buffer_rows + grid_count(harmon_canvas(job)));
}

static void encode_rounds(Attempt *attempt, const MarEncoder *encoder) {
    PatchGrid grid = harmon_canvas(attempt->job);
    OWNED Tensor positions = mar_positions(attempt->ops, encoder->position_table, encoder->sizes, grid);
    while (attempt_yield(attempt)) {
        OWNED Tensor tokens = attempt_receive(attempt, "tokens", UNNUMBERED, DTYPE_F32, ANY, encoder->sizes.channels);
        OWNED Tensor known = attempt_receive(attempt, "positions", UNNUMBERED, DTYPE_I32, tokens.rows, 1);
        if (!attempt_failed(attempt)) encode_round(attempt, encoder, positions, tokens, known);
    }
}

void harmon_imagine_vision(Attempt *attempt, void *self) {
    const MarEncoder *encoder = &((const HarmonVision *)self)->encoder;
    if (attempt_admit(attempt, round_memory(encoder, attempt->job))) encode_rounds(attempt, encoder);
}

// Appends a guidance branch's prompt, which is from the job's `field`. Returns the memory that the branch needs with
// `rows` more tokens.
static size_t append_prompt(Attempt *attempt, const TextModel *text, Sequence *branch, const char *field,
                            const char *request, int rows) {
    OWNED_JSON cJSON *turns = cJSON_CreateArray();
    cJSON_AddItemToArray(turns, chat_turn("user", request));
    chat_ids(text->tokenizer, attempt, turns, 0, &branch->tokens);
    int length = branch->tokens.count;
    if (length + rows > text->language.context)
        refuse_field(
            &attempt->error, field,
            "%s takes %d positions and the picture %d more, past the model's context of %d; shorten one of them", field,
            length, rows, text->language.context);
    return sequence_memory(attempt->ops, &text->language, length + rows, max_int(rows, PREFILL_ROWS));
}

// Runs a round's rows after each branch's prompt, and then forgets them. The branches are unpadded sequences of one
// pass. Its hidden states are the result, so lm_head is never read.
static void run_round(Attempt *attempt, Sequence *const *branches, int count, Tensor *llm_in) {
    attempt_enter(attempt, "language model");
    int rows = llm_in->rows;
    for (int i = 0; i < count; i++) sequence_append_embeddings(branches[i], *llm_in);
    tensor_free(llm_in);
    BatchEntry entry = {.rows = rows, .outputs = rows};
    OWNED Tensor llm_out = sequences_forward(branches, (BatchEntry[]){entry, entry}, count);
    for (int i = 0; i < count; i++) {
        sequence_truncate(branches[i], branches[i]->tokens.count - rows);
        harmon_trace_round(attempt, i ? "llm_out_neg" : "llm_out", tensor_rows(llm_out, i * rows, rows));
    }
    attempt_send(attempt, ROLE_HEAD, UNNUMBERED, TENSORS({"llm_out", llm_out}));
}

void harmon_imagine_text(Attempt *attempt, void *self) {
    const HarmonText *text = self;
    const Job *job = attempt->job;
    int count = harmon_branches(job), rows = grid_count(harmon_canvas(job)) + text->sizes.buffer_rows;
    bool has_negative = job->negative_prompt && *job->negative_prompt;
    OWNED_SEQUENCE Sequence conditional = sequence_new(attempt->ops, &text->model.language);
    OWNED_SEQUENCE Sequence unconditional = sequence_new(attempt->ops, &text->model.language);
    OWNED_TEXT char *request = must_format("Generate an image: %s", job->prompt);
    size_t memory = append_prompt(attempt, &text->model, &conditional, "prompt", request, rows);
    if (count > 1)
        memory += append_prompt(attempt, &text->model, &unconditional, "negative_prompt",
                                has_negative ? job->negative_prompt : HARMON_DEFAULT_NEGATIVE, rows);
    else if (has_negative)
        attempt_notice(attempt, "negative_prompt has no effect when cfg is 1");
    if (!attempt_admit(attempt, memory)) return;
    trace_ids(attempt, "prompt_ids", conditional.tokens.ids, conditional.tokens.count);
    if (count > 1) trace_ids(attempt, "negative_ids", unconditional.tokens.ids, unconditional.tokens.count);

    // The engine prefills the prompts, so the negative one comes from the prefix cache like any other.
    Request prefill = {.branches = {&conditional, count > 1 ? &unconditional : NULL}};
    attempt_enter(attempt, "prompt");
    attempt_run(attempt, &prefill);

    // A round is long, so it takes a step of its own outside the engine's batches, which answers can interrupt.
    while (attempt_yield(attempt)) {
        OWNED Tensor llm_in = attempt_receive(attempt, "llm_in", UNNUMBERED, DTYPE_F32, ANY, text->sizes.text_width);
        if (attempt_failed(attempt)) return;
        if (llm_in.rows == 0 || llm_in.rows > rows)
            fault(&attempt->error, "another worker sent %d rows for a grid that cannot have them", llm_in.rows);
        else
            run_round(attempt, prefill.branches, count, &llm_in);
    }
}

// attempt_admit for encoding the job's pictures, one at a time.
static bool admit_pictures(Attempt *attempt, const HarmonVision *vision) {
    const Job *job = attempt->job;
    size_t most = transformer_memory(&vision->encoder.transformer, vision->encoder.sizes.buffer_rows);
    for (int index = 0, width, height; pictures_size(attempt, index, &width, &height); index++) {
        size_t decoded = (size_t)4 * width * height;
        if (job->image_size) width = height = job->image_size;
        width = min_int(job->width ? job->width : width, MAX_SIDE);
        height = min_int(job->height ? job->height : height, MAX_SIDE);
        size_t needed = decoded + autoencoder_memory(&vision->vae, (size_t)width * height, 3);
        if (needed > most) most = needed;
    }
    return attempt_admit(attempt, most);
}

// The picture's scaled latent.
static FeatureMap encode_latent(Attempt *attempt, const HarmonVision *vision, const Picture *picture, int index) {
    FeatureMap map = pictures_upload(attempt->ops, picture, PLAIN_PIXELS);
    pictures_trace(attempt, "pixels", index, map);
    pictures_autoencode(attempt, &vision->vae, &map, "vae_enc_mid", index);
    op_scale(attempt->ops, map.values, map.values, HARMON_LATENT_SCALE);
    pictures_trace(attempt, "input_latent", index, map);
    return map;
}

// The models were trained on squares, so a picture of another shape is padded to one.
static bool send_start(Attempt *attempt, const HarmonVision *vision) {
    PictureSize canvas = {attempt->job->image_size, attempt->job->image_size};
    attempt_enter(attempt, "picture encoder");
    OWNED_PICTURE Picture picture = {0};
    if (!pictures_read(attempt, 0, ALPHA_OVER_WHITE, &picture) ||
        !inpainting_begin(attempt, &picture, canvas, harmon_canvas(attempt->job), FRAMING_PADDED))
        return false;
    OWNED_MAP FeatureMap latent = encode_latent(attempt, vision, &picture, 0);
    attempt_send(attempt, ROLE_HEAD, UNNUMBERED, TENSORS({"start", latent.values}));
    return !attempt_failed(attempt);
}

void harmon_edit_vision(Attempt *attempt, void *self) {
    const HarmonVision *vision = self;
    size_t side = (size_t)attempt->job->image_size;
    size_t for_vae = autoencoder_memory(&vision->vae, side * side, 3),
           for_round = round_memory(&vision->encoder, attempt->job);
    if (inpainting_admit(attempt, for_vae > for_round ? for_vae : for_round) && send_start(attempt, vision))
        encode_rounds(attempt, &vision->encoder);
}

// The language model's input embeddings for one of a question's pictures.
static Tensor embed_picture(Attempt *attempt, const void *self, int index, PatchGrid *grid) {
    const MarEncoder *encoder = &((const HarmonVision *)self)->encoder;
    OWNED_PICTURE Picture picture = {0};
    if (!pictures_read(attempt, index, ALPHA_OVER_WHITE, &picture) ||
        !picture_resize_padded(&picture, attempt->job->image_size, PADDING_GREY, &attempt->error))
        return (Tensor){0};
    *grid = harmon_grid(picture.height, picture.width);
    OWNED_MAP FeatureMap latent = encode_latent(attempt, self, &picture, index);
    OWNED Tensor positions = mar_positions(attempt->ops, encoder->position_table, encoder->sizes, *grid);
    OWNED Tensor encoding = mar_encode(attempt->ops, encoder, positions, latent.values, (Tensor){0});
    Tensor llm_in = mar_project_to_text(attempt->ops, encoder, encoding);
    trace_matrix(attempt, "enc", index, encoding);
    trace_matrix(attempt, "llm_in", index, llm_in);
    return llm_in;
}

void harmon_ask_vision(Attempt *attempt, void *self) {
    int count = attempt->job->images.count;
    if (!admit_pictures(attempt, self) || count == 0) return;
    OWNED Tensor llm_in = {0}; // [pictures * rows, text width]
    for (int index = 0; index < count; index++) {
        if (index > 0 && !attempt_yield(attempt)) return;
        attempt_progress(attempt, "picture", index + 1, count, UNKNOWN_FRACTION);
        OWNED Tensor one = pictures_encode_cached(attempt, embed_picture, self, index, NULL, NULL);
        if (attempt_failed(attempt)) return;
        if (index == 0) llm_in = tensor_new(attempt->ops, count * one.rows, one.cols);
        op_copy(attempt->ops, tensor_rows(llm_in, index * one.rows, one.rows), one);
    }
    attempt_send(attempt, ROLE_TEXT, UNNUMBERED, TENSORS({"llm_in", llm_in}));
}

void harmon_ask_text(Attempt *attempt, void *self) {
    const HarmonText *text = self;
    int pictures = attempt->job->images.count, side = attempt->job->image_size;
    int rows = grid_count(harmon_grid(side, side)) + text->sizes.buffer_rows;
    OWNED_JSON cJSON *turns = chat_turns_in_parts(attempt, "\n");
    OWNED_IDS TokenIds prompt = {0};
    if (attempt_failed(attempt) || !chat_ids(text->model.tokenizer, attempt, turns, rows, &prompt) ||
        !answer_admit(attempt, &text->model, prompt.count))
        return;
    OWNED Tensor llm_in = {0};
    if (pictures > 0)
        llm_in = attempt_receive(attempt, "llm_in", UNNUMBERED, DTYPE_F32, pictures * rows, text->sizes.text_width);
    answer_prompt(attempt, &text->model, &prompt, llm_in);
}

// The job's width or height, or else the picture's own, rounded down.
static int reconstructed_side(Attempt *attempt, const char *field, int given, int own) {
    int side = given ? given : own / HARMON_PATCH * HARMON_PATCH;
    if (side < HARMON_PATCH || side > MAX_SIDE)
        refuse(&attempt->error, "the picture's %s is %d, outside %d to %d; give --%s", field, own, HARMON_PATCH,
               MAX_SIDE, field);
    return side;
}

void harmon_reconstruct_vision(Attempt *attempt, void *self) {
    if (!admit_pictures(attempt, self)) return;
    attempt_progress(attempt, "picture", 1, 1, UNKNOWN_FRACTION);
    attempt_enter(attempt, "picture encoder");
    OWNED_PICTURE Picture picture = {0};
    if (!pictures_read(attempt, 0, ALPHA_OVER_WHITE, &picture)) return;
    int width = reconstructed_side(attempt, "width", attempt->job->width, picture.width);
    int height = reconstructed_side(attempt, "height", attempt->job->height, picture.height);
    if (attempt_failed(attempt) || !picture_resize(&picture, width, height, FILTER_BICUBIC, &attempt->error)) return;
    OWNED_MAP FeatureMap latent = encode_latent(attempt, self, &picture, 0);
    pictures_send_map(attempt, ROLE_VAE, "latent", UNNUMBERED, latent);
}

// Where a picture keeps its own size, the vision role's estimate for encoding it stands for decoding too.
static void receive_and_decode(Attempt *attempt, const HarmonVae *vae) {
    size_t tokens = (size_t)grid_count(harmon_canvas(attempt->job));
    if (!attempt_admit(attempt, autoencoder_memory(&vae->decoder, tokens, (size_t)vae->channels))) return;
    OWNED_MAP FeatureMap map = pictures_receive_map(attempt, "latent", UNNUMBERED, vae->channels);
    if (attempt_failed(attempt)) return;
    attempt_enter(attempt, "picture decoder");
    op_scale(attempt->ops, map.values, map.values, 1 / HARMON_LATENT_SCALE);
    tensor_file_keep(attempt, (TensorFile){.latent = map});
    pictures_autoencode(attempt, &vae->decoder, &map, "vae_dec_mid", UNNUMBERED);
    pictures_trace(attempt, "image", 0, map);
    if (job_inpaints(attempt->job))
        inpainting_output(attempt, map, ROUNDED_BYTES, FRAMING_PADDED);
    else
        pictures_output(attempt, map, ROUNDED_BYTES);
    attempt_finish(attempt);
}

void harmon_decode_latent(Attempt *attempt, void *self) {
    JobPalette state = {0};
    attempt->preview_state = &state;
    receive_and_decode(attempt, self);
    attempt->preview_state = NULL;
    palette_free(&state.palette);
}

// The palette is fitted again each time that the known tokens have doubled, so a job pays for only a few fits.
bool harmon_preview(void *self, const Attempt *attempt, const Message *checkpoint, Picture *picture) {
    const HarmonVae *vae = self;
    JobPalette *state = attempt->preview_state;
    PatchGrid grid = harmon_canvas(attempt->job);
    const Blob *tokens = checkpoint_tensor(checkpoint, "tokens", DTYPE_F32, ANY, vae->channels);
    if (!state || !tokens) return false;
    const Blob *positions = checkpoint_tensor(checkpoint, "positions", DTYPE_I32, tokens->shape.sizes[0], 1);
    if (!positions || !picture_allocate(picture, grid.cols, grid.rows, &(Error){0})) return false;
    Scattering known = {grid.cols, grid.rows, vae->channels, tokens->data, positions->data, tokens->shape.sizes[0]};
    if (!job_palette_update(state, attempt->ops, &vae->decoder, known, 1 / HARMON_LATENT_SCALE)) return false;
    palette_paint(&state->palette, picture, known);
    return true;
}
