#include "workers/models/common/work.h"
#include "workers/models/bagel/bagel.h"

// The share of the updates whose time is below an end of cfg_interval, which undoes timestep_shift.
#define BELOW(end) "cfg_interval." #end " / (timestep_shift - (timestep_shift - 1) * cfg_interval." #end ")"
#define GUIDED_PASSES "(cfg > 1) * (1 + (cfg_image > 1)) * (" BELOW(1) " - " BELOW(0) ")"
#define PASSES "max(steps - 1, 1) * (1 + " GUIDED_PASSES ") * (1 - 0.6 * taylorseer)"
// The size of an input picture is not known, so it is taken for a 4:3 one of the largest size.
#define INPUT_PIXELS "(0.75 * vae_max_size * vae_max_size)"
#define VIT_ROWS "(0.75 * vit_max_size * vit_max_size / 196)"

enum { VAE_DOWNSAMPLING = 8, TOKEN_AREA = TOKEN_PIXELS * TOKEN_PIXELS };

// A token goes through one of the two experts.
static Stack one_expert(const Model *model) {
    Stack stack = stack_named(model, "language_model.model.layers.");
    stack.parameters /= 2;
    return stack;
}

static TaskWork describe_flow(const Model *model, cJSON *description, const char *task, const char *pixels) {
    TaskWork work = work_begin(description, task, NULL);
    OWNED_TEXT char *tokens = must_format("%s / %d", pixels, TOKEN_AREA);
    work_add_passes(work, one_expert(model), tokens, PASSES);
    work_add_decoding(work, one_expert(model), "think * min(max_tokens, 200)", "1");
    work_add_float_flops(work, decoder_pixel_flops(model, "decoder.", VAE_DOWNSAMPLING), "%s", pixels);
    return work;
}

void bagel_describe_work(const Model *model, cJSON *description) {
    Stack expert = one_expert(model);
    describe_flow(model, description, "imagine", "width * height");
    TaskWork edit = describe_flow(model, description, "edit", INPUT_PIXELS);
    OWNED_TEXT char *context = must_format("images * (" VIT_ROWS " + " INPUT_PIXELS " / %d)", TOKEN_AREA);
    work_add_passes(edit, expert, context, "1");
    work_add_float_flops(edit, expert.pair_flops, "%s * " INPUT_PIXELS " / %d * " PASSES, context, TOKEN_AREA);
    TaskWork ask = work_of_answer(description, expert, parameters_named(model, "language_model.lm_head."), VIT_ROWS);
    work_add_passes(ask, stack_named(model, "vit_model.vision_model.encoder.layers."), VIT_ROWS, "images");
}
