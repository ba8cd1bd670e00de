#include "workers/models/common/image/vq.h"

#include <math.h>
#include <stdlib.h>

#include "workers/models/common/tensor_file.h"

#define CODEBOOK "%squantize.embedding.weight"

const Field *const VQ_DECODE_FIELDS[] = {TENSOR_FILE_FIELD("vae", "`codes`, [height, width]"), NULL};

const Field WINDOW_FIELD = {
    JOB(window, INTEGER), .max = MAX_WINDOW, .default_value = "0",
    .help = "codes that speculative decoding tries in one pass; 0 picks the fastest by timing",
    .if_unrecorded = "was made by latentd 0.1.0, which drew other codes from a seed, so the result will differ unless "
                     "its temperature is 0"};

static int count_levels(const WeightFiles *files, const VqLayout *layout) {
    return autoencoder_count_levels(&(Weights){.files = files}, layout->prefix, layout->names);
}

int vq_patch(const WeightFiles *files, const VqLayout *layout) {
    return 1 << (count_levels(files, layout) - 1);
}

int vq_codebook_size(const WeightFiles *files, const VqLayout *layout) {
    OWNED_TEXT char *name = must_format(CODEBOOK, layout->prefix);
    return weights_size(&(Weights){.files = files}, 0, name);
}

static Vq bind(Weights *weights, const VqLayout *layout, int default_side,
               void (*bind_half)(Autoencoder *, Weights *, AutoencoderLayout)) {
    Vq vq = {layout, .patch = vq_patch(weights->files, layout), .default_side = default_side, .scale = PLAIN_PIXELS};
    vq.codebook = weights_tensor(weights, SHAPE(ANY, ANY), CODEBOOK, layout->prefix);
    bind_half(&vq.network, weights,
              (AutoencoderLayout){layout->prefix, layout->names, count_levels(weights->files, layout),
                                  .latent_channels = vq.codebook.cols});
    return vq;
}

Vq vq_bind_encoder(Weights *weights, const VqLayout *layout, int default_side) {
    return bind(weights, layout, default_side, autoencoder_bind_encoder);
}

Vq vq_bind_decoder(Weights *weights, const VqLayout *layout, int default_side) {
    return bind(weights, layout, default_side, autoencoder_bind_decoder);
}

static int side_of(const Job *job, int default_side) {
    if (job->width) return job->width;
    return job->height ? job->height : default_side;
}

int vq_side(Attempt *attempt, int default_side) {
    int side = side_of(attempt->job, default_side);
    if (attempt->job->height && attempt->job->height != side)
        refuse(&attempt->error, "this model's pictures are square; give one of width and height, or make them equal");
    return side;
}

void vq_describe_side(cJSON *description, const char *task, int patch, int least, int most) {
    for (const char *const *name = LIST("width", "height"); *name; name++) {
        cJSON *field = described_field(description, task, *name);
        json_set_number(field, "multiple", patch);
        json_set_number(field, "min", least);
        json_set_number(field, "max", min_int(most, MAX_SIDE));
    }
}

void vq_describe_autoencoding(cJSON *description, int patch) {
    vq_describe_side(description, "reconstruct", patch, patch, MAX_CODES_ACROSS * patch);
    vq_describe_side(description, "encode", patch, patch, MAX_CODES_ACROSS * patch);
}

static int trace_number(const Vq *vq, int number) {
    return vq->layout->numbers_traces ? number : UNNUMBERED;
}

static void l2_normalise(Ops *ops, Tensor rows) {
    op_norm(ops, rows, rows, &(Norm){.epsilon = 1e-24F / (float)rows.cols, .rms = true}, (Modulation){0});
    op_scale(ops, rows, rows, 1 / sqrtf((float)rows.cols));
}

size_t vq_encoding_memory(Attempt *attempt, const Vq *encoder) {
    size_t side = (size_t)vq_side(attempt, encoder->default_side), largest = 0;
    if (job_picture_count(attempt->job) == 0) return 0;
    for (int index = 0, width, height; pictures_size(attempt, index, &width, &height); index++)
        if ((size_t)width * height > largest) largest = (size_t)width * height;
    return 4 * largest + autoencoder_memory(&encoder->network, side * side, 3);
}

