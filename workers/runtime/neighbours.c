#include "workers/runtime/neighbours.h"

#include <stdlib.h>
#include <string.h>

typedef struct Neighbour {
    char *address;
    Link *link;
    MessageQueue parcels;
    double bytes_in_flight;
    Error trouble; // on the way to another machine
    TAILQ_ENTRY(Neighbour) in_list;
} Neighbour;

void neighbours_post(Neighbours *neighbours, const char *address, Message **parcel) {
    Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, neighbours, in_list)
        if (strcmp(neighbour->address, address) == 0) break;
    if (!neighbour) {
        neighbour = must_alloc(sizeof *neighbour);
        neighbour->address = must_copy(address);
        TAILQ_INIT(&neighbour->parcels);
        TAILQ_INSERT_TAIL(neighbours, neighbour, in_list);
    }
    queue_push(&neighbour->parcels, parcel);
}

static bool take_credit(Neighbour *neighbour, Error *error) {
    for (;;) {
        OWNED_MESSAGE Message *credit = NULL;
        LinkResult result = link_receive(neighbour->link, NULL, &credit, error);
        if (result != LINK_MESSAGE) return result == LINK_EMPTY;
        neighbour->bytes_in_flight -= json_number(credit->header, "bytes", 0);
    }
}

static bool send_to(Neighbour *neighbour, const KeyPair *own, Error *error) {
    if (!neighbour->link)
        neighbour->link = tcp_address_key(neighbour->address) ? link_connect_tcp(neighbour->address, own, error)
                                                              : link_connect(neighbour->address, error);
    if (!neighbour->link || !take_credit(neighbour, error)) return false;
    while (!TAILQ_EMPTY(&neighbour->parcels)) {
        double bytes = (double)message_blob_bytes(TAILQ_FIRST(&neighbour->parcels));
        if (neighbour->bytes_in_flight > 0 && neighbour->bytes_in_flight + bytes > WINDOW_BYTES) break;
        OWNED_MESSAGE Message *parcel = queue_pop(&neighbour->parcels);
        if (!link_send(neighbour->link, NULL, parcel, error)) return false;
        neighbour->bytes_in_flight += bytes;
    }
    return true;
}

bool neighbours_send(Neighbours *neighbours, const KeyPair *own, Error *error) {
    Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, neighbours, in_list) {
        if (neighbour->link) link_health(neighbour->link, &neighbour->trouble);
        if (!TAILQ_EMPTY(&neighbour->parcels) && neighbour->trouble.kind == ERROR_NONE)
            send_to(neighbour, own, tcp_address_key(neighbour->address) ? &neighbour->trouble : error);
    }
    return error->kind == ERROR_NONE;
}

static void forget(Neighbours *neighbours, Neighbour *neighbour) {
    TAILQ_REMOVE(neighbours, neighbour, in_list);
    queue_clear(&neighbour->parcels);
    link_close(&neighbour->link);
    free(neighbour->address);
    free(neighbour);
}

char *neighbours_take_lost(Neighbours *neighbours, Error *reason) {
    Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, neighbours, in_list)
        if (neighbour->trouble.kind != ERROR_NONE) break;
    if (!neighbour) return NULL;
    char *address = must_copy(neighbour->address);
    *reason = neighbour->trouble;
    forget(neighbours, neighbour);
    return address;
}

static Message *waiting_parcel(const Neighbour *neighbour, const Message *about) {
    Message *parcel;
    TAILQ_FOREACH (parcel, &neighbour->parcels, in_queue)
        if (message_same_attempt(parcel, about)) break;
    return parcel;
}

bool neighbours_hold(const Neighbours *neighbours, const Message *about) {
    const Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, neighbours, in_list)
        if (waiting_parcel(neighbour, about)) return true;
    return false;
}

void neighbours_discard(Neighbours *neighbours, const Message *about) {
    Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, neighbours, in_list)
        for (Message *parcel; (parcel = waiting_parcel(neighbour, about)); message_free(&parcel))
            TAILQ_REMOVE(&neighbour->parcels, parcel, in_queue);
}

int neighbours_blocked(const Neighbours *neighbours, Link **links, int limit) {
    int count = 0;
    const Neighbour *neighbour;
    TAILQ_FOREACH (neighbour, neighbours, in_list)
        if (neighbour->link && !TAILQ_EMPTY(&neighbour->parcels) && count < limit) links[count++] = neighbour->link;
    return count;
}

void neighbours_forget(Neighbours *neighbours, bool (*is_wanted)(const void *context, const char *address),
                       const void *context) {
    for (Neighbour *neighbour = TAILQ_FIRST(neighbours), *next; neighbour; neighbour = next) {
        next = TAILQ_NEXT(neighbour, in_list);
        if (!is_wanted || !is_wanted(context, neighbour->address)) forget(neighbours, neighbour);
    }
}

void neighbours_credit(const Peer *sender, const Message *parcel) {
    OWNED_MESSAGE Message *credit = message_new("credit");
    message_set_number(credit, "bytes", (double)message_blob_bytes(parcel));
    link_reply(sender, credit); // a sender that has left needs none
}
