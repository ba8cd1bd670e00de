#include "workers/job/extras.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "workers/job/parcel.h"

// How much time an extra worker may cost in all, against doing its work here, before it counts as late.
#define MAX_SLACK_SECONDS 2.0

// A worker that was late once gets another chance, since its first request may have had to read the weights in.
enum { MAX_MISSES = 2 };

void extras_want(Attempt *attempt, int count) {
    attempt->extras.wanted = min_int(count, MAX_EXTRA_WORKERS);
}

// An id of 0 finds a free slot.
static ExtraWorker *find(Attempt *attempt, int id) {
    for (int i = 0; i < MAX_EXTRA_WORKERS; i++)
        if (attempt->extras.workers[i].id == id) return &attempt->extras.workers[i];
    return NULL;
}

int extras_find_idle(const Attempt *attempt) {
    for (int i = 0; i < MAX_EXTRA_WORKERS; i++) {
        const ExtraWorker *extra = &attempt->extras.workers[i];
        if (extra->id != 0 && extra->state == EXTRA_IDLE) return extra->id;
    }
    return 0;
}

static void post(Attempt *attempt, const char *address, int id, int number, const NamedTensor *tensors) {
    OWNED_MESSAGE Message *parcel = message_new(MESSAGE_PARCEL);
    message_set_number(parcel, "extra", id);
    for (; tensors->name; tensors++) {
        OWNED_TEXT char *name = numbered_name(tensors->name, number);
        attempt_add_blob(attempt, parcel, name, tensors->tensor, SHAPE(tensors->tensor.rows, tensors->tensor.cols));
    }
    if (!attempt_failed(attempt)) attempt->host->send_to(attempt, address, &parcel);
}

void extra_ask(Attempt *attempt, int id, const NamedTensor *tensors) {
    ExtraWorker *extra = find(attempt, id);
    if (!extra || extra->state != EXTRA_IDLE) return;
    extra->state = EXTRA_ASKED;
    post(attempt, extra->address, id, UNNUMBERED, tensors);
}

typedef struct {
    const ExtraWorker *slot;
    int id;
    double deadline;
} Awaited;

static bool is_settled(const Attempt *attempt, const void *context) {
    (void)attempt;
    const Awaited *awaited = context;
    return awaited->slot->id != awaited->id || awaited->slot->state != EXTRA_ASKED ||
           now_seconds() >= awaited->deadline;
}

// The caller frees the reply. NULL if none has come.
static Message *await_reply(Attempt *attempt, int id, double seconds) {
    ExtraWorker *extra = find(attempt, id);
    if (!extra) return NULL;
    Awaited awaited = {extra, id, now_seconds() + seconds + extra->slack};
    if (!attempt_wait_timed(attempt, is_settled, &awaited) || extra->id != id) return NULL;
    extra->slack = fmin(fmax(awaited.deadline - now_seconds(), 0), MAX_SLACK_SECONDS);
    if (extra->state == EXTRA_ASKED) extra->state = ++extra->misses < MAX_MISSES ? EXTRA_LATE : EXTRA_GIVEN_UP;
    if (extra->state == EXTRA_REPLIED) extra->state = EXTRA_IDLE;
    return message_move(&extra->reply);
}

Tensor extra_await(Attempt *attempt, int id, double seconds, int rows, int cols) {
    OWNED_MESSAGE Message *reply = await_reply(attempt, id, seconds);
    if (!reply) return (Tensor){0};
    const Blob *blob = message_blob(reply, "reply");
    if (blob && blob->type == DTYPE_F32 && blob->shape.rank == 2 && blob->shape.sizes[0] == rows &&
        blob->shape.sizes[1] == cols)
        return tensor_upload(attempt->ops, blob->data, DTYPE_F32, rows, cols);
    find(attempt, id)->state = EXTRA_GIVEN_UP;
    return (Tensor){0};
}

bool extra_await_receipt(Attempt *attempt, int id, double seconds) {
    OWNED_MESSAGE Message *reply = await_reply(attempt, id, seconds);
    return reply != NULL;
}

