#include "daemon/cluster/model_sync.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/settings/models.h"

// Few nodes fetch at once, so that the first of them get to work early.
enum { MAX_FETCHING = 4, MAX_PIECE_BYTES = 1 << 20 };
enum { ANSWER_SECONDS = 2, MIN_BACKOFF_SECONDS = 5, MAX_BACKOFF_SECONDS = 120 };
// How long a manifest is used without listing the files again, and how long an unused offer is kept.
enum { MANIFEST_SECONDS = 5, OFFER_SECONDS = 86400 };

typedef struct Offer {
    ModelSync *sync;
    char *id;
    char *path, *fingerprint, *setup; // as in ModelRevision
    bool is_adapter;
    char *installed_name; // NULL for a model that was given by its path
    cJSON *manifest;      // what `latent-worker files` printed, or NULL
    bool is_listing;      // the inspector is making the manifest
    double listed_at, used_at;
    TAILQ_ENTRY(Offer) in_list;
} Offer;

ModelRevision model_revision_of(const cJSON *row) {
    const cJSON *plan = json_get(row, "plan");
    ModelRevision model = {json_text(row, "model", ""), json_text(row, "fingerprint", ""),
                           .setup = json_text(plan, "setup", NULL), .adapters = json_get(row, "adapters")};
    snprintf(model.offer, sizeof model.offer, "%s-%s", model.fingerprint, json_text(plan, "revision", "0"));
    return model;
}

ModelRevision adapter_revision_of(const cJSON *adapter) {
    ModelRevision model = {json_text(adapter, "path", ""), json_text(adapter, "fingerprint", ""), .is_adapter = true};
    snprintf(model.offer, sizeof model.offer, "%s-%s", model.fingerprint, json_text(adapter, "revision", "0"));
    return model;
}

static void replace_text(char **text, const char *replacement) {
    free(*text);
    *text = must_copy(replacement);
}

static Offer *find_offer(const ModelSync *sync, const char *id) {
    Offer *offer;
    TAILQ_FOREACH (offer, &sync->offers, in_list)
        if (strcmp(offer->id, id) == 0) break;
    return offer;
}

static void remove_offers_unused_since(ModelSync *sync, double time) {
    for (Offer *offer = TAILQ_FIRST(&sync->offers), *next; offer; offer = next) {
        next = TAILQ_NEXT(offer, in_list);
        if (offer->is_listing || offer->used_at >= time) continue;
        TAILQ_REMOVE(&sync->offers, offer, in_list);
        cJSON_Delete(offer->manifest);
        free(offer->id);
        free(offer->path);
        free(offer->fingerprint);
        free(offer->setup);
        free(offer->installed_name);
        free(offer);
    }
}

// A node looks for its own copy under this name. Returns NULL for a model that is not in the models folder.
static char *installed_name(const Config *config, const char *path) {
    OWNED_JSON cJSON *names = models_installed(config->models, &(Error){0});
    if (names) models_add_starter(names);
    const cJSON *name;
    cJSON_ArrayForEach (name, names) {
        OWNED_TEXT char *found = model_find(config->models, name->valuestring, &(Error){0});
        if (found && strcmp(found, path) == 0) return must_copy(name->valuestring);
    }
    return NULL;
}

static Offer *add_offer(ModelSync *sync, const ModelRevision *model) {
    remove_offers_unused_since(sync, now_seconds() - OFFER_SECONDS);
    Offer *offer = must_alloc(sizeof *offer);
    *offer = (Offer){.sync = sync,
                     .id = must_copy(model->offer),
                     .path = must_copy(model->path),
                     .fingerprint = must_copy(model->fingerprint),
                     .setup = model->setup ? must_copy(model->setup) : NULL,
                     .is_adapter = model->is_adapter,
                     .installed_name = installed_name(sync->config, model->path)};
    TAILQ_INSERT_TAIL(&sync->offers, offer, in_list);
    return offer;
}

void model_sync_init(ModelSync *sync, Cluster *cluster, Inspector *inspector, const Config *config) {
    *sync = (ModelSync){cluster, inspector, .config = config};
    TAILQ_INIT(&sync->offers);
}

void model_sync_release(ModelSync *sync) {
    remove_offers_unused_since(sync, INFINITY);
}

static HoldingState state_of(const Node *node, const char *offer) {
    const Holding *holding = holdings_find(&node->holdings, offer);
    return holding ? holding->state : HOLDING_NONE;
}

// The first of the model and its adapters that the node does not hold, or else the last.
static ModelRevision first_lacking(const Node *node, const ModelRevision *model) {
    ModelRevision next = *model;
    const cJSON *adapter;
    cJSON_ArrayForEach (adapter, model->adapters)
        if (state_of(node, next.offer) == HOLDING_READY) next = adapter_revision_of(adapter);
    return next;
}

