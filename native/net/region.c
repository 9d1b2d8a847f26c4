/* Regions: this PE's parts of the allocations that span nodes, and the letters sent to them. */
#include <search.h>
#include <stdlib.h>

#include "../spin.h"
#include "net.h"

static int compare(const void *left, const void *right) {
    uint64_t a = ((const region_t *)left)->id, b = ((const region_t *)right)->id;
    return (a > b) - (a < b);
}

static region_t *look_up(const pgas_net_t *net, uint64_t id) {
    region_t **found = tfind(&(region_t){.id = id}, &net->regions, compare);
    return found ? *found : NULL;
}

region_t *region_find(pgas_net_t *net, uint64_t id) {
    if (net->latest_region == NULL || net->latest_region->id != id)
        net->latest_region = look_up(net, id);
    return net->latest_region && !net->latest_region->withdrawn ? net->latest_region : NULL;
}

void region_free(void *subject) {
    region_t *region = subject;
    for (letter_t *letter = STAILQ_FIRST(&region->mailbox), *next; letter; letter = next) {
        next = STAILQ_NEXT(letter, in_mailbox);
        free(letter);
    }
    for (waiter_t *waiter = TAILQ_FIRST(&region->waiters), *next; waiter; waiter = next) {
        next = TAILQ_NEXT(waiter, in_queue);
        free(waiter);
    }
    free(region);
}

pgas_status_t pgas_net_expose(pgas_net_t *net, uint64_t id, uint64_t topic, char *base,
                              int64_t nbytes) {
    pgas_status_t status = net_enter(net);
    if (status != PGAS_OK) return status;
    region_t *region = malloc(sizeof *region);
    if (region) {
        *region = (region_t){id, topic, base, nbytes, .deserter = -1};
        STAILQ_INIT(&region->mailbox);
        TAILQ_INIT(&region->waiters);
    }
    if (region == NULL || tsearch(region, &net->regions, compare) == NULL) {
        free(region);
        status = PGAS_NO_MEMORY;
    }
    net_leave(net);
    return status;
}

bool pgas_net_withdraw(pgas_net_t *net, uint64_t id) {
    if (net_enter(net) != PGAS_OK) return true;
    region_t *region = look_up(net, id);
    bool is_idle = region == NULL || region->bulk_under_way == 0;
    if (region) region->withdrawn = true;
    if (region && is_idle) {
        tdelete(region, &net->regions, compare);
        net->latest_region = NULL;
        region_free(region);
    }
    net_leave(net);
    return is_idle;
}

/* ---- Letters ---- */

letter_t *letter_new(int32_t source, int64_t tag, const void *data, int64_t nbytes) {
    letter_t *letter = malloc(sizeof *letter + (size_t)nbytes);
    if (letter == NULL) return NULL;
    letter->envelope = (pgas_letter_t){source, tag, nbytes, letter->data};
    if (data) memcpy(letter->data, data, (size_t)nbytes);
    return letter;
}

void letter_deliver(pgas_net_t *net, uint64_t id, letter_t *letter) {
    region_t *region = region_find(net, id);
    if (letter == NULL) {
        net->starved = true;
    } else if (region == NULL) {
        free(letter);
    } else {
        STAILQ_INSERT_TAIL(&region->mailbox, letter, in_mailbox);
        pgas_bell_ring_own(net->node, region->topic);
    }
}

typedef struct {
    pgas_net_t *net;
    uint64_t id;
    letter_t *letter;
} collection_t;

static pgas_status_t look_in_mailbox(void *subject) {
    collection_t *collection = subject;
    pgas_net_t *net = collection->net;
    bool hopeless = pgas_peer_failed(net->node);
    pgas_status_t status = net_enter(net);
    if (status != PGAS_OK) return status;
    region_t *region = region_find(net, collection->id);
    collection->letter = region ? STAILQ_FIRST(&region->mailbox) : NULL;
    if (collection->letter) STAILQ_REMOVE_HEAD(&region->mailbox, in_mailbox);
    net_leave(net);
    return collection->letter ? PGAS_OK : hopeless ? PGAS_PEER_FAILED : PGAS_PENDING;
}

pgas_status_t pgas_net_take_letter(pgas_net_t *net, uint64_t id, bool spin, pgas_letter_t **taken) {
    collection_t collection = {net, id, NULL};
    pgas_status_t status = pgas_poll(net->node, look_in_mailbox, &collection, spin);
    if (status == PGAS_OK) *taken = &collection.letter->envelope;
    return status;
}

void pgas_letter_free(pgas_letter_t *letter) {
    free((char *)letter - offsetof(letter_t, envelope));
}

pgas_status_t pgas_net_send_errand(pgas_net_t *net, int32_t pe, uint64_t id, pgas_errand_t errand,
                                   int64_t tag, const char *data, int64_t nbytes, uint64_t *mark) {
    if (nbytes > WIRE_LETTER_CAPACITY) return PGAS_NO_MEMORY;
    pgas_status_t status = net_enter(net);
    if (status != PGAS_OK) return status;
    thread_stand_by(net);
    wire_record_t record = {.region = id, .offset = tag, .size = nbytes, .op = (uint8_t)errand};
    status = requests_add_errand(net, pe, record, data);
    peer_t *peer = net->peers[pe];
    *mark = peer ? peer->n_made : 0;
    /* A barrier then puts a place in a lock's queue before those that are taken after it. */
    if (peer && errand != PGAS_LETTER) peer->quiet_mark = peer->n_made;
    net_leave(net);
    return status;
}
