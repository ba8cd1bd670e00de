#include "daemon/requests/dispatch.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/requests/handlers.h"
#include "proto/job/field.h"
#include "proto/job/job.h"
#include "proto/util/text.h"

typedef struct {
    const char *name;
    cJSON_bool (*is_valid)(const cJSON *value);
    const char *kind;
} Member;

static cJSON_bool is_count(const cJSON *value) {
    return cJSON_IsNumber(value) && value->valuedouble >= 0 && value->valuedouble < 0x1p53 &&
           value->valuedouble == (double)(int64_t)value->valuedouble;
}

static cJSON_bool is_list_of_counts(const cJSON *list) {
    const cJSON *value;
    cJSON_ArrayForEach (value, list)
        if (!is_count(value)) return false;
    return cJSON_IsArray(list);
}

static cJSON_bool is_list_of_texts(const cJSON *list) {
    const cJSON *value;
    cJSON_ArrayForEach (value, list)
        if (!cJSON_IsString(value)) return false;
    return cJSON_IsArray(list);
}

static cJSON_bool is_duration(const cJSON *value) {
    return cJSON_IsNumber(value) && value->valuedouble >= 0;
}

static cJSON_bool is_int(const cJSON *value) {
    return json_is_int(value) && value->valueint >= 0;
}

static cJSON_bool is_priority(const cJSON *value) {
    return json_is_int(value) && abs(value->valueint) <= MAX_PRIORITY;
}

static cJSON_bool is_seed(const cJSON *value) {
    return seed_from_json(value, &(uint64_t){0}) || seed_is_random(value);
}

static cJSON_bool is_id(const cJSON *value) {
    return cJSON_IsString(value) || is_count(value);
}

#define TEXT_MEMBER(name) \
    { name, cJSON_IsString, "text" }
#define MAP_MEMBER(name) \
    { name, cJSON_IsObject, "a map" }
#define FLAG_MEMBER(name) \
    { name, cJSON_IsBool, "true or false" }
#define INT_MEMBER(name) \
    { name, is_int, "a whole number" }

// A member has the same type in every request.
static const Member MEMBERS[] = {
    TEXT_MEMBER("model"),
    TEXT_MEMBER("precision"),
    TEXT_MEMBER("kernels"),
    TEXT_MEMBER("submitter"),
    TEXT_MEMBER("key"),
    TEXT_MEMBER("state"),
    TEXT_MEMBER("node"),
    TEXT_MEMBER("name"),
    TEXT_MEMBER("kind"),
    TEXT_MEMBER("host"),
    TEXT_MEMBER("label"),
    TEXT_MEMBER("before"),
    TEXT_MEMBER("search"),
    TEXT_MEMBER("task"),
    MAP_MEMBER("job"),
    MAP_MEMBER("sweep"),
    MAP_MEMBER("files"),
    MAP_MEMBER("replicas"),
    FLAG_MEMBER("trace"),
    FLAG_MEMBER("dry_run"),
    FLAG_MEMBER("fresh"),
    FLAG_MEMBER("preview"),
    FLAG_MEMBER("position"),
    FLAG_MEMBER("full"),
    FLAG_MEMBER("newest_first"),
    FLAG_MEMBER("one_per_batch"),
    FLAG_MEMBER("overview"),
    FLAG_MEMBER("record"),
    FLAG_MEMBER("cover"),
    FLAG_MEMBER("keep"),
    FLAG_MEMBER("outline"),
    FLAG_MEMBER("all_jobs"),
    FLAG_MEMBER("uncollected"),
    FLAG_MEMBER("dry_run"),
    INT_MEMBER("count"),
    INT_MEMBER("limit"),
    INT_MEMBER("result"),
    {"offset", is_count, "a whole number"},
    {"after", is_count, "a whole number"},
    {"since", is_count, "a whole number"},
    {"priority", is_priority, "a whole number from -1000 to 1000"},
    {"seed", is_seed, "a seed"},
    {"id", is_id, "a job's or a batch's id"},
    {"sizes", is_list_of_counts, "a list of whole numbers"},
    {"older_than", is_duration, "a number of seconds"},
    {"states", is_list_of_texts, "a list of texts"},
    {"kinds", is_list_of_texts, "a list of texts"},
    {"ids", cJSON_IsArray, "a list of ids"},
};

