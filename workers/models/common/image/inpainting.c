#include "workers/models/common/image/inpainting.h"

#include <stdlib.h>

#include "workers/formats/image/mask.h"
#include "workers/formats/image/resize.h"

static PictureSize size_of(const Picture *picture) {
    return (PictureSize){picture->width, picture->height};
}

// Where the picture lies on the canvas.
static PictureRegion frame(PictureSize picture, PictureSize canvas, Framing framing) {
    if (framing == FRAMING_STRETCHED) return (PictureRegion){0, 0, canvas.width, canvas.height};
    double scale = fmin((double)canvas.width / picture.width, (double)canvas.height / picture.height);
    int width = max_int(1, (int)lrint(scale * picture.width)), height = max_int(1, (int)lrint(scale * picture.height));
    return (PictureRegion){(canvas.width - width) / 2, (canvas.height - height) / 2, width, height};
}

static size_t file_memory(InputFile file) {
    enum { COPIES = 3, BYTES_PER_PIXEL = 9 }; // of the file, on its way; and of RGBA, while it is turned upright
    int width, height;
    bool has_size = file.bytes && picture_file_size(file, &width, &height);
    return COPIES * file.size + (has_size ? (size_t)BYTES_PER_PIXEL * width * height : 0);
}

bool inpainting_admit(Attempt *attempt, size_t memory) {
    const Job *job = attempt->job;
    if (job->strength == 0)
        return refuse_field(&attempt->error, "strength", "a strength of 0 leaves nothing to redraw; raise it");
    if (job->mask.count > 0) memory += file_memory(job->mask.files[0]);
    return attempt_admit(attempt, memory + file_memory(job->images.files[0]));
}

static bool read_mask(const Job *job, const Picture *picture, Mask *mask, Error *error) {
    if (job->mask.count == 0) return true;
    if (!job->mask.files[0].bytes) return fault(error, "the mask did not come with the job");
    return mask_decode(job->mask.files[0], size_of(picture), mask, error);
}

bool inpainting_check_mask(const Job *job, Error *error) {
    OWNED_PICTURE Picture picture = {0};
    OWNED_MASK Mask mask = {0};
    return job->mask.count == 0 || (picture_file_decode(job->images.files[0], ALPHA_DROP, &picture, error) &&
                                    read_mask(job, &picture, &mask, error));
}

typedef struct {
    int first, count;
} Extent;

// Along one axis, the picture's pixels that a token's pixels are made from. In the padding that is the edge pixel.
static Extent source_of(Extent token, Extent framed, int pixels) {
    int64_t start = token.first - framed.first, end = start + token.count;
    int first = min_int(max_int((int)(start * pixels / framed.count), 0), pixels - 1);
    int last = min_int(max_int((int)((end * pixels - 1) / framed.count), 0), pixels - 1);
    return (Extent){first, last - first + 1};
}

// A token is redrawn if the mask touches any of its pixels, so that nothing of what was there stays known.
static void send_kept(Attempt *attempt, const Mask *mask, PictureRegion framed, PatchGrid grid, int side) {
    OWNED_IDS TokenIds kept = {0};
    for (int at = 0; mask->weights && at < grid_count(grid); at++) {
        Extent x = source_of((Extent){at % grid.cols * side, side}, (Extent){framed.left, framed.width}, mask->width);
        Extent y = source_of((Extent){at / grid.cols * side, side}, (Extent){framed.top, framed.height}, mask->height);
        if (!mask_touches(mask, (PictureRegion){x.first, y.first, x.count, y.count})) token_ids_add(&kept, at);
    }
    OWNED Tensor positions = tensor_indices(attempt->ops, kept.ids, kept.count);
    trace_ids(attempt, "kept", kept.ids, kept.count);
    attempt_send(attempt, ROLE_HEAD, UNNUMBERED, TENSORS({"kept", positions}));
}

static void send_file(Attempt *attempt, const char *name, InputFile file) {
    OWNED Tensor bytes = tensor_upload(attempt->ops, file.bytes, DTYPE_U8, 1, (int)file.size);
    attempt_send(attempt, ROLE_VAE, UNNUMBERED, TENSORS({name, bytes}));
}