HoldingState model_sync_state(const Node *node, const ModelRevision *model) {
    return node_is_local(node) ? HOLDING_READY : state_of(node, first_lacking(node, model).offer);
}

const char *model_sync_path(const Node *node, const ModelRevision *model) {
    const Holding *holding = holdings_find(&node->holdings, model->offer);
    return holding && holding->path ? holding->path : model->path;
}

bool model_sync_expects_answer(const Node *node, const ModelRevision *model) {
    const Holding *holding = holdings_find(&node->holdings, first_lacking(node, model).offer);
    return holding && holding->state == HOLDING_ASKED && now_seconds() - holding->since < ANSWER_SECONDS;
}

char *model_sync_wait_reason(const Node *node, const ModelRevision *model) {
    const Holding *holding = holdings_find(&node->holdings, first_lacking(node, model).offer);
    if (holding && holding->state == HOLDING_FETCHING)
        return must_format("%s to fetch %s (%.0f%%)", node->name, holding->name, 100 * holding->progress);
    if (holding && holding->error)
        return must_format("a machine that can run %s; %s cannot: %s", holding->name, node->name, holding->error);
    return must_format("%s to get %s", node->name, holding ? holding->name : "the model");
}

void model_sync_refuse(Node *node, const char *offer, const char *reason) {
    Holding *holding = holdings_find(&node->holdings, offer);
    if (!holding || holding->state == HOLDING_REFUSED) return;
    if (!holding->error || strcmp(holding->error, reason) != 0)
        log_line("node %s cannot run %s: %s", node->name, holding->name, reason);
    holding_set_state(holding, HOLDING_REFUSED);
    replace_text(&holding->error, reason);
    holding->backoff = fmin(fmax(2 * holding->backoff, MIN_BACKOFF_SECONDS), MAX_BACKOFF_SECONDS);
}

void model_sync_refuse_adapters(Node *node, const ModelRevision *model, const char *reason) {
    const cJSON *adapter;
    cJSON_ArrayForEach (adapter, model->adapters) model_sync_refuse(node, adapter_revision_of(adapter).offer, reason);
}

// Checks that the files are still those of the job. A job that release 0.1.0 accepted has a sampled fingerprint.
static bool check_manifest(const Offer *offer, Error *error) {
    const cJSON *manifest = offer->manifest;
    if (error_from_json(manifest, error)) return false;
    bool has_weights = json_text_is(manifest, "fingerprint", offer->fingerprint) ||
                       json_text_is(manifest, "sampled_fingerprint", offer->fingerprint);
    if (has_weights && (!offer->setup || json_text_is(manifest, "setup", offer->setup))) return true;
    return fault(error, "%s holds other %s than when the job was accepted; put those back, or cancel it", offer->path,
                 has_weights ? "configs or tokenizer files" : "weights");
}

static void send_provide(Node *node, const Offer *offer, bool may_fetch) {
    Error error = {0};
    OWNED_MESSAGE Message *message = message_new(MESSAGE_PROVIDE);
    message_set_text(message, "offer", offer->id);
    message_set_text(message, "name", offer->installed_name);
    cJSON_AddBoolToObject(message->header, "fetch", may_fetch);
    if (check_manifest(offer, &error) && message_add_json(message, "listing", offer->manifest, &error))
        link_reply(&node->peer, message);
    else
        model_sync_refuse(node, offer->id, error.text);
}

static void on_listed(void *context, cJSON *manifest) {
    Offer *offer = context;
    cJSON_Delete(offer->manifest);
    offer->manifest = cJSON_Duplicate(manifest, true);
    offer->listed_at = now_seconds();
    offer->is_listing = false;
    Cluster *cluster = offer->sync->cluster;
    if (cluster->supervisor->stopping) return;
    Node *node;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        if (state_of(node, offer->id) == HOLDING_ASKED) send_provide(node, offer, false);
    cluster->events.changed(cluster->events.context);
}

// Asks the node whether it holds the offer, as soon as there is a fresh manifest to ask with.
static void ask(Node *node, Holding *holding, Offer *offer) {
    replace_text(&holding->name, offer->installed_name ? offer->installed_name : basename(offer->path));
    holding_set_state(holding, HOLDING_ASKED);
    if (offer->is_listing) return;
    if (offer->manifest && now_seconds() - offer->listed_at < MANIFEST_SECONDS) {
        send_provide(node, offer, false);
        return;
    }
    offer->is_listing = true;
    inspector_ask(offer->sync->inspector, offer->is_adapter ? "adapter" : "files", offer->path, on_listed, offer);
}