// The kinds of client. HTTP clients are remote ones, whatever machine they are on.
enum {
    OWNER = 1,        // root or the daemon's own user, on its machine
    GROUP_MEMBER = 2, // another user of the machine, in the daemon's `group`
    REMOTE = 4,       // the holder of a client's key
    ANYONE = OWNER | GROUP_MEMBER | REMOTE,
};

// One form of a request: who may make it, and its handler, which is of one kind or the other.
typedef struct {
    unsigned clients;
    RequestHandler *handle;
    AsyncRequestHandler *begin;
} Form;

typedef struct {
    const char *required, *optional; // the names of its members, each between spaces
    Form form;
    Form form_with_ids; // for a request that means something else when it has `ids` and no `node`
    const char *blob;   // the one that it may carry
} RequestRule;

#define SUBMIT_MEMBERS " job files precision kernels count seed priority submitter key record "
#define INSPECTS \
    { ANYONE, .begin = begin_inspection }
#define CHANGES_JOBS \
    { ANYONE, .begin = begin_job_change }

// A client manages the jobs that it can see. Only the owner manages the daemon itself.
static const RequestRule RULES[MESSAGE_TYPE_COUNT] = {
    [MESSAGE_MODELS] = {"", "", .form = {ANYONE, .handle = handle_models}},
    [MESSAGE_DESCRIBE] = {" model ", " outline ", .form = INSPECTS},
    [MESSAGE_UPLOAD] = {"", "", {ANYONE, .handle = handle_upload}, .blob = "data"},
    [MESSAGE_UPLOAD_MANY] = {" sizes ", "", {ANYONE, .begin = begin_uploads}, .blob = "data"},
    [MESSAGE_SUBMIT] = {" model ", SUBMIT_MEMBERS "label sweep dry_run fresh ", INSPECTS, .blob = "rows"},
    [MESSAGE_RUN] = {" model job ", SUBMIT_MEMBERS "trace fresh preview keep ", .form = INSPECTS},
    [MESSAGE_LIST] = {"", " id state after limit newest_first full search task model one_per_batch ",
                      .form = {ANYONE, .handle = handle_list}},
    [MESSAGE_BATCHES] = {"", " before limit ", .form = {ANYONE, .handle = handle_batches}},
    [MESSAGE_STATUS] = {"", " id since position preview overview limit ", .form = {ANYONE, .handle = handle_status}},
    [MESSAGE_GET] = {" id ", " result offset cover ", .form = {ANYONE, .handle = handle_get}},
    [MESSAGE_COLLECT] = {" ids ", "", .form = CHANGES_JOBS},
    [MESSAGE_CANCEL] = {" ids ", "", .form = CHANGES_JOBS},
    [MESSAGE_RETRY] = {" ids ", " fresh ", .form = CHANGES_JOBS},
    [MESSAGE_PRIORITY] = {" ids priority ", "", .form = CHANGES_JOBS},
    [MESSAGE_REMOVE] = {"", " ids states older_than uncollected dry_run ", .form = CHANGES_JOBS},
    [MESSAGE_PAUSE] = {"", " ids ", {OWNER, .handle = handle_pause}, .form_with_ids = CHANGES_JOBS},
    [MESSAGE_RESUME] = {"", " ids node ", {OWNER, .handle = handle_pause}, .form_with_ids = CHANGES_JOBS},
    [MESSAGE_DRAIN] = {"", " node ", .form = {OWNER, .handle = handle_drain}},
    [MESSAGE_SCALE] = {" replicas ", "", .form = {OWNER, .handle = handle_scale}},
    [MESSAGE_NODES] = {"", "", .form = {ANYONE, .handle = handle_nodes}},
    [MESSAGE_DISK] = {"", "", .form = {ANYONE, .begin = begin_disk_survey}},
    [MESSAGE_PRUNE] = {"", " kinds model ", .form = {OWNER | GROUP_MEMBER, .begin = begin_disk_survey}},
    [MESSAGE_INVITE] = {" kind ", " name host all_jobs ", .form = {OWNER, .handle = handle_invite}},
    [MESSAGE_KEYS] = {"", "", .form = {OWNER, .handle = handle_keys}},
    [MESSAGE_REVOKE] = {" name ", "", .form = {OWNER, .handle = handle_revoke}},
};

