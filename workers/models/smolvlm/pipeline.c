// SmolVLM's tasks: the vision role encodes each picture, and the text role answers or scores.
#include <string.h>

#include "workers/models/smolvlm/smolvlm.h"

// Tiles share a pass up to so many patches. More would gain no speed, and would take memory.
enum { PATCHES_AT_ONCE = 4608 };

static int tiles_at_once(const SmolVision *vision) {
    return min_int(max_int(PATCHES_AT_ONCE / vision->siglip.positions.rows.rows, 1), SIGLIP_MAX_BATCH);
}

static Tensor encode_picture(Attempt *attempt, const void *self, int index, PatchGrid *grid) {
    const SmolVision *vision = self;
    OWNED_PICTURE Picture tiles = {0};
    if (!pictures_read(attempt, index, ALPHA_OVER_WHITE, &tiles)) return (Tensor){0};
    *grid = processor_grid(&vision->processor, attempt->job->image_size, tiles.width, tiles.height);
    if (!smolvlm_split(vision, attempt->job->image_size, &tiles, &attempt->error)) return (Tensor){0};
    int total = grid_count(*grid) + 1, side = tiles.width, tokens = vision->processor.tile_tokens;
    Tensor embeddings = tensor_new(attempt->ops, total * tokens, vision->connector.weight.rows);
    for (int first = 0, count; first < total && !attempt_failed(attempt); first += count) {
        count = min_int(tiles_at_once(vision), total - first);
        attempt_progress(attempt, "tile", first + 1, total, UNKNOWN_FRACTION);
        Picture batch = {side, count * side, .rgb = tiles.rgb + (size_t)3 * first * side * side};
        OWNED_MAP FeatureMap pixels = pictures_upload(attempt->ops, &batch, vision->processor.scale);
        trace_tensor(attempt, "pixels", index, pixels.values, SHAPE(count, side, side, 3));
        OWNED Tensor patches = siglip_encode(attempt->ops, &vision->siglip, pixels, count);
        trace_matrix(attempt, "vit_out", index, patches);
        smolvlm_connect(attempt->ops, vision, tensor_rows(embeddings, first * tokens, count * tokens), patches);
    }
    trace_matrix(attempt, "vit_embeds", index, embeddings);
    return embeddings;
}

static bool admit_pictures(Attempt *attempt, const SmolVision *vision) {
    size_t tokens = 0, most = 0, tile_bytes = (size_t)3 * vision->processor.tile_side * vision->processor.tile_side;
    for (int index = 0, width, height; pictures_size(attempt, index, &width, &height); index++) {
        int tiles = grid_count(processor_grid(&vision->processor, attempt->job->image_size, width, height)) + 1;
        int patches = min_int(tiles, tiles_at_once(vision)) * vision->siglip.positions.rows.rows;
        size_t memory = (size_t)4 * width * height + 3 * tiles * tile_bytes +
                        2 * transformer_memory(&vision->siglip.transformer, patches);
        if (memory > most) most = memory;
        tokens += (size_t)tiles * vision->processor.tile_tokens;
    }
    if (tokens < (size_t)vision->context) return attempt_admit(attempt, most);
    return refuse(&attempt->error,
                  "the pictures take %zu positions, past the model's context of %d; lower image_size, or give fewer",
                  tokens, vision->context);
}

void smolvlm_encode_pictures(Attempt *attempt, void *self) {
    if (!admit_pictures(attempt, self)) return;
    for (int index = 0; index < attempt->job->images.count; index++) {
        PatchGrid grid;
        OWNED Tensor embeddings = pictures_encode_cached(attempt, encode_picture, self, index, NULL, &grid);
        OWNED Tensor sides = tensor_indices(attempt->ops, (int32_t[]){grid.rows, grid.cols}, 2);
        attempt_send(attempt, ROLE_TEXT, index, TENSORS({"embeddings", embeddings}, {"grid", sides}));
        if (!attempt_yield(attempt)) return;
    }
}

