#include "workers/describe/adapter.h"

#include "workers/describe/dry_run.h"
#include "workers/describe/identity.h"
#include "workers/formats/weights/fp8.h"
#include "workers/layers/binding/adapter_targets.h"
#include "workers/models/model.h"

static cJSON *summarise(const AdapterFile *adapter) {
    int rank = 0;
    for (int i = 0; i < adapter->pair_count; i++) rank = max_int(rank, adapter->entries[i].a->shape.sizes[0]);
    cJSON *summary = cJSON_CreateObject();
    json_set_number(summary, "layers", adapter->pair_count);
    json_set_number(summary, "rank", rank);
    json_set_number(summary, "saved_tensors", adapter->count - adapter->pair_count);
    json_set_text(summary, "trained_on", peft_config_base(adapter->config));
    return summary;
}

cJSON *adapter_describe(const char *path, const HashWatcher *watcher, Error *error) {
    cJSON *description = cJSON_CreateObject();
    json_set_text(description, "family", "lora");
    cJSON_AddObjectToObject(description, "tasks");
    OWNED_ADAPTER_FILE AdapterFile adapter = {0};
    if (!adapter_file_open(&adapter, path, cJSON_AddObjectToObject(description, "sources"), error)) return description;
    json_set(description, "adapter", summarise(&adapter));
    json_set_number(description, "parameters", (double)weight_files_parameters(adapter.files, ""));
    json_set_number(description, "bytes", (double)weight_files_bytes(adapter.files));
    if (watcher) adapter_identify(&adapter, *watcher, description, error);
    return description;
}

static void bind_components(const Model *model, Weights *weights) {
    const Component *component;
    for (int i = 0; (component = family_component(model->family, i)); i++) {
        if (model_lacks(model, component->role)) continue;
        Instance instance = {0};
        instance_bind(&instance, component, weights, model);
        instance_close(&instance);
    }
}

static void check_fit(const AdapterFile *adapter, const Model *model, Error *error) {
    Ops *ops = dry_ops_open(error);
    if (ops && fp8_stand_in(model->files, error)) {
        Weights weights = weights_begin(model->files, ops);
        bind_components(model, &weights);
        adapter_targets_check(adapter, &weights, error);
        weights_end(&weights);
    }
    ops_close(&ops);
}

cJSON *adapter_check(const char *path, const char *model_path, HashWatcher watcher, Error *error) {
    cJSON *description = cJSON_CreateObject(), *sources = cJSON_AddObjectToObject(description, "sources");
    OWNED_ADAPTER_FILE AdapterFile adapter = {0};
    // The revision covers the sources so far, and so not the model's.
    if (!adapter_file_open(&adapter, path, sources, error) || !adapter_identify(&adapter, watcher, description, error))
        return description;
    Model *model = model_open_with_sources(model_path, sources, error);
    if (model) check_fit(&adapter, model, error);
    model_close(&model);
    return description;
}