static int count_fetching(const Cluster *cluster) {
    int count = 0;
    const Node *node;
    const Holding *holding;
    TAILQ_FOREACH (node, &cluster->nodes, in_list)
        TAILQ_FOREACH (holding, &node->holdings, in_list)
            if (holding->state == HOLDING_FETCHING) count++;
    return count;
}

void model_sync_advance(ModelSync *sync, Node *node, const ModelRevision *model) {
    HoldingState state = model_sync_state(node, model);
    if (state == HOLDING_READY) return;
    ModelRevision lacking = first_lacking(node, model);
    Offer *offer = find_offer(sync, lacking.offer);
    if (!offer) offer = add_offer(sync, &lacking);
    offer->used_at = now_seconds();
    Holding *holding = holdings_find(&node->holdings, offer->id);
    if (!holding) holding = holdings_add(&node->holdings, offer->id, offer->is_adapter);
    bool is_retry_due = state == HOLDING_REFUSED && now_seconds() > holding->since + holding->backoff;
    if (state == HOLDING_NONE || is_retry_due || (state == HOLDING_MISSING && !offer->manifest)) {
        ask(node, holding, offer);
    } else if (state == HOLDING_MISSING && count_fetching(sync->cluster) < MAX_FETCHING) {
        holding_set_state(holding, HOLDING_FETCHING);
        holding->progress = 0;
        log_event("node %s fetches %s", node->name, holding->name);
        send_provide(node, offer, true);
    }
}

void model_sync_handle_holding(Node *node, const cJSON *report) {
    Holding *holding = holdings_find(&node->holdings, json_text(report, "offer", ""));
    if (holding && holding->state == HOLDING_READY && json_text_is(report, "state", "missing")) {
        holdings_remove(&node->holdings, holding);
        node->cluster->events.changed(node->cluster->events.context);
        return;
    }
    if (!holding || (holding->state != HOLDING_ASKED && holding->state != HOLDING_FETCHING)) return;
    switch (holding_state_named(json_text(report, "state", ""))) {
    case HOLDING_FETCHING: holding->progress = json_number(report, "progress", 0); return;
    case HOLDING_READY:
        replace_text(&holding->path, json_text(report, "path", ""));
        holding_set_state(holding, HOLDING_READY);
        break;
    case HOLDING_MISSING:
        if (holding->state == HOLDING_ASKED) holding_set_state(holding, HOLDING_MISSING);
        break;
    default: model_sync_refuse(node, holding->offer, json_text(report, "error", "it gave no reason"));
    }
    node->cluster->events.changed(node->cluster->events.context);
}

static void read_piece(const char *path, const cJSON *request, Message *piece, Error *error) {
    int size = min_int(max_int(json_int(request, "size", 0), 0), MAX_PIECE_BYTES);
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0) {
        fault(error, "the coordinator cannot read %s: %s", path, strerror(errno));
    } else if (!json_text_is(request, "stamp", file_stamp(&status).hex)) {
        fault(error, "%s changed on the coordinator while it was being fetched", path);
    } else {
        void *data = message_add_blob(piece, "data", DTYPE_U8, SHAPE(size), error);
        if (data && pread(descriptor, data, (size_t)size, (off_t)json_whole(request, "offset")) != size)
            fault(error, "the coordinator cannot read that part of %s", path);
    }
    if (descriptor >= 0) close(descriptor);
}

// A node can read only the files in the manifest of an offer that it has been told to fetch.
void model_sync_handle_fetch(ModelSync *sync, const Node *node, const cJSON *request) {
    Offer *offer = find_offer(sync, json_text(request, "offer", ""));
    const cJSON *files = offer ? json_get(offer->manifest, "files") : NULL;
    const char *path = json_text(json_get(files, json_text(request, "file", "")), "path", NULL);
    OWNED_MESSAGE Message *piece = message_new(MESSAGE_PIECE);
    static const char *const copied[] = {"offer", "file", "offset"};
    for (int i = 0; i < COUNT_OF(copied); i++) json_set_copy(piece->header, copied[i], json_get(request, copied[i]));
    Error error = {0};
    if (offer && path && state_of(node, offer->id) == HOLDING_FETCHING) {
        read_piece(path, request, piece, &error);
        offer->used_at = now_seconds();
    } else {
        fault(&error, "the coordinator does not offer that file");
    }
    if (error.kind != ERROR_NONE) error_to_json(&error, piece->header);
    sync->sent_bytes += (double)message_blob_bytes(piece);
    link_reply(&node->peer, piece);
}