// Spells each picture's place out as a label and placeholders for each of its tiles.
static TokenIds tokenize(Attempt *attempt, const SmolText *text, const MarkedText *prompt, const PatchGrid *grids) {
    TokenIds ids = {0};
    OWNED_MARKED_TEXT MarkedText pending = {0};
    size_t taken = 0;
    for (const PatchGrid *grid = grids; grid < grids + attempt->job->images.count; grid++) {
        size_t tag = prompt_find(prompt, PICTURE_TAG, taken);
        marked_text_add_part(&pending, prompt, taken, tag);
        for (int tile = 0, tiles = grid_count(*grid); tile <= tiles; tile++) {
            if (tile > 0 && tile % grid->cols == 0) marked_text_add(&pending, tile == tiles ? "\n\n" : "\n", false);
            OWNED_TEXT char *label = tile == tiles ? must_copy(AROUND_TILE "<global-img>")
                                                   : must_format(AROUND_TILE "<row_%d_col_%d>", tile / grid->cols + 1,
                                                                 tile % grid->cols + 1);
            marked_text_add(&pending, label, false);
            prompt_encode_before_picture(text->model.tokenizer, attempt, &pending, text->processor.tile_tokens, &ids);
        }
        marked_text_add(&pending, AROUND_TILE, false);
        taken = tag + strlen(PICTURE_TAG);
    }
    marked_text_add_part(&pending, prompt, taken, prompt->size);
    prompt_encode(text->model.tokenizer, attempt, &pending, &ids);
    return ids;
}

// Only the vision role knows the pictures' shapes, so they may fill the context. For the fewest positions that they can
// take, each counts as lying flat, and as its thumbnail alone where its file is not at hand.
static bool admit_prompt(Attempt *attempt, const SmolText *text, const MarkedText *prompt) {
    PatchGrid grids[MAX_INPUT_PICTURES] = {0};
    for (int i = 0, width, height; pictures_size(attempt, i, &width, &height); i++)
        grids[i] =
            processor_grid(&text->processor, attempt->job->image_size, max_int(width, height), min_int(width, height));
    OWNED_IDS TokenIds least = tokenize(attempt, text, prompt, grids);
    if (attempt->job->images.count == 0) return answer_admit(attempt, &text->model, least.count);
    const LanguageModel *language = &text->model.language;
    if (least.count >= language->context)
        return refuse(
            &attempt->error,
            "prompt, with its images, takes at least %d positions, which fill the model's context of %d; shorten it",
            least.count, language->context);
    OWNED_IDS TokenIds given = {0};
    if (job_scores(attempt->job) && !answer_given_tokens(attempt, &text->model, &given)) return false;
    return attempt_admit(attempt, sequence_memory(attempt->ops, language, language->context, PREFILL_ROWS) +
                                      (given.count > 0 ? score_memory(&language->head) : 0) +
                                      2 * sizeof(float) * language->context * language->embeddings.cols);
}

void smolvlm_answer(Attempt *attempt, void *self) {
    const SmolText *text = self;
    OWNED_MARKED_TEXT MarkedText prompt = {0};
    if (!chat_render_with_pictures(attempt, text->model.template, &prompt) || !admit_prompt(attempt, text, &prompt))
        return;
    PatchGrid grids[MAX_INPUT_PICTURES] = {0};
    OWNED Tensor embeddings = {0};
    for (int i = 0; i < attempt->job->images.count; i++) {
        int32_t sides[2], most = ceil_div(MAX_IMAGE_SIZE, text->processor.tile_side) + 1;
        if (!attempt_receive_ints(attempt, "grid", i, sides, 2)) return;
        grids[i] = (PatchGrid){min_int(max_int(sides[0], 0), most), min_int(max_int(sides[1], 0), most)};
        int rows = (grid_count(grids[i]) + 1) * text->processor.tile_tokens;
        OWNED Tensor picture =
            attempt_receive(attempt, "embeddings", i, DTYPE_F32, rows, text->model.language.embeddings.cols);
        if (attempt_failed(attempt)) return;
        tensor_append_rows(attempt->ops, &embeddings, picture);
    }
    OWNED_IDS TokenIds ids = tokenize(attempt, text, &prompt, grids);
    answer_prompt(attempt, &text->model, &ids, embeddings);
}
