#include "workers/layers/binding/adapter_targets.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#define HEAD "lm_head.weight"
#define EMBEDDINGS "embed_tokens.weight"

// How the adapter's names become the model's.
typedef struct {
    const char *removed, *added; // prefixes, which are not terminated
    int removed_length, added_length;
} Renaming;

typedef struct {
    const AdapterFile *adapter;
    const Weights *weights;
    const TensorIndex *index;
} Search;

static bool ends_in_parts(const char *name, const char *parts) {
    size_t length = strlen(name), tail = strlen(parts);
    return length >= tail && strcmp(name + length - tail, parts) == 0 &&
           (length == tail || name[length - tail - 1] == '.');
}

static char *renamed(Renaming renaming, const char *name) {
    bool has_prefix = renaming.removed_length && strncmp(name, renaming.removed, renaming.removed_length) == 0;
    return must_format("%.*s%s", renaming.added_length, renaming.added_length ? renaming.added : "",
                       name + (has_prefix ? renaming.removed_length : 0));
}

// The embeddings of the language model whose head would have that name, or -1.
static int embeddings_beside(const Search *search, const char *head) {
    if (!ends_in_parts(head, HEAD)) return -1;
    OWNED_TEXT char *pattern =
        must_format("%.*smodel.?(text_model.)" EMBEDDINGS, (int)(strlen(head) - strlen(HEAD)), head);
    for (int i = 0; i < search->index->count; i++)
        if (fnmatch(pattern, search->index->tensors[i].name, FNM_EXTMATCH) == 0) return i;
    return -1;
}

// The index is -1 if the model has no such tensor.
static AdapterTarget locate(const Search *search, Renaming renaming, const AdapterEntry *entry) {
    OWNED_TEXT char *name = renamed(renaming, entry->target);
    const StoredTensor *tensor = tensor_index_find(search->index, name);
    int table = embeddings_beside(search, name);
    if (table >= 0 && (!tensor || search->weights->tied_source == table + 1))
        return (AdapterTarget){entry, table, true};
    return (AdapterTarget){entry, .index = tensor ? (int)(tensor - search->index->tensors) : -1};
}

// The shape of the tensor that the entry was made for.
static Shape shape_of(const AdapterEntry *entry) {
    if (entry->saved) return entry->saved->shape;
    if (entry->is_embedding) return SHAPE(entry->a->shape.sizes[1], entry->b->shape.sizes[0]);
    Shape shape = entry->a->shape;
    shape.sizes[0] = entry->b->shape.sizes[0];
    return shape;
}

static bool has_shape(const Search *search, AdapterTarget target) {
    Shape own = shape_of(target.entry), models = stored_shape(&search->index->tensors[target.index]);
    return own.rank == models.rank && memcmp(own.sizes, models.sizes, sizeof(int) * own.rank) == 0;
}

// A point for each pair whose tensor is there, and another if it has the right shape.
static int score(const Search *search, Renaming renaming) {
    int points = 0;
    for (int i = 0; i < search->adapter->pair_count; i++) {
        AdapterTarget target = locate(search, renaming, &search->adapter->entries[i]);
        if (target.index >= 0) points += has_shape(search, target) ? 2 : 1;
    }
    return points;
}

// Each renaming that is tried gives the last pair the name of one of the model's tensors.
static bool choose_renaming(const Search *search, Renaming *best, Error *error) {
    const AdapterFile *adapter = search->adapter;
    const char *last = adapter->entries[adapter->pair_count - 1].target;
    int perfect = 2 * adapter->pair_count, best_score = score(search, *best);
    if (best_score == perfect) return true;
    for (int i = 0; i < search->index->count; i++) {
        const char *name = search->index->tensors[i].name;
        int longer_by = (int)strlen(name) - (int)strlen(last);
        if (longer_by == 0 || !(longer_by > 0 ? ends_in_parts(name, last) : ends_in_parts(last, name))) continue;
        Renaming renaming = {last, name, max_int(-longer_by, 0), max_int(longer_by, 0)};
        int points = score(search, renaming);
        if (points == perfect && best_score == perfect) {
            OWNED_TEXT char *other = renamed(*best, last);
            return refuse(error,
                          "%s fits two parts of the model, as its %.200s could be %s or %s; train it on the whole "
                          "model, or rename its tensors",
                          adapter->files->path, last, other, name);
        }
        if (points <= best_score) continue;
        *best = renaming;
        best_score = points;
    }
    return true;
}

static bool refuse_other_model(const Search *search, const char *cause, Error *error) {
    const char *base = peft_config_base(search->adapter->config);
    return refuse(
        error, "%s is an adapter for another model than %s: %s; give --model the one that it was trained on%s%.200s",
        search->adapter->files->path, search->weights->files->path, cause, base ? ", " : "", base ? base : "");
}

static bool is_resized_table(AdapterTarget target, const StoredTensor *tensor) {
    Shape own = shape_of(target.entry), models = stored_shape(tensor);
    return (ends_in_parts(tensor->name, EMBEDDINGS) || ends_in_parts(tensor->name, HEAD)) && own.rank == 2 &&
           models.rank == 2 && own.sizes[1] == models.sizes[1];
}

