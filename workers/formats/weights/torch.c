// A torch.save file is a zip of raw storages, with a pickle that describes each tensor as a strided view of one
// storage.
#include "workers/formats/weights/torch.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "proto/util/text.h"
#include "workers/formats/weights/torch/archive.h"
#include "workers/formats/weights/torch/pickle.h"

// A view with a zero stride can be arbitrarily large, so copies of views are limited to the file's size plus
// SPARE_COPY_BYTES.
enum { SPARE_COPY_BYTES = 64 << 20, MAX_NAME_BYTES = 1024, MAX_TENSORS = 100000 };

// A pickle's values may contain themselves, so unwrapping a tensor needs a bound.
enum { MAX_NESTED_CALLS = 3 };

// How deep state dicts are looked for, and how many are listed.
enum { MAX_KEY_DEPTH = 2, MAX_SETS = 64, MAX_VISITS = 1 << 22 };

// The keys whose tensors are not a model's weights.
#define TRAINING_KEYS "*@(optim|discriminator|frozen_param_fragments)*"

typedef struct {
    Archive archive;
    const char *file;
    size_t copy_budget;
    WeightSets *sets;
    char **key;
    Error *error;
} TorchReader;

static const Pickled *argument(const Pickled *arguments, int index) {
    return pickled_item(arguments, PICKLED_SEQUENCE, index);
}

// What _rebuild_tensor_v2 or v3 would be called with, or NULL for anything but a tensor or a parameter. A tensor that
// has attributes, as FSDP's do, is saved as _rebuild_from_type_v2(function, class, arguments, attributes).
static const Pickled *tensor_arguments(const Pickled *value) {
    const Pickled *function = pickled_item(value, PICKLED_CALL, 0), *arguments = pickled_item(value, PICKLED_CALL, 1);
    for (int depth = 0; depth < MAX_NESTED_CALLS; depth++) {
        if (pickled_is_global(function, "torch._tensor", "_rebuild_from_type_v2")) {
            function = argument(arguments, 0);
            arguments = argument(arguments, 2);
        } else if (pickled_is_global(function, "torch._utils", "_rebuild_parameter") ||
                   pickled_is_global(function, "torch._utils", "_rebuild_parameter_with_state")) {
            function = pickled_item(argument(arguments, 0), PICKLED_CALL, 0);
            arguments = pickled_item(argument(arguments, 0), PICKLED_CALL, 1);
        }
    }
    bool is_tensor = pickled_is_global(function, "torch._utils", "_rebuild_tensor_v2") ||
                     pickled_is_global(function, "torch._utils", "_rebuild_tensor_v3");
    return is_tensor ? arguments : NULL;
}

// Returns -1 for anything but a non-negative integer.
static int64_t count_of(const Pickled *value) {
    return value && value->kind == PICKLED_INTEGER && value->integer >= 0 ? value->integer : -1;
}

static char *text_of(const Pickled *value) {
    bool is_text = value && value->kind == PICKLED_TEXT;
    return utf8_repair(is_text ? value->text : "", is_text ? (size_t)min_int(value->count, MAX_NAME_BYTES) : 0, NULL);
}

// The newer types have no class of storage, and _rebuild_tensor_v3 names them in an argument.
static void read_type(StoredTensor *tensor, const Pickled *storage_class, const Pickled *dtype) {
    static const char *const names[][2] = {
        {"FloatStorage", "F32"}, {"BFloat16Storage", "BF16"}, {"HalfStorage", "F16"},       {"IntStorage", "I32"},
        {"LongStorage", "I64"},  {"ByteStorage", "U8"},       {"float8_e4m3fn", "F8_E4M3"}, {"float8_e5m2", "F8_E5M2"}};
    const Pickled *type = pickled_item(dtype, PICKLED_GLOBAL, 1) ? dtype : storage_class;
    int i = 0;
    while (i < COUNT_OF(names) && !pickled_is_global(type, "torch", names[i][0])) i++;
    OWNED_TEXT char *own_name = text_of(pickled_item(type, PICKLED_GLOBAL, 1));
    stored_set_type(tensor, i < COUNT_OF(names) ? names[i][1] : own_name);
}

// The offset and the strides are in elements.
typedef struct {
    int64_t offset, strides[MAX_RANK];
} View;

static bool read_view(const Pickled *arguments, Shape *shape, View *view) {
    const Pickled *sizes = argument(arguments, 2), *strides = argument(arguments, 3);
    if (!sizes || sizes->kind != PICKLED_SEQUENCE || sizes->count > MAX_RANK) return false;
    *shape = (Shape){.rank = sizes->count};
    *view = (View){.offset = count_of(argument(arguments, 1))};
    for (int axis = 0; axis < shape->rank; axis++) {
        int64_t size = count_of(sizes->items[axis]);
        view->strides[axis] = count_of(pickled_item(strides, PICKLED_SEQUENCE, axis));
        if (size < 0 || size > INT32_MAX || view->strides[axis] < 0) return false;
        shape->sizes[axis] = (int)size;
    }
    return view->offset >= 0 && shape_count(*shape) != SIZE_MAX;
}

