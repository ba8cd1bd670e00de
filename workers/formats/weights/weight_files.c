#include "workers/formats/weights/weight_files.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "proto/settings/models.h"
#include "proto/settings/sources.h"
#include "proto/util/file.h"
#include "proto/util/text.h"
#include "workers/formats/weights/listing.h"
#include "workers/formats/weights/safetensors.h"
#include "workers/formats/weights/torch.h"
#include "workers/formats/weights/training/folders.h"
#include "workers/formats/weights/training/wrappers.h"

#define TORCH_FILES "*.pt|*.pth|*.ckpt|?(diffusion_)pytorch_model*.bin"

// The tensors that models tie together: tables of embeddings, and the output layer.
#define TIED_TENSORS "*@(embed*|shared|lm_head).weight"

// The layouts of a model folder, in order of preference.
static const struct {
    const char *index, *files;
} LAYOUTS[] = {{"model.safetensors.index.json", "*.safetensors"},
               {"pytorch_model.bin.index.json", "@(" TORCH_FILES ")"}};

// A write updates a file's times before it copies the bytes, so one may still be in progress. SEEK_DATA waits for such
// a write on ext4, Btrfs and tmpfs.
static void await_writes(const MappedFile *file) {
    file_version_settle(&file->status);
    (void)lseek(file->descriptor, 0, SEEK_DATA);
}

static bool map_descriptor(MappedFile *file, Error *error) {
    if (file->descriptor < 0) return fault(error, "cannot keep %s open: %s", file->path, strerror(errno));
    if (fstat(file->descriptor, &file->status) != 0 || !S_ISREG(file->status.st_mode))
        return refuse(error, "%s is not a regular file", file->path);
    size_t size = (size_t)file->status.st_size;
    if (size == 0) return refuse(error, "%s is empty; download or copy it again", file->path);
    await_writes(file);
    void *bytes = mmap(NULL, size, PROT_READ, MAP_SHARED, file->descriptor, 0);
    if (bytes == MAP_FAILED) return fault(error, "cannot map %s: %s", file->path, strerror(errno));
    file->bytes = bytes;
    file->size = size;
    return true;
}

const char *weight_files_map(WeightFiles *weights, const char *path, int descriptor, Error *error) {
    weights->files = must_resize(weights->files, (size_t)weights->file_count + 1, sizeof(MappedFile));
    MappedFile *file = &weights->files[weights->file_count++];
    *file = (MappedFile){.path = must_copy(path), .descriptor = fcntl(descriptor, F_DUPFD_CLOEXEC, 0)};
    if (map_descriptor(file, error)) return file->bytes;
    weight_files_unmap_last(weights);
    return NULL;
}

void weight_files_unmap_last(WeightFiles *weights) {
    MappedFile *file = &weights->files[--weights->file_count];
    if (file->bytes && munmap((void *)file->bytes, file->size) != 0)
        log_line("cannot unmap %s: %s", file->path, strerror(errno));
    if (file->descriptor >= 0) close(file->descriptor);
    free(file->spans);
    free(file->path);
}

bool weight_files_each_file(WeightFiles *weights, bool (*visit)(MappedFile *file, void *context), void *context) {
    for (int i = 0; i < weights->file_count; i++)
        if (!visit(&weights->files[i], context)) return false;
    for (int i = 0; i < weights->base_count; i++)
        if (!weight_files_each_file(weights->bases[i], visit, context)) return false;
    return true;
}

// Linking or unlinking a file also updates its ctime. A changed link count identifies that case, which is not a
// modification.
static bool is_unchanged(MappedFile *file, void *path) {
    *(const char **)path = file->path;
    struct stat status;
    if (fstat(file->descriptor, &status) != 0) return false;
    if (status.st_nlink != file->status.st_nlink) {
        file->status.st_nlink = status.st_nlink;
        file->status.st_ctim = status.st_ctim;
    }
    return strcmp(file_version(&status).text, file_version(&file->status).text) == 0;
}

const char *weight_files_find_changed(WeightFiles *weights) {
    const char *path = NULL;
    return weight_files_each_file(weights, is_unchanged, (void *)&path) ? NULL : path;
}

static bool is_on_disk(MappedFile *file, void *context) {
    (void)context;
    return !file->is_in_memory;
}

bool weight_files_any_in_memory(WeightFiles *weights) {
    return !weight_files_each_file(weights, is_on_disk, NULL);
}