bool inpainting_begin(Attempt *attempt, Picture *picture, PictureSize canvas, PatchGrid grid, Framing framing) {
    const Job *job = attempt->job;
    OWNED_MASK Mask mask = {0};
    if (!attempt_yield(attempt) || !read_mask(job, picture, &mask, &attempt->error)) return false;
    // A copy of the picture that was erased and then saved without its transparency would pass for a soft mask.
    if (mask.weights && mask_soft_share(&mask) > 1.0 / 3)
        attempt_notice(attempt, "much of the mask is grey, and blends the old picture with the new; if it was meant "
                                "to have transparency, save it again as a PNG");
    PictureRegion framed = frame(size_of(picture), canvas, framing);
    send_kept(attempt, &mask, framed, grid, canvas.width / grid.cols);
    send_file(attempt, "picture", job->images.files[0]);
    if (job->mask.count > 0) send_file(attempt, "mask", job->mask.files[0]);
    PictureRegion around = {-framed.left, -framed.top, canvas.width, canvas.height};
    return attempt_yield(attempt) &&
           picture_resize(picture, framed.width, framed.height, FILTER_BICUBIC, &attempt->error) &&
           picture_crop(picture, around, &attempt->error);
}

Tensor inpainting_receive_kept(Attempt *attempt) {
    return attempt_receive(attempt, "kept", UNNUMBERED, DTYPE_I32, ANY, 1);
}

// Points `file` at the bytes that it returns, which the caller frees. NULL means that the attempt has failed.
static char *receive_file(Attempt *attempt, const char *name, InputFile *file) {
    OWNED Tensor parcel = attempt_receive(attempt, name, UNNUMBERED, DTYPE_U8, 1, ANY);
    char *bytes = attempt_failed(attempt) ? NULL : ops_host_alloc(attempt->ops, (size_t)parcel.cols, 1);
    if (bytes) tensor_download(attempt->ops, parcel, bytes);
    file->bytes = (const uint8_t *)bytes;
    file->size = (size_t)parcel.cols;
    return bytes;
}

static bool receive_picture(Attempt *attempt, Picture *picture) {
    InputFile file = attempt->job->images.files[0];
    OWNED_TEXT char *bytes = receive_file(attempt, "picture", &file);
    AlphaRule alpha = attempt->job->alpha == JOB_ALPHA_DROP ? ALPHA_DROP : ALPHA_KEEP;
    return bytes && picture_file_decode(file, alpha, picture, &attempt->error);
}

static bool composite(Attempt *attempt, const Picture *drawn, Picture *picture) {
    InputFile file = attempt->job->mask.files[0];
    OWNED_TEXT char *bytes = receive_file(attempt, "mask", &file);
    OWNED_MASK Mask mask = {0};
    return bytes && mask_decode(file, size_of(picture), &mask, &attempt->error) &&
           mask_composite(&mask, drawn, picture, &attempt->error);
}

// A photograph takes seconds to decode, to resize and to encode. Each is a step of its own, so other jobs get turns.
void inpainting_output(Attempt *attempt, FeatureMap map, float byte_offset, Framing framing) {
    Error *error = &attempt->error;
    OWNED_PICTURE Picture drawn = {0}, picture = {0};
    if (!pictures_download(attempt, map, byte_offset, &drawn)) return;
    attempt_enter(attempt, "compositing");
    if (!receive_picture(attempt, &picture) || !attempt_yield(attempt) ||
        !picture_crop(&drawn, frame(size_of(&picture), size_of(&drawn), framing), error) ||
        !picture_resize(&drawn, picture.width, picture.height, FILTER_LANCZOS, error) || !attempt_yield(attempt))
        return;
    if (attempt->job->mask.count > 0 && !composite(attempt, &drawn, &picture)) return;
    if (attempt->job->mask.count == 0) picture_replace(&picture, &drawn);
    picture_free(&drawn);
    if (attempt_yield(attempt)) pictures_emit(attempt, &picture);
}
