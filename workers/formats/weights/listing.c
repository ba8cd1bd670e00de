#include "workers/formats/weights/listing.h"

#include <string.h>

bool listing_index(TensorIndex *index, const cJSON *listing, const char *file, Error *error) {
    const cJSON *shards = json_get(listing, "weight_map"), *entries = cJSON_IsObject(shards) ? shards : listing, *entry;
    cJSON_ArrayForEach (entry, entries) {
        if (strcmp(entry->string, "__metadata__") == 0) continue;
        StoredTensor tensor = {.file = file};
        stored_set_type(&tensor, json_text(entry, "dtype", ""));
        if (entries == listing && !(*tensor.type_name && shape_from_json(json_get(entry, "shape"), &tensor.shape)))
            return refuse(error, "%s has no weight_map, nor a dtype and shape for \"%.100s\"; give the model's folder",
                          file, entry->string);
        tensor.name = must_copy(entry->string);
        tensor_index_add(index, tensor);
    }
    return true;
}