static bool lies_within(Shape shape, const View *view, size_t elements) {
    int64_t last = view->offset, reach;
    for (int axis = 0; axis < shape.rank; axis++)
        if (__builtin_mul_overflow(shape.sizes[axis] - 1, view->strides[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    return (uint64_t)last < elements;
}

static bool is_row_major(Shape shape, const View *view) {
    int64_t expected = 1;
    for (int axis = shape.rank - 1; axis >= 0; expected *= shape.sizes[axis--])
        if (shape.sizes[axis] > 1 && view->strides[axis] != expected) return false;
    return true;
}

static char *gather(char *to, const char *from, const StoredTensor *tensor, const View *view, int axis) {
    size_t size = dtype_size(tensor->type);
    if (axis == tensor->shape.rank) return mempcpy(to, from, size);
    for (size_t i = 0; i < (size_t)tensor->shape.sizes[axis]; i++)
        to = gather(to, from + i * (size_t)view->strides[axis] * size, tensor, view, axis + 1);
    return to;
}

static bool copy_in_order(TorchReader *reader, StoredTensor *tensor, const View *view) {
    if (stored_bytes(tensor) > reader->copy_budget)
        return refuse(reader->error, "%s: tensor %s is a view far larger than the file; save it contiguous",
                      reader->file, tensor->name);
    reader->copy_budget -= stored_bytes(tensor);
    tensor->copy = malloc(stored_bytes(tensor));
    if (!tensor->copy) return fault(reader->error, "out of memory for tensor %s of %s", tensor->name, reader->file);
    gather(tensor->copy, tensor->data, tensor, view, 0);
    tensor->data = tensor->copy;
    return true;
}

static bool read_tensor(TorchReader *reader, const Pickled *arguments, StoredTensor *tensor) {
    // A storage's id is ("storage", class, key, device, count).
    const Pickled *id = pickled_item(argument(arguments, 0), PICKLED_PERSISTENT, 0);
    OWNED_TEXT char *key = text_of(pickled_item(id, PICKLED_SEQUENCE, 2)), *entry_name = must_format("data/%s", key);
    const ArchiveEntry *storage = archive_find(&reader->archive, entry_name);
    View view;
    if (!storage || !read_view(arguments, &tensor->shape, &view))
        return refuse(reader->error, "%s: tensor %s lacks a valid storage, shape or strides; the file is damaged",
                      reader->file, tensor->name);
    read_type(tensor, pickled_item(id, PICKLED_SEQUENCE, 1), argument(arguments, 6));
    tensor->data = storage->data;
    if (stored_bytes(tensor) == 0) return true; // empty, or of a type that is never read
    if (!lies_within(tensor->shape, &view, storage->size / dtype_size(tensor->type)))
        return refuse(reader->error, "%s: tensor %s reaches past its storage; the file is damaged", reader->file,
                      tensor->name);
    tensor->data += (size_t)view.offset * dtype_size(tensor->type);
    return is_row_major(tensor->shape, &view) || copy_in_order(reader, tensor, &view);
}

typedef struct {
    const Pickled *dicts[MAX_SETS];
    cJSON *keys;
    int count;
    int least_rank; // a dict with no tensor of this rank holds only a trainer's counters and random state
    int visits;     // dicts may be shared, so a small pickle can have very many entries
} StateDicts;

static bool has_tensor(StateDicts *found, const Pickled *dict, int least_rank) {
    for (int i = 0; pickled_item(dict, PICKLED_DICT, i) && found->visits++ < MAX_VISITS; i += 2)
        if (dict->items[i]->kind == PICKLED_TEXT &&
            argument(argument(tensor_arguments(dict->items[i + 1]), 2), least_rank - 1))
            return true;
    return false;
}

static void add_state_dict(StateDicts *found, const Pickled *dict, const char *key) {
    if (found->count == MAX_SETS || json_lists(found->keys, key)) return;
    found->dicts[found->count++] = dict;
    cJSON_AddItemToArray(found->keys, cJSON_CreateString(key));
}

// `path` is the keys that lead to `parent`, or NULL at the top.
static void find_state_dicts(StateDicts *found, const Pickled *parent, const char *path, int depth) {
    for (int i = 0; pickled_item(parent, PICKLED_DICT, i) && found->visits++ < MAX_VISITS; i += 2) {
        const Pickled *dict = parent->items[i + 1];
        if (parent->items[i]->kind != PICKLED_TEXT || dict->kind != PICKLED_DICT) continue;
        OWNED_TEXT char *name = text_of(parent->items[i]);
        OWNED_TEXT char *key = path ? must_format("%s.%s", path, name) : must_copy(name);
        if (fnmatch(TRAINING_KEYS, name, FNM_EXTMATCH) == 0) continue;
        if (has_tensor(found, dict, found->least_rank))
            add_state_dict(found, dict, key);
        else if (depth < MAX_KEY_DEPTH)
            find_state_dicts(found, dict, key, depth + 1);
    }
}

static void find_usual_state_dict(StateDicts *found, const Pickled *top) {
    static const char *const keys[] = {"model", "module", "state_dict"};
    for (int key = 0; key < COUNT_OF(keys); key++)
        for (int i = 0; pickled_item(top, PICKLED_DICT, i) && found->count == 0; i += 2)
            if (pickled_is_text(top->items[i], keys[key]) && has_tensor(found, top->items[i + 1], 1))
                add_state_dict(found, top->items[i + 1], keys[key]);
    if (found->count == 0 && has_tensor(found, top, 2)) add_state_dict(found, top, UNNAMED_SET);
}

static const Pickled *choose_state_dict(TorchReader *reader, const Pickled *top) {
    OWNED_JSON cJSON *keys = cJSON_CreateArray();
    StateDicts found = {.keys = keys};
    find_usual_state_dict(&found, top);
    int usual = found.count > 0 ? 0 : -1;
    found.least_rank = usual < 0 || has_tensor(&found, found.dicts[usual], 2) ? 2 : 1;
    find_state_dicts(&found, top, NULL, 1);
    if (found.count == 0) return top;
    int chosen = weight_sets_choose(reader->sets, keys, usual, reader->file, reader->error);
    if (chosen < 0) return NULL;
    *reader->key = must_copy(cJSON_GetArrayItem(keys, chosen)->valuestring);
    return found.dicts[chosen];
}

static bool read_state_dict(TorchReader *reader, const Pickled *dict, TensorIndex *index) {
    int first = index->count;
    for (int i = 0; pickled_item(dict, PICKLED_DICT, i); i += 2) {
        const Pickled *arguments = tensor_arguments(dict->items[i + 1]);
        if (!arguments || dict->items[i]->kind != PICKLED_TEXT) continue;
        if (index->count - first == MAX_TENSORS)
            return refuse(reader->error, "%s has over %d tensors, the limit", reader->file, MAX_TENSORS);
        tensor_index_add(index, (StoredTensor){.name = text_of(dict->items[i]), .file = reader->file});
        if (!read_tensor(reader, arguments, &index->tensors[index->count - 1])) return false;
    }
    if (index->count == first)
        return refuse(reader->error, "%s holds no tensors by name; save the model's state_dict()", reader->file);
    return true;
}

static bool is_zip(const char *bytes, size_t size) {
    return size >= 4 && memcmp(bytes, ARCHIVE_SIGNATURE, 4) == 0;
}

bool torch_recognises(const char *bytes, size_t size) {
    static const char OLD_MAGIC[] = "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46";
    return is_zip(bytes, size) || (size >= sizeof OLD_MAGIC && memcmp(bytes, OLD_MAGIC, sizeof OLD_MAGIC - 1) == 0);
}

static bool read_archive(TorchReader *reader, TensorIndex *index) {
    const ArchiveEntry *pickled = archive_find(&reader->archive, "data.pkl");
    const ArchiveEntry *order = archive_find(&reader->archive, "byteorder");
    if (!pickled) return refuse(reader->error, "%s is a zip file, but not torch.save's; unpack it", reader->file);
    if (order && (order->size != strlen("little") || memcmp(order->data, "little", order->size) != 0))
        return refuse(reader->error, "%s is not little-endian; load and save it again with PyTorch", reader->file);
    Pickle pickle;
    bool is_read = pickle_read(&pickle, pickled->data, pickled->size, reader->file, reader->error);
    const Pickled *dict = is_read ? choose_state_dict(reader, pickle.root) : NULL;
    bool done = dict && read_state_dict(reader, dict, index);
    pickle_release(&pickle);
    return done;
}

bool torch_index_set(TensorIndex *index, const char *bytes, size_t size, const char *file, WeightSets *sets, char **key,
                     Error *error) {
    if (!is_zip(bytes, size))
        return refuse(error, "%s has the format from before PyTorch 1.6; load and save it again with a later one",
                      file);
    TorchReader reader = {
        .file = file, .copy_budget = size + SPARE_COPY_BYTES, .sets = sets, .key = key, .error = error};
    bool done = archive_read(&reader.archive, bytes, size, file, error) && read_archive(&reader, index);
    archive_release(&reader.archive);
    return done;
}

bool torch_index(TensorIndex *index, const char *bytes, size_t size, const char *file, Error *error) {
    WeightSets sets = weight_sets_new(NULL);
    OWNED_TEXT char *key = NULL;
    bool done = torch_index_set(index, bytes, size, file, &sets, &key, error);
    weight_sets_release(&sets);
    return done;
}