static Tensor encode(Attempt *attempt, const void *self, int index, PatchGrid *grid) {
    (void)grid;
    const Vq *encoder = self;
    OWNED_PICTURE Picture picture = {0};
    if (!pictures_read(attempt, index, encoder->layout->over_white, &picture) ||
        !encoder->layout->crop(encoder, &picture, vq_side(attempt, encoder->default_side), &attempt->error))
        return (Tensor){0};
    Ops *ops = attempt->ops;
    int number = trace_number(encoder, index);
    OWNED_MAP FeatureMap map = pictures_upload(ops, &picture, encoder->scale);
    pictures_trace(attempt, "pixels", number, map);
    pictures_autoencode(attempt, &encoder->network, &map, encoder->layout->encoder_middle, number);
    pictures_trace(attempt, encoder->layout->encoded, number, map);
    OWNED Tensor codebook = tensor_new(ops, encoder->codebook.rows, encoder->codebook.cols);
    op_copy(ops, codebook, encoder->codebook);
    if (encoder->layout->has_unit_codes) {
        l2_normalise(ops, map.values);
        l2_normalise(ops, codebook);
    }
    Tensor codes = tensor_new_typed(ops, DTYPE_I32, map.height, map.width);
    op_nearest(ops, tensor_reshape(codes, map.values.rows, 1), map.values, codebook);
    if (encoder->layout->numbers_traces)
        trace_matrix(attempt, "input_codes", index, codes);
    else
        trace_tensor(attempt, "image_ids", index, codes, SHAPE(map.values.rows));
    return codes;
}

static Tensor encode_cached(Attempt *attempt, const Vq *encoder, int index) {
    OWNED_TEXT char *settings = must_format("%d", encoder->default_side);
    return pictures_encode_cached(attempt, encode, encoder, index, settings, NULL);
}

void vq_send_input_codes(Attempt *attempt, const Vq *encoder) {
    for (int index = 0, count = job_picture_count(attempt->job); index < count; index++) {
        attempt_progress(attempt, "picture", index + 1, count, UNKNOWN_FRACTION);
        OWNED Tensor codes = encode_cached(attempt, encoder, index);
        attempt_send(attempt, ROLE_TEXT, index, TENSORS({"codes", codes}));
        if (!attempt_yield(attempt)) return;
    }
}

void vq_encode_for_text(Attempt *attempt, void *self) {
    if (attempt_admit(attempt, vq_encoding_memory(attempt, self))) vq_send_input_codes(attempt, self);
}

bool vq_receive_input_codes(Attempt *attempt, int index, int side, int codebook_size, TokenIds *codes) {
    OWNED Tensor grid = attempt_receive(attempt, "codes", index, DTYPE_I32, side, side);
    if (attempt_failed(attempt)) return false;
    int first = codes->count;
    for (int i = 0; i < side * side; i++) token_ids_add(codes, 0);
    tensor_download(attempt->ops, grid, codes->ids + first);
    for (int i = first; i < codes->count; i++)
        if (codes->ids[i] < 0 || codes->ids[i] >= codebook_size)
            return fault(&attempt->error, "another worker sent a code that the codebook lacks");
    return !attempt_failed(attempt);
}

void vq_encode_and_send(Attempt *attempt, void *self) {
    if (!attempt_admit(attempt, vq_encoding_memory(attempt, self))) return;
    OWNED Tensor codes = encode_cached(attempt, self, 0);
    vq_send_picture(attempt, 0, codes);
    vq_send_end(attempt);
}

void vq_encode_to_file(Attempt *attempt, void *self) {
    if (!attempt_admit(attempt, vq_encoding_memory(attempt, self))) return;
    OWNED Tensor codes = encode_cached(attempt, self, 0);
    if (!attempt_failed(attempt)) tensor_file_output_codes(attempt, codes);
}

// A batch that 0.1.0 left half done goes on with the draws that its seeds named, under which guesses seldom survive.
Sampling vq_sampling(const Job *job, int position) {
    Sampling sampling = job_sampling(job, position);
    sampling.uses_gumbel = !job->predates_a_field;
    return sampling;
}

Speculation vq_speculation(const Attempt *attempt, const TokenIds *codes, int side, int32_t first_id) {
    int window = attempt_is_traced(attempt) || attempt->job->predates_a_field ? 1 : attempt->job->window;
    return (Speculation){window, side, first_id, codes, .end = side * side};
}

void vq_send_picture(Attempt *attempt, int number, Tensor codes) {
    attempt_send(attempt, ROLE_VAE, number, TENSORS({"codes", codes}));
}

void vq_send_end(Attempt *attempt) {
    attempt_send(attempt, ROLE_VAE, UNNUMBERED, TENSORS({"end", tensor_indices(attempt->ops, NULL, 0)}));
}

