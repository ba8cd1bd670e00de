#include "workers/models/common/work.h"
#include "workers/models/harmon/harmon.h"

#define BRANCHES "(1 + (cfg > 1))"
// With step_annealing, they fall to five.
#define SAMPLER_STEPS "(or(diffusion_timesteps, diffusion_steps) * (1 - step_annealing / 2) + 2.5 * step_annealing)"
// The share of the drawn tokens that is unknown in the average round: 2 / pi under the cosine schedule.
#define UNKNOWN_SHARE "(0.64 + 0.16 * order.staged)"
// A mask is taken to mark a quarter of its picture.
#define EDITED_SHARE "or(strength, 1) * (1 - 0.75 * mask)"

enum { PATCH_PIXELS = HARMON_PATCH * HARMON_PATCH };

static int table_rows(const Model *model, const char *name) {
    const StoredTensor *table = tensor_index_find(&model->files->index, name);
    return table ? table->shape.sizes[1] : 0;
}

static int buffer_rows(const Model *model) {
    return table_rows(model, "mar.encoder_pos_embed_learned") - table_rows(model, "mar.diffusion_pos_embed_learned");
}

// Its last layer makes only keys and values, a sixth of its work, for all but the round's new tokens.
static Stack mar_decoder(const Model *model) {
    Stack stack = stack_named(model, "mar.decoder_blocks.");
    stack.parameters *= (stack.layers - 5.0 / 6) / max_int(stack.layers, 1);
    stack.pair_flops *= (stack.layers - 1.0) / max_int(stack.layers, 1);
    return stack;
}

// `pixels` and `drawn_share`, of the tokens, are formulas.
static void describe_rounds(const Model *model, cJSON *description, const char *task, const char *pixels,
                            const char *drawn_share) {
    TaskWork work = work_begin(description, task, NULL);
    OWNED_TEXT char *all = must_format("%d + %s / %d", buffer_rows(model), pixels, PATCH_PIXELS);
    OWNED_TEXT char *drawn = must_format("%s / %d * %s", pixels, PATCH_PIXELS, drawn_share);
    OWNED_TEXT char *known = must_format("%s - %s * " UNKNOWN_SHARE, all, drawn);
    OWNED_TEXT char *rounds = must_format("min(steps, %s)", drawn), *passes = must_format("%s * " BRANCHES, rounds);
    work_add_passes(work, stack_named(model, "mar.encoder_blocks."), known, rounds);
    work_add_passes(work, stack_named(model, "llm.model.layers."), known, passes);
    work_add_passes(work, mar_decoder(model), all, passes);
    double sampler = parameters_named(model, "mar.diffloss.");
    work_add_flops(work, 2 * sampler, "%s * " BRANCHES " * " SAMPLER_STEPS, drawn);
    work_add_reads(work, sampler, "%s * " SAMPLER_STEPS, rounds);
    work_add_float_flops(work, decoder_pixel_flops(model, "vae.decoder.", HARMON_PATCH), "%s", pixels);
}

void harmon_describe_work(const Model *model, cJSON *description) {
    describe_rounds(model, description, "imagine", "width * height", "1");
    describe_rounds(model, description, "edit", "image_size * image_size", EDITED_SHARE);
    OWNED_TEXT char *rows = must_format("%d + image_size * image_size / %d", buffer_rows(model), PATCH_PIXELS);
    TaskWork work = work_of_answer(description, stack_named(model, "llm.model.layers."),
                                   parameters_named(model, "llm.model.embed_tokens."), rows);
    work_add_passes(work, stack_named(model, "mar.encoder_blocks."), rows, "images");
    work_add_float_flops(work, decoder_pixel_flops(model, "vae.encoder.", HARMON_PATCH),
                         "images * image_size * image_size");
}