void weight_files_prefer_huge_pages(const WeightFiles *weights, const bool *wanted) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    for (int i = 0; i < weights->index.count; i++) {
        const StoredTensor *tensor = &weights->index.tensors[i];
        if (!wanted[i] || !tensor->data || tensor->copy || tensor->blocks) continue;
        size_t before = (uintptr_t)tensor->data % page;
        // This is only advice: without huge pages, reading is just slower.
        (void)madvise((void *)(tensor->data - before), before + stored_bytes(tensor), MADV_HUGEPAGE);
    }
}

static void note_spans(MappedFile *file, TensorIndex *index, const char *key) {
    file->span_count = index->count;
    file->spans = must_alloc(sizeof(Span) * (size_t)file->span_count);
    file->layout = hash_text(0, key ? key : "");
    for (int i = 0; i < file->span_count; i++) {
        StoredTensor *tensor = &index->tensors[i];
        size_t offset = tensor->copy ? 0 : (size_t)(tensor->data - file->bytes);
        file->spans[i] = (Span){offset, stored_bytes(tensor), .copy = tensor->copy};
        tensor->span = &file->spans[i];
        if (tensor->fp8.format) tensor->fp8.codes = (const uint8_t *)tensor->data;
        file->layout = hash_text(hash_text(file->layout, tensor->name), tensor->type_name);
        file->layout =
            XXH3_64bits_withSeed(tensor->shape.sizes, sizeof(int) * (size_t)tensor->shape.rank, file->layout);
    }
}

static bool index_file(WeightFiles *weights, MappedFile *file, Error *error) {
    TensorIndex own = {0};
    OWNED_TEXT char *key = NULL;
    bool is_indexed = torch_recognises(file->bytes, file->size)
                          ? torch_index_set(&own, file->bytes, file->size, file->path, &weights->sets, &key, error)
                          : safetensors_index(&own, file->bytes, file->size, file->path, error);
    if (is_indexed) note_spans(file, &own, key);
    is_indexed = is_indexed && tensor_index_sort(&own, error) && wrappers_drop_all(&own, error);
    if (is_indexed) tensor_index_move(&own, NULL, &weights->index);
    tensor_index_clear(&own);
    return is_indexed;
}

// The name by which a file is chosen as a set of weights.
static char *stem_of(const char *path) {
    const char *name = basename(path);
    return must_format("%.*s", (int)(strlen(name) - strlen(path_extension(name))), name);
}

static bool is_in_memory(int descriptor) {
    struct statfs system;
    return fstatfs(descriptor, &system) == 0 &&
           (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC || system.f_type == HUGETLBFS_MAGIC);
}

// A choice of a file stays valid in a copy of the folder that has only that one.
static bool add_file(WeightFiles *weights, const char *name, Error *error) {
    OWNED_TEXT char *path = must_format("%s/%s", weights->folder, name), *stem = stem_of(name);
    sources_add(weights->sources, path);
    if (!training_check_whole(weights->folder, name, error)) return false;
    if (folder_exists(path)) return refuse(error, "%s is a folder, not a regular file; give it as the model", path);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0) return refuse(error, "cannot read %s: %s", path, strerror(errno));
    bool mapped = weight_files_map(weights, path, descriptor, error);
    close(descriptor);
    if (weight_sets_wants(&weights->sets, stem)) weight_sets_use(&weights->sets, stem);
    if (!mapped) return false;
    MappedFile *file = &weights->files[weights->file_count - 1];
    file->is_in_memory = is_in_memory(file->descriptor);
    return index_file(weights, file, error);
}

static bool add_each(WeightFiles *weights, const cJSON *names, const char *source, Error *error) {
    OWNED_JSON cJSON *added = cJSON_CreateArray();
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        if (!cJSON_IsString(name) || strchr(name->valuestring, '/'))
            return refuse(error, "%s/%s may name only files of its own folder", weights->folder, source);
        if (json_lists(added, name->valuestring)) continue;
        cJSON_AddItemToArray(added, cJSON_CreateString(name->valuestring));
        if (!add_file(weights, name->valuestring, error)) return false;
    }
    return true;
}

// Lists the files that hold the first repeated tensor of the sorted index, if each has as many tensors as the next. A
// shard beside the whole model has fewer, and is no set of weights.
static cJSON *list_rivals(const WeightFiles *weights) {
    const StoredTensor *tensor = weights->index.tensors, *end = tensor + weights->index.count;
    while (strcmp(tensor[0].name, tensor[1].name) != 0) tensor++;
    OWNED_JSON cJSON *rivals = cJSON_CreateArray();
    int span_count = 0;
    for (const MappedFile *file = weights->files; file < weights->files + weights->file_count; file++) {
        for (const StoredTensor *same = tensor; same < end && strcmp(same->name, tensor->name) == 0; same++) {
            if (same->file != file->path) continue;
            if (rivals->child && file->span_count != span_count) return NULL;
            span_count = file->span_count;
            cJSON_AddItemToArray(rivals, cJSON_CreateString(basename(file->path)));
        }
    }
    return json_move(&rivals);
}

