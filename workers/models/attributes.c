#include "workers/models/attributes.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "workers/models/registry.h"

enum { MAX_DEPTH = 3, MAX_SETS = 64 };

// The attributes that only training needs.
#define TRAINING_PARTS "*@(loss|criterion|metric|lpips|discriminator)*.*"

// The tensors whose names start with one prefix, which are neighbours in a sorted index.
typedef struct {
    int first, count;
    size_t length; // of the prefix, with its dot
} Attribute;

// A shadow is a moving average that holds only the trained tensors of a model beside it. LDM's LitEma also drops the
// dots from their names.
typedef struct {
    const Model *model;
    TensorIndex *index;
    Attribute sets[MAX_SETS]; // the models, and then the shadows
    int model_count, count;
} Search;

static char *name_of(const Search *search, Attribute attribute) {
    if (attribute.length == 0) return must_copy(UNNAMED_SET);
    return must_format("%.*s", (int)attribute.length - 1, search->index->tensors[attribute.first].name);
}

static bool holds(Attribute attribute, int position) {
    return position >= attribute.first && position < attribute.first + attribute.count;
}

// The attribute of `parent` that starts at a tensor. Its length is 0 if that tensor is the parent's own.
static Attribute child_at(const TensorIndex *index, Attribute parent, int first) {
    const char *name = index->tensors[first].name, *dot = strchr(name + parent.length, '.');
    Attribute child = {first, 1, dot ? (size_t)(dot + 1 - name) : 0};
    while (dot && holds(parent, first + child.count) &&
           strncmp(index->tensors[first + child.count].name, name, child.length) == 0)
        child.count++;
    return child;
}

static bool base_has(const Model *base, const char *name) {
    OWNED_TEXT char *prefixed =
        must_format("%s%s", base->family->prefix_for ? base->family->prefix_for(name) : "", name);
    return tensor_index_find(&base->files->index, prefixed) != NULL;
}

// Harmon's llm.* would pass for a Llama, so with a base only the families that can borrow from it count.
static bool can_borrow(const Family *family, const Model *base) {
    return !base || family == base->family || family->prefix_for;
}

// Whether a family recognises the tensors without their prefix, or the base has one of them.
static bool is_model(const Search *search, Attribute attribute) {
    WeightFiles view = {.index = {must_alloc(sizeof(StoredTensor) * (size_t)attribute.count), attribute.count, 0}};
    bool is_known = false;
    for (int i = 0; i < attribute.count; i++) {
        StoredTensor *tensor = &view.index.tensors[i];
        *tensor = search->index->tensors[attribute.first + i];
        tensor->name += attribute.length;
        is_known = is_known || (search->model->base && base_has(search->model->base, tensor->name));
    }
    for (int i = 0; !is_known && family_at(i); i++)
        is_known = can_borrow(family_at(i), search->model->base) && family_at(i)->recognises(&view);
    free(view.index.tensors);
    return is_known;
}

// Finds the outermost models, or with `only_wanted` those that the user has named.
static void find_models(Search *search, Attribute attribute, int depth, bool only_wanted) {
    OWNED_TEXT char *name = name_of(search, attribute);
    if (search->count == MAX_SETS) return;
    if ((!only_wanted || weight_sets_wants(&search->model->files->sets, name)) && is_model(search, attribute)) {
        search->sets[search->count++] = attribute;
        return;
    }
    for (int i = attribute.first; depth < MAX_DEPTH && holds(attribute, i);) {
        Attribute child = child_at(search->index, attribute, i);
        if (child.length > 0) find_models(search, child, depth + 1, only_wanted);
        i += child.count;
    }
}

static int compare_without_dots(const char *a, const char *b) {
    for (;; a++, b++) {
        a += strspn(a, ".");
        b += strspn(b, ".");
        if (*a != *b || !*a) return (unsigned char)*a - (unsigned char)*b;
    }
}

typedef struct {
    const char *name; // without its prefix
    int position;
} Member;

static int compare_members(const void *a, const void *b) {
    return compare_without_dots(((const Member *)a)->name, ((const Member *)b)->name);
}

// Returns how many of the shadow's tensors have a counterpart in the model. With `swaps`, the two change places.
static int pair_up(TensorIndex *index, Attribute model, Attribute shadow, bool swaps) {
    Member *members = must_alloc(sizeof(Member) * (size_t)shadow.count);
    for (int i = 0; i < shadow.count; i++)
        members[i] = (Member){index->tensors[shadow.first + i].name + shadow.length, shadow.first + i};
    qsort(members, (size_t)shadow.count, sizeof(Member), compare_members);
    int pairs = 0;
    for (int i = model.first; holds(model, i); i++) {
        StoredTensor *trained = &index->tensors[i], kept = *trained;
        Member wanted = {.name = kept.name + model.length};
        const Member *match = bsearch(&wanted, members, (size_t)shadow.count, sizeof(Member), compare_members);
        pairs += match != NULL;
        if (!match || !swaps) continue;
        StoredTensor *averaged = &index->tensors[match->position];
        char *averaged_name = averaged->name;
        *trained = *averaged;
        trained->name = kept.name;
        *averaged = kept;
        averaged->name = averaged_name;
    }
    free(members);
    return pairs;
}

// Returns the position among the sets of the model that a shadow follows, or -1.
static int find_followed(const Search *search, Attribute shadow) {
    for (int i = 0; i < search->model_count; i++)
        if (2 * pair_up(search->index, search->sets[i], shadow, false) >= shadow.count) return i;
    return -1;
}