bool dispatch_is_request(MessageType type) {
    return RULES[type].form.clients != 0;
}

static bool check_members(const RequestRule *rule, const Message *request, Error *error) {
    const char *type = message_type_name(request->type);
    const cJSON *value;
    cJSON_ArrayForEach (value, request->header)
        if (!text_lists(" v type tag ", value->string) && !text_lists(rule->required, value->string) &&
            !text_lists(rule->optional, value->string))
            return refuse(error, "a %s request has no member \"%.60s\"", type, value->string);
    for (const Member *member = MEMBERS; member < MEMBERS + COUNT_OF(MEMBERS); member++) {
        value = json_get(request->header, member->name);
        if ((value || text_lists(rule->required, member->name)) && !member->is_valid(value))
            return refuse(error, "the %s of a %s request must be %s", member->name, type, member->kind);
    }
    for (int i = 0; i < request->blob_count; i++)
        if (i > 0 || !rule->blob || strcmp(request->blobs[i].name, rule->blob) != 0)
            return refuse(error, "a %s request has no use for the blob \"%.60s\"", type, request->blobs[i].name);
    return true;
}

static unsigned kind_of(const Peer *client) {
    if (client->is_owner) return OWNER;
    return *client->key.hex ? REMOTE : GROUP_MEMBER;
}

static bool check_rights(const Config *config, const Peer *client, const Form *form, Error *error) {
    unsigned kind = kind_of(client);
    if (kind == GROUP_MEMBER && config->is_group_withdrawn)
        return refuse(error, "the daemon's settings no longer admit your group");
    if (form->clients & kind) return true;
    return refuse(error, "only root or the daemon's own user, on its machine, may do that; %s",
                  kind == REMOTE ? "run the command there" : "try it with sudo");
}

// Returns the request's form, or NULL if the request is to be refused.
static const Form *check_request(const Config *config, const Peer *client, const Message *request, Error *error) {
    if (!dispatch_is_request(request->type)) {
        refuse(error, "unknown request \"%.60s\"; docs/protocol.md lists them", json_text(request->header, "type", ""));
        return NULL;
    }
    const RequestRule *rule = &RULES[request->type];
    bool names_jobs = json_get(request->header, "ids") && !json_get(request->header, "node");
    const Form *form = names_jobs && rule->form_with_ids.clients ? &rule->form_with_ids : &rule->form;
    return check_members(rule, request, error) && check_rights(config, client, form, error) ? form : NULL;
}

void dispatch_request(void *context, const Peer *client, Message **message, const Error *malformed) {
    Requests *requests = context;
    if (requests->scheduler->stopping) return; // the client asks the next daemon
    Error error = *malformed;
    const Form *form = *message ? check_request(requests->config, client, *message, &error) : NULL;
    if (form && form->begin && form->begin(requests, client, message, &error)) return;
    Message *answer = NULL;
    if (form && form->handle) {
        requests->client = client;
        answer = form->handle(requests, *message, &error);
        requests->client = NULL;
    }
    requests_reply(requests, client, *message, answer, &error);
}