// 0 in a leader.
static int own_id(const Attempt *attempt) {
    return json_int(attempt->request->header, "extra", 0);
}

bool attempt_is_extra(const Attempt *attempt) {
    return own_id(attempt) != 0;
}

void extra_post_to_leader(Attempt *attempt, int number, const NamedTensor *tensors) {
    const char *leader = json_text(attempt->request->header, "leader", NULL);
    if (leader)
        post(attempt, leader, own_id(attempt), number, tensors);
    else
        fault(&attempt->error, "the extra worker has no leader");
}

void extra_reply(Attempt *attempt, Tensor tensor) {
    extra_post_to_leader(attempt, UNNUMBERED, TENSORS({tensor.rows > 0 ? "reply" : NULL, tensor}));
}

void extras_want_routes(Attempt *attempt, int count) {
    extras_want(attempt, count);
    attempt->extras.are_routes = true;
}

static bool is_usable(const ExtraWorker *extra) {
    return extra->id != 0 && extra->state != EXTRA_GIVEN_UP;
}

int extras_list(const Attempt *attempt, int ids[MAX_EXTRA_WORKERS]) {
    int count = 0;
    for (int i = 0; i < MAX_EXTRA_WORKERS; i++) {
        const ExtraWorker *extra = &attempt->extras.workers[i];
        if (is_usable(extra)) ids[count++] = extra->id;
    }
    return count;
}

bool extra_is_usable(const Attempt *attempt, int id) {
    for (int i = 0; i < MAX_EXTRA_WORKERS; i++)
        if (attempt->extras.workers[i].id == id) return is_usable(&attempt->extras.workers[i]);
    return false;
}

void extra_give_up(Attempt *attempt, int id) {
    ExtraWorker *extra = find(attempt, id);
    if (extra) extra->state = EXTRA_GIVEN_UP;
}

void extra_post(Attempt *attempt, int id, const NamedTensor *tensors) {
    ExtraWorker *extra = find(attempt, id);
    if (extra) post(attempt, extra->address, id, extra->posted++, tensors);
}

static bool lists(const cJSON *list, int id) {
    const cJSON *entry;
    cJSON_ArrayForEach (entry, list)
        if (json_int(entry, "id", 0) == id) return true;
    return false;
}

void extras_update(Attempt *attempt, const cJSON *list) {
    for (int i = 0; i < MAX_EXTRA_WORKERS; i++) {
        ExtraWorker *extra = &attempt->extras.workers[i];
        if (lists(list, extra->id)) continue;
        free(extra->address);
        message_free(&extra->reply);
        *extra = (ExtraWorker){0};
    }
    const cJSON *entry;
    cJSON_ArrayForEach (entry, list) {
        int id = json_int(entry, "id", 0);
        ExtraWorker *slot = find(attempt, 0);
        if (slot && !find(attempt, id))
            *slot = (ExtraWorker){id, must_copy(json_text(entry, "address", "")), .slack = MAX_SLACK_SECONDS};
    }
}

void extras_deliver(Attempt *attempt, Message **parcel) {
    int id = json_int((*parcel)->header, "extra", 0);
    if (id == 0) return;
    if (id == own_id(attempt) || (attempt->extras.are_routes && extra_is_usable(attempt, id)))
        inbox_deliver(attempt, *parcel);
    ExtraWorker *extra = find(attempt, id);
    if (extra && extra->state == EXTRA_ASKED) {
        extra->reply = message_move(parcel);
        extra->state = EXTRA_REPLIED;
    } else if (extra && extra->state == EXTRA_LATE) {
        extra->state = EXTRA_IDLE;
    }
}

const ExtraWorker *extras_find_at(const Attempt *attempt, const char *address) {
    for (int i = 0; i < MAX_EXTRA_WORKERS; i++) {
        const ExtraWorker *extra = &attempt->extras.workers[i];
        if (extra->id != 0 && strcmp(extra->address, address) == 0) return extra;
    }
    return NULL;
}

void extras_lose(Attempt *attempt, const char *address) {
    const ExtraWorker *extra = extras_find_at(attempt, address);
    if (extra) extra_give_up(attempt, extra->id);
}
