#include "workers/models/common/work.h"
#include "workers/models/breeze/model.h"

// Speech has about 15 bytes of text and 12.5 frames a second.
#define SEGMENTS "max(chapters / 170 * or(prose, contents > 0), 1)"
#define FRAMES "min(0.85 * chapters, max_tokens * " SEGMENTS ")"
#define BRANCHES "(1 + (cfg > 1))"
// A book's first segment is spoken alone, and the others eight sequences at a time.
#define STEPS FRAMES " / " SEGMENTS " * (1 + max((" SEGMENTS " - 1) * " BRANCHES " / 8, min(" SEGMENTS " - 1, 1)))"

// The published codec takes 5 GFLOP a frame, in f32.
enum { CODEC_FLOPS_A_WEIGHT = 44 };

void breeze_describe_work(const Model *model, cJSON *description) {
    Stack backbone = stack_named(model, "backbone_model.layers.");
    const StoredTensor *heads = tensor_index_find(&model->files->index, DEPTH_HEADS);
    double depth = parameters_named(model, "depth_decoder.model.layers.") * (heads ? heads->shape.sizes[0] : 0);
    TaskWork work = work_begin(description, "speak", &backbone);
    work_add_reads(work, backbone.parameters + depth, STEPS);
    work_add_flops(work, 2 * (backbone.parameters + depth), FRAMES " * " BRANCHES);
    work_add_flops(work, 2 * (backbone.parameters + parameters_named(model, "text_encoder.layers.")),
                   "(chapters + instruction) / 4 * " BRANCHES);
    work_add_float_flops(work, CODEC_FLOPS_A_WEIGHT * parameters_named(model, CODEC "decoder."), FRAMES);
}