static Tensor look_up(const Vq *decoder, Ops *ops, Tensor codes) {
    Tensor latent = tensor_new(ops, codes.rows * codes.cols, decoder->codebook.cols);
    op_gather(ops, latent, decoder->codebook, tensor_reshape(codes, latent.rows, 1));
    if (decoder->layout->has_unit_codes) l2_normalise(ops, latent);
    return latent;
}

static void decode(Attempt *attempt, const Vq *decoder, Tensor codes, int number) {
    if (attempt_failed(attempt)) return;
    const VqLayout *layout = decoder->layout;
    attempt_enter(attempt, "picture decoder");
    OWNED_MAP FeatureMap map = {look_up(decoder, attempt->ops, codes), codes.rows, codes.cols};
    if (layout->latent) pictures_trace(attempt, layout->latent, trace_number(decoder, number), map);
    pictures_autoencode(attempt, &decoder->network, &map, layout->decoder_middle, trace_number(decoder, number));
    pictures_trace(attempt, "image", number, map);
    pictures_output(attempt, map, layout->byte_offset);
}

static bool admit_decoding(Attempt *attempt, const Vq *decoder, size_t codes) {
    return attempt_admit(attempt, autoencoder_memory(&decoder->network, codes, (size_t)decoder->codebook.cols));
}

static bool has_picture_or_end(const Attempt *attempt, const void *number) {
    return attempt_has(attempt, "codes", *(const int *)number) || attempt_has(attempt, "end", UNNUMBERED);
}

static void receive_and_decode(Attempt *attempt, const Vq *decoder) {
    size_t side = (size_t)(side_of(attempt->job, decoder->default_side) / decoder->patch);
    if (!admit_decoding(attempt, decoder, side * side)) return;
    for (int number = 0; attempt_wait(attempt, has_picture_or_end, &number); number++) {
        if (!attempt_has(attempt, "codes", number)) break;
        OWNED Tensor codes = attempt_receive(attempt, "codes", number, DTYPE_I32, ANY, ANY);
        if (codes.rows != codes.cols) fault(&attempt->error, "another worker sent codes that are not a square");
        decode(attempt, decoder, codes, number);
        attempt_yield(attempt);
    }
    OWNED Tensor end = attempt_receive(attempt, "end", UNNUMBERED, DTYPE_I32, 0, 1);
    attempt_finish(attempt);
}

void vq_receive_and_decode(Attempt *attempt, void *self) {
    JobPalette palette = {0};
    attempt->preview_state = &palette;
    receive_and_decode(attempt, self);
    attempt->preview_state = NULL;
    palette_free(&palette.palette);
}

void vq_decode_from_file(Attempt *attempt, void *self) {
    const Vq *decoder = self;
    int side = MAX_SIDE / decoder->patch;
    TensorFileLayout layout = {"[height, width]", SHAPE(1, 1), SHAPE(side, side), decoder->codebook.rows};
    if (!admit_decoding(attempt, decoder, shape_count(tensor_file_check(attempt, layout)))) return;
    OWNED Tensor codes = tensor_file_read_codes(attempt, layout);
    decode(attempt, decoder, codes, 0);
    attempt_finish(attempt);
}

bool vq_preview(void *decoder, const Attempt *attempt, const Message *checkpoint, Picture *picture) {
    const Vq *vq = decoder;
    JobPalette *own = attempt->preview_state;
    Ops *ops = attempt->ops;
    int side = side_of(attempt->job, vq->default_side) / vq->patch, channels = vq->codebook.cols;
    const Blob *saved = checkpoint_tensor(checkpoint, "codes", DTYPE_I32, ANY, 1);
    int count = saved ? min_int(saved->shape.sizes[0], side * side) : 0;
    if (!own || count == 0 || !picture_allocate(picture, side, side, &(Error){0})) return false;
    OWNED Tensor codes = tensor_indices(ops, saved->data, count), latent = look_up(vq, ops, codes);
    float *values = ops_host_alloc(ops, (size_t)count * channels, sizeof(float));
    if (!values) return false;
    tensor_download(ops, latent, values);
    OWNED_IDS TokenIds positions = {0};
    for (int i = 0; i < count; i++) token_ids_add(&positions, i);
    Scattering known = {min_int(count, side), ceil_div(count, side), channels, values, positions.ids, count};
    bool has_palette = job_palette_update(own, ops, &vq->network, known, 1);
    if (has_palette) palette_paint_in_order(&own->palette, picture, values, count);
    free(values);
    return has_palette;
}