static bool is_listed(const Search *search, Attribute attribute) {
    for (int i = 0; i < search->count; i++)
        if (search->sets[i].first == attribute.first && search->sets[i].length == attribute.length) return true;
    return false;
}

static void find_shadows(Search *search, Attribute parent, int depth) {
    for (int i = parent.first; holds(parent, i) && search->count < MAX_SETS;) {
        Attribute child = child_at(search->index, parent, i);
        i += child.count;
        OWNED_TEXT char *name = name_of(search, child);
        if (!is_ema_name(name) || is_listed(search, child)) continue;
        if (find_followed(search, child) >= 0)
            search->sets[search->count++] = child;
        else if (depth < MAX_DEPTH)
            find_shadows(search, child, depth + 1);
    }
}

// Whether a tensor is in a set that has a prefix.
static bool is_in_a_set(const Search *search, int position) {
    for (int i = 0; i < search->count; i++)
        if (search->sets[i].length > 0 && holds(search->sets[i], position)) return true;
    return false;
}

static bool is_from_file_with_a_set(const Search *search, const StoredTensor *tensor) {
    for (int set = 0; set < search->count; set++)
        for (int i = search->sets[set].first; holds(search->sets[set], i); i++)
            if (search->index->tensors[i].file == tensor->file) return true;
    return false;
}

// Marks the tensors that are no part of the chosen model. Files that hold no set, such as an autoencoder's, are kept
// whole. Returns a marked tensor that may have been meant to take part in results, or NULL.
static const StoredTensor *mark_others(const Search *search, Attribute chosen, bool *left_out) {
    const StoredTensor *doubtful = NULL;
    const char *file = NULL;
    bool has_set = false;
    for (int i = 0; i < search->index->count; i++) {
        const StoredTensor *tensor = &search->index->tensors[i];
        if (chosen.length == 0) left_out[i] = is_in_a_set(search, i);
        if (holds(chosen, i)) continue;
        if (tensor->file != file) has_set = is_from_file_with_a_set(search, tensor);
        file = tensor->file;
        left_out[i] = has_set;
        if (has_set && !doubtful && !is_in_a_set(search, i) && shape_count(tensor->shape) > 1 &&
            fnmatch(TRAINING_PARTS, tensor->name, FNM_EXTMATCH | FNM_CASEFOLD) != 0)
            doubtful = tensor;
    }
    return doubtful;
}

static bool keep_only(const Search *search, Attribute chosen, bool is_wanted, Error *error) {
    WeightFiles *files = search->model->files;
    OWNED_TEXT char *name = name_of(search, chosen);
    bool *left_out = must_alloc(sizeof(bool) * (size_t)files->index.count);
    const StoredTensor *doubtful = mark_others(search, chosen, left_out);
    if (doubtful && !is_wanted) {
        free(left_out);
        return refuse(error,
                      "the tensors in %s are not those of a known model family, but those under \"%.100s.\" are; if "
                      "the others, such as %.200s, take no part in results, use `latent models add --weights %.100s`",
                      files->path, name, doubtful->name, name);
    }
    for (int i = chosen.first; holds(chosen, i); i++) {
        char *own = files->index.tensors[i].name;
        memmove(own, own + chosen.length, strlen(own + chosen.length) + 1);
    }
    tensor_index_move(&files->index, left_out, &files->left_out);
    free(left_out);
    return tensor_index_sort(&files->index, error);
}

static cJSON *list_names(const Search *search) {
    cJSON *names = cJSON_CreateArray();
    for (int i = 0; i < search->count; i++) {
        OWNED_TEXT char *name = name_of(search, search->sets[i]);
        cJSON_AddItemToArray(names, cJSON_CreateString(name));
    }
    return names;
}

static bool has_unmet_choice(const WeightSets *sets, const cJSON *names) {
    const cJSON *wanted;
    cJSON_ArrayForEach (wanted, sets->wanted)
        if (!json_lists(sets->used, wanted->valuestring) && !json_lists(names, wanted->valuestring)) return true;
    return false;
}

// A choice may also name a model that lies inside another, or beside a part that is a model in itself.
static void find_sets(Search *search) {
    Attribute all = {0, search->index->count, 0};
    find_models(search, all, 0, false);
    search->model_count = search->count;
    if (search->count > 0) find_shadows(search, all, 1);
    OWNED_JSON cJSON *names = list_names(search);
    if (!has_unmet_choice(&search->model->files->sets, names)) return;
    Search named = {.model = search->model, .index = search->index};
    find_models(&named, all, 0, true);
    named.model_count = named.count;
    if (named.count > 0) *search = named;
}

bool attributes_choose(Model *model, Error *error) {
    WeightFiles *files = model->files;
    Search search = {.model = model, .index = &files->index};
    find_sets(&search);
    if (search.count == 0) return true;
    OWNED_JSON cJSON *names = list_names(&search);
    int chosen = weight_sets_choose(&files->sets, names, search.sets[0].length == 0 ? 0 : -1, files->path, error);
    if (chosen < 0) return false;
    const char *name = cJSON_GetArrayItem(names, chosen)->valuestring;
    if (search.sets[chosen].length > 0) weight_sets_use(&files->sets, name);
    if (chosen >= search.model_count) {
        Attribute shadow = search.sets[chosen];
        chosen = find_followed(&search, shadow);
        pair_up(search.index, search.sets[chosen], shadow, true);
    }
    return keep_only(&search, search.sets[chosen], weight_sets_wants(&files->sets, name), error);
}