// Removes the chosen file from `rivals`.
static bool choose_file(WeightFiles *weights, cJSON *rivals, Error *error) {
    OWNED_JSON cJSON *stems = cJSON_CreateArray();
    const cJSON *rival;
    cJSON_ArrayForEach (rival, rivals) {
        OWNED_TEXT char *stem = stem_of(rival->valuestring);
        cJSON_AddItemToArray(stems, cJSON_CreateString(stem));
    }
    int chosen = weight_sets_choose(&weights->sets, stems, -1, weights->folder, error);
    if (chosen >= 0) {
        cJSON_DeleteItemFromArray(rivals, chosen);
        return true;
    }
    Error choice = *error;
    *error = (Error){0};
    return refuse(error, "%s, or give one file as the model", choice.text);
}

// Files that repeat each other's tensors are sets of weights. The model does not depend on those that are not chosen.
static bool add_files(WeightFiles *weights, const cJSON *names, const char *source, Error *error) {
    Error repeated = {0};
    if (!add_each(weights, names, source, error)) return false;
    if (tensor_index_sort(&weights->index, &repeated)) return true;
    OWNED_JSON cJSON *rivals = list_rivals(weights), *kept = cJSON_CreateArray();
    if (!rivals) error_forward(error, &repeated);
    if (!rivals || !choose_file(weights, rivals, error)) return false;
    tensor_index_clear(&weights->index);
    while (weights->file_count > 0) weight_files_unmap_last(weights);
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *path = path_from(weights->folder, name->valuestring);
        if (json_lists(rivals, name->valuestring))
            cJSON_DeleteItemFromObjectCaseSensitive(weights->sources, path);
        else
            cJSON_AddItemToArray(kept, cJSON_CreateString(name->valuestring));
    }
    return add_each(weights, kept, source, error) && tensor_index_sort(&weights->index, error);
}

static bool add_shards(WeightFiles *weights, const char *index_path, Error *error) {
    OWNED_JSON cJSON *index = json_read_object(index_path, MAX_CONFIG_BYTES, error);
    if (!index) return false;
    const cJSON *map = json_get(index, "weight_map"), *entry;
    if (!cJSON_IsObject(map) || !map->child) return refuse(error, "%s has no weight_map", index_path);
    if (!add_each(weights, map, basename(index_path), error) || !tensor_index_sort(&weights->index, error))
        return false;
    cJSON_ArrayForEach (entry, map) {
        OWNED_TEXT char *name = wrappers_drop(entry->string);
        if (tensor_index_find(&weights->index, name)) continue;
        if (fnmatch(TIED_TENSORS, entry->string, FNM_EXTMATCH) != 0)
            return refuse(error, "%s/%s lacks tensor %s, which %s places there", weights->folder, entry->valuestring,
                          entry->string, basename(index_path));
        cJSON_AddItemToArray(weights->tied, cJSON_CreateString(name));
    }
    return true;
}

static cJSON *list_weight_files(const char *folder, const char *pattern, Error *error) {
    cJSON *names = folder_list(folder, pattern, error);
    for (cJSON *name = names ? names->child : NULL, *next; name; name = next) {
        next = name->next;
        if (fnmatch("@(" TRAINING_STATE_FILES ")", name->valuestring, FNM_EXTMATCH) == 0)
            cJSON_Delete(cJSON_DetachItemViaPointer(names, name));
    }
    return names;
}

static bool add_folder(WeightFiles *weights, Error *error) {
    for (int i = 0; i < COUNT_OF(LAYOUTS); i++) {
        OWNED_TEXT char *index_path = must_format("%s/%s", weights->folder, LAYOUTS[i].index);
        if (file_exists(index_path)) return add_shards(weights, index_path, error);
        OWNED_JSON cJSON *names = list_weight_files(weights->folder, LAYOUTS[i].files, error);
        if (!names || names->child) return names && add_files(weights, names, "", error);
    }
    OWNED_TEXT char *latest = path_from(weights->folder, DEEPSPEED_LATEST_FILE);
    sources_add(weights->sources, latest);
    OWNED_TEXT char *inner = training_find_weights(weights->folder, error);
    weights->follows_latest = inner != NULL;
    if (inner) return add_file(weights, inner, error) && tensor_index_sort(&weights->index, error);
    return refuse(error, "%s has no model.safetensors, nor any other *.safetensors, *.pt, *.pth or *.ckpt file",
                  weights->folder);
}

