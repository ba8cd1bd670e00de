#include "workers/describe/dry_run.h"

#include "workers/formats/weights/fp8.h"
#include "workers/models/model.h"

static int one_thread(void *context) {
    (void)context;
    return 1;
}

Ops *dry_ops_open(Error *error) {
    return ops_open("portable", PRECISION_BF16, (OpsHost){.threads = one_thread}, error);
}

bool dry_instance_open(Instance *instance, const Component *component, const Model *model, Ops *ops, Error *error) {
    if (!fp8_stand_in(model->files, error)) return false;
    Weights weights = weights_begin(model->files, ops);
    instance_bind(instance, component, &weights, model);
    *error = weights.error;
    weights_end(&weights);
    return error->kind == ERROR_NONE && ops_finish(ops, error) && instance_load(instance, model, error);
}

bool model_dry_run(const char *path, Error *error) {
    Model *model = model_open(path, error);
    Ops *ops = model ? dry_ops_open(error) : NULL;
    const Component *component;
    for (int i = 0; ops && error->kind == ERROR_NONE && (component = family_component(model->family, i)); i++) {
        Instance instance = {0};
        if (component->load && !model_lacks(model, component->role))
            dry_instance_open(&instance, component, model, ops, error);
        instance_close(&instance);
    }
    ops_close(&ops);
    model_close(&model);
    return error->kind == ERROR_NONE;
}
