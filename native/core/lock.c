/* Lamport's bakery, with tickets from an atomic counter.
 *
 * Every waiting task draws a ticket, and each member shows the smallest of its own. The smallest
 * ticket on show holds the lock. So the order is that of arrival, any number of tasks fit in one
 * word for each member, and a cancelled task leaves by showing the next ticket instead; neither a
 * plain ticket lock nor an MCS queue can be left.
 *
 * A member shows DRAWING before it draws, so whoever draws later cannot overlook it. All accesses
 * are sequentially consistent. One member's calls must not run at the same time.
 */
#include "allocation.h"
#include "spin.h"

enum { NO_TICKET, DRAWING, FIRST_TICKET };

typedef struct {
    alignas(PGAS_CACHE_LINE) _Atomic uint64_t shown; /* written by the member */
    _Atomic bool deserted;                           /* written by the member */
    alignas(PGAS_CACHE_LINE) _Atomic uint64_t drawn; /* written by all, on member 0 only */
} member_t;

static member_t *member(const pgas_allocation_t *allocation, int64_t pe) {
    return (member_t *)pgas_part(allocation, pe);
}

typedef struct {
    const pgas_allocation_t *allocation;
    int64_t first; /* the member with the smallest ticket, or -1 */
    bool unsure;   /* a member is drawing, and may get a smaller one */
} queue_t;

static void survey(queue_t *queue) {
    uint64_t smallest = UINT64_MAX;
    queue->first = -1;
    queue->unsure = false;
    for (int64_t pe = 0; pe < queue->allocation->n_pes; pe++) {
        uint64_t ticket = atomic_load(&member(queue->allocation, pe)->shown);
        if (ticket == DRAWING) queue->unsure = true;
        if (ticket >= FIRST_TICKET && ticket < smallest) smallest = ticket, queue->first = pe;
    }
}

int64_t pgas_lock_part_nbytes(void) { return sizeof(member_t); }

void pgas_lock_show(const pgas_allocation_t *allocation, uint64_t ticket) {
    atomic_store(&member(allocation, allocation->my_pe)->shown, ticket);
    queue_t queue = {.allocation = allocation};
    survey(&queue);
    if (queue.first >= 0) pgas_allocation_ring(allocation, queue.first);
}

uint64_t pgas_lock_draw(const pgas_allocation_t *allocation) {
    _Atomic uint64_t *shown = &member(allocation, allocation->my_pe)->shown;
    bool shows_none = atomic_load(shown) == NO_TICKET;
    if (shows_none) atomic_store(shown, DRAWING);
    uint64_t ticket = FIRST_TICKET + atomic_fetch_add(&member(allocation, 0)->drawn, 1);
    if (shows_none) pgas_lock_show(allocation, ticket);
    return ticket;
}

void pgas_lock_desert(const pgas_allocation_t *allocation) {
    atomic_store(&member(allocation, allocation->my_pe)->deserted, true);
    pgas_allocation_ring_all(allocation);
}

static pgas_status_t poll(void *subject) {
    queue_t *queue = subject;
    const pgas_allocation_t *allocation = queue->allocation;
    bool hopeless = pgas_peer_dropped_out(allocation->node);
    survey(queue);
    if (queue->first == allocation->my_pe && !queue->unsure) return PGAS_OK;
    if (hopeless) return PGAS_PEER_FAILED;
    bool gone = queue->first >= 0 && atomic_load(&member(allocation, queue->first)->deserted);
    return gone ? PGAS_MEMBER_GONE : PGAS_PENDING;
}

pgas_status_t pgas_lock_poll(const pgas_allocation_t *allocation, bool spin, int64_t *ahead) {
    pgas_status_t status = pgas_check_open(allocation);
    if (status != PGAS_OK) return status;
    queue_t queue = {.allocation = allocation};
    status = pgas_poll(allocation->node, poll, &queue, spin);
    *ahead = queue.first == allocation->my_pe ? -1 : queue.first;
    return status;
}