static bool add_one_file(WeightFiles *weights, Error *error) {
    const char *path = weights->path;
    if (strcasecmp(path_extension(path), ".json") == 0) {
        weights->listing = json_read_object(path, MAX_CONFIG_BYTES, error);
        if (!weights->listing || !listing_index(&weights->index, weights->listing, path, error)) return false;
    } else if (!add_file(weights, basename(path), error)) {
        return false;
    }
    return tensor_index_sort(&weights->index, error);
}

WeightFiles *weight_files_open(const char *path, const cJSON *names, cJSON *sources, Error *error) {
    return weight_files_open_set(path, names, NULL, sources, error);
}

WeightFiles *weight_files_open_set(const char *path, const cJSON *names, const char *choice, cJSON *sources,
                                   Error *error) {
    bool is_folder = folder_exists(path);
    WeightFiles *weights = must_alloc(sizeof *weights);
    weights->path = must_copy(path);
    weights->sources = sources;
    weights->tied = cJSON_CreateArray();
    weights->sets = weight_sets_new(choice);
    weights->folder = nearest_folder(path);
    bool opened;
    if (!is_folder)
        opened = add_one_file(weights, error);
    else if (names)
        opened = add_files(weights, names, "latent.json", error);
    else
        opened = add_folder(weights, error);
    if (!opened) weight_files_close(&weights);
    return weights;
}

void weight_files_close(WeightFiles **weights) {
    WeightFiles *closed = *weights;
    if (!closed) return;
    tensor_index_clear(&closed->index);
    tensor_index_clear(&closed->left_out);
    weight_sets_release(&closed->sets);
    if (closed->zeros && munmap(closed->zeros, closed->zero_bytes) != 0)
        log_line("cannot unmap the stand-in for %s: %s", closed->path, strerror(errno));
    while (closed->file_count > 0) weight_files_unmap_last(closed);
    free(closed->bases);
    free(closed->files);
    free(closed->path);
    free(closed->folder);
    cJSON_Delete(closed->listing);
    cJSON_Delete(closed->tied);
    free(closed);
    *weights = NULL;
}

void weight_files_add_prefixes(WeightFiles *weights, PrefixRule *rule) {
    TensorIndex *index = &weights->index;
    char **names = must_alloc(sizeof(char *) * (size_t)index->count);
    for (int i = 0; i < index->count; i++) {
        names[i] = must_format("%s%s", rule(index->tensors[i].name), index->tensors[i].name);
        index->tensors[i].is_renamed |= !tensor_index_find(index, names[i]);
    }
    tensor_index_rename(index, names, &(Error){0});
    free(names);
}

void weight_files_inherit(WeightFiles *weights, WeightFiles *base) {
    weights->bases = must_resize(weights->bases, (size_t)weights->base_count + 1, sizeof(WeightFiles *));
    weights->bases[weights->base_count++] = base;
    TensorIndex *index = &weights->index;
    for (int i = 0, own = index->count; i < base->index.count; i++) {
        StoredTensor tensor = base->index.tensors[i];
        if (tensor_index_find(&(TensorIndex){index->tensors, own, own}, tensor.name)) continue;
        tensor.name = must_copy(tensor.name);
        tensor.copy = NULL;
        tensor.is_inherited = true;
        tensor_index_add(index, tensor);
    }
    tensor_index_sort(index, &(Error){0});
}

bool weight_files_has(const WeightFiles *weights, const char *prefix) {
    for (int i = 0; i < weights->index.count; i++)
        if (text_starts_with(weights->index.tensors[i].name, prefix)) return true;
    return false;
}

size_t weight_files_bytes(const WeightFiles *weights) {
    size_t bytes = 0;
    for (int i = 0; i < weights->index.count; i++) bytes += stored_bytes(&weights->index.tensors[i]);
    return bytes;
}

size_t weight_files_parameters(const WeightFiles *weights, const char *prefix) {
    size_t count = 0;
    for (int i = 0; i < weights->index.count; i++)
        if (text_starts_with(weights->index.tensors[i].name, prefix))
            count += stored_parameters(&weights->index.tensors[i]);
    return count;
}