static bool check_target(const Search *search, AdapterTarget target, Error *error) {
    const AdapterEntry *entry = target.entry;
    const char *path = search->adapter->files->path;
    if (target.index < 0) {
        OWNED_TEXT char *cause = must_format("it changes %.200s, which this one lacks", entry->target);
        return refuse_other_model(search, cause, error);
    }
    const StoredTensor *tensor = &search->index->tensors[target.index];
    if (!has_shape(search, target)) {
        OWNED_TEXT char *own = shape_text(shape_of(entry)), *models = shape_text(stored_shape(tensor));
        OWNED_TEXT char *cause =
            must_format("its %.200s has shape %s, and this one's has %s", entry->target, own, models);
        if (!is_resized_table(target, tensor)) return refuse_other_model(search, cause, error);
        return refuse(error,
                      "%s has a resized vocabulary (%s), so it is a model of its own: install it with `latent models "
                      "add NAME %s --base MODEL`",
                      path, cause, path);
    }
    return !entry->saved || dtype_is_float(entry->saved->type) || !search->weights->used[target.index] ||
           refuse(error, "%s: tensor %.200s is %s; convert it to BF16, F16 or F32", path, entry->saved->name,
                  entry->saved->type_name);
}

// A checkpoint holds the frozen tensors too, and a trainer may have widened those from BF16.
static bool is_unchanged(const StoredTensor *saved, const StoredTensor *tensor) {
    if (saved->type == tensor->type) return memcmp(saved->data, tensor->data, stored_bytes(saved)) == 0;
    if (saved->type != DTYPE_F32 || tensor->type != DTYPE_BF16) return false;
    for (size_t i = 0, count = shape_count(saved->shape); i < count; i++)
        if (memcmp(saved->data + 4 * i, (char[]){0, 0, tensor->data[2 * i], tensor->data[2 * i + 1]}, 4) != 0)
            return false;
    return true;
}

static bool add_target(const Search *search, AdapterTargets *found, AdapterTarget target, Error *error) {
    const StoredTensor *tensor = &search->index->tensors[target.index];
    if (!search->weights->used[target.index] || (target.entry->saved && is_unchanged(target.entry->saved, tensor)))
        return true;
    for (const AdapterTarget *each = found->targets; each < found->targets + found->count; each++)
        if (each->index == target.index && each->is_tied_head == target.is_tied_head &&
            !each->entry->saved == !target.entry->saved)
            return refuse(error,
                          "%s changes %s twice, as if it held several adapters; save the one you want on its own",
                          search->adapter->files->path, tensor->name);
    found->targets[found->count++] = target;
    return !search->weights->rearranged[target.index] ||
           refuse(error,
                  "%s changes %s, which no adapter can, as it is rearranged when the model loads; merge the adapter "
                  "into its base, and use the merged model",
                  search->adapter->files->path, tensor->name);
}

static bool saves_head(const Search *search, Renaming renaming) {
    for (int i = search->adapter->pair_count; i < search->adapter->count; i++)
        if (locate(search, renaming, &search->adapter->entries[i]).is_tied_head) return true;
    return false;
}

// Embeddings that were trained in place took their tied head along, though a file may hold them only once.
static bool changes_head_too(const Search *search, Renaming renaming, AdapterTarget target) {
    return target.entry->saved && !target.entry->is_module_copy && !target.is_tied_head &&
           search->weights->tied_source == target.index + 1 && !saves_head(search, renaming);
}

bool adapter_targets_find(AdapterTargets *found, const AdapterFile *adapter, const Weights *weights, Error *error) {
    Search search = {adapter, weights, &weights->files->index};
    *found = (AdapterTargets){.targets = must_alloc(sizeof(AdapterTarget) * 2 * adapter->count)};
    Renaming renaming = {0};
    if (!choose_renaming(&search, &renaming, error)) return false;
    for (const AdapterEntry *entry = adapter->entries; entry < adapter->entries + adapter->count; entry++) {
        if (entry->saved && is_saved_buffer(entry->target)) continue;
        AdapterTarget target = locate(&search, renaming, entry);
        if (!check_target(&search, target, error) || !add_target(&search, found, target, error)) return false;
        if (changes_head_too(&search, renaming, target))
            add_target(&search, found, (AdapterTarget){entry, target.index, true}, error);
    }
    return true;
}

void adapter_targets_free(AdapterTargets *found) {
    free(found->targets);
    *found = (AdapterTargets){0};
}

bool adapter_targets_check(const AdapterFile *adapter, const Weights *weights, Error *error) {
    OWNED_TARGETS AdapterTargets found = {0};
    return adapter_targets_find(&found, adapter, weights, error) &&
           (found.count > 0 || refuse(error, "%s changes only tensors that no task of %s reads; leave it out",
                                      adapter->files->path, weights->files->path));
}
