/* Transfers to other nodes: from a checked descriptor to requests, element by element.
 *
 * A transfer may have to stop, for room or for an address. `pgas_sending_t` says how far it got,
 * and the next call goes on from there.
 */
#include "../core/targets.h"
#include "net.h"

enum {
    SMALLEST_BULK = 192 << 10, /* below this, copying costs less than the rendezvous */
    SHORTEST_DENSE_ROW = 8,    /* that pays for a record of its own */
    BATCH = 8192,              /* elements between two looks at the network */
};

typedef struct {
    pgas_net_t *net;
    const pgas_allocation_t *allocation;
    pgas_sending_t *sending;
    pgas_walk_t walk;
    wire_record_t record;
    /* Cursors run through this PE's own part, and what travels is their distance from its start. */
    char *origin;
    int64_t n_elements, until_next_step;
} sender_t;

static void plan(sender_t *sender, const pgas_allocation_t *allocation,
                 const pgas_transfer_t *transfer, int32_t first_axis, pgas_sending_t *sending) {
    sender->net = allocation->node->net, sender->allocation = allocation, sender->sending = sending;
    sender->origin = pgas_part(allocation, allocation->my_pe);
    sender->until_next_step = BATCH;
    sending->borrows |= transfer->result.data != NULL;
    const pgas_walk_t *walk = &sender->walk;
    pgas_walk_plan(&sender->walk, transfer, first_axis);
    sender->n_elements = 1;
    for (int32_t axis = 0; axis < walk->ndim; axis++) sender->n_elements *= walk->shape[axis];

    int32_t last = walk->ndim - 1;
    bool dense = last >= 0 && walk->steps[last].target == walk->type.size &&
                 walk->shape[last] >= SHORTEST_DENSE_ROW;
    sender->record = (wire_record_t){.allocation = allocation->id,
                                     .size = walk->type.size,
                                     .op = (uint8_t)walk->op,
                                     .kind = walk->type.kind,
                                     .flags = (dense ? WIRE_DENSE : 0) |
                                              (transfer->result.data ? WIRE_FETCHES : 0)};
}

/* The allocation is checked again under the lock, so that `free` finds every request to it. */
static pgas_status_t enter(const sender_t *sender) {
    pgas_status_t status = net_enter(sender->net);
    if (status != PGAS_OK) return status;
    status = pgas_check_open(sender->allocation);
    if (status == PGAS_OK)
        thread_stand_by(sender->net);
    else
        net_leave(sender->net);
    return status;
}

/* Peers are served meanwhile, and their answers make room. */
static inline void count_element(sender_t *sender) {
    if (--sender->until_next_step > 0) return;
    sender->until_next_step = BATCH;
    net_step(sender->net);
}

bool pgas_net_is_one_request(int64_t nbytes) {
    return nbytes <= WIRE_LARGEST_ELEMENT ||
           (nbytes >= SMALLEST_BULK && nbytes <= WIRE_BULK_CAPACITY);
}

bool pgas_net_is_moving_much(const pgas_net_t *net) { return net->charge >= SMALLEST_BULK; }

/* A run of bytes that no message holds. */
static pgas_status_t send_in_pieces(sender_t *sender, peer_t *peer, pgas_cursor_t start) {
    int64_t *sent = &sender->sending->byte, nbytes = sender->record.size;
    bool is_bulk = nbytes >= SMALLEST_BULK;
    sender->sending->borrows |= is_bulk;
    int64_t most = is_bulk ? WIRE_BULK_CAPACITY : WIRE_LARGEST_ELEMENT;
    wire_record_t piece = sender->record;
    piece.flags |= WIRE_DENSE | (is_bulk ? WIRE_BULK : 0);
    for (; *sent < nbytes; *sent += piece.size) {
        pgas_cursor_t at = start;
        pgas_cursor_move(&at, (pgas_step_t){1, 1, 1, 1}, *sent);
        piece.offset = at.target - sender->origin;
        piece.size = nbytes - *sent < most ? nbytes - *sent : most;
        pgas_status_t status = requests_add(peer, &piece, at);
        if (status != PGAS_OK) return status;
    }
    *sent = 0;
    return PGAS_OK;
}

static inline pgas_status_t send_element(sender_t *sender, peer_t *peer, pgas_cursor_t at) {
    count_element(sender);
    if (sender->record.size > WIRE_LARGEST_ELEMENT) return send_in_pieces(sender, peer, at);
    sender->record.offset = at.target - sender->origin;
    return requests_add(peer, &sender->record, at);
}

static pgas_status_t send_rows(sender_t *sender, peer_t *peer, pgas_cursor_t start) {
    const pgas_walk_t *walk = &sender->walk;
    int32_t last = walk->ndim - 1;
    int64_t *element = &sender->sending->element;
    while (*element < sender->n_elements) {
        pgas_cursor_t at = start;
        for (int64_t axis = last, rest = *element; axis >= 0; rest /= walk->shape[axis--])
            pgas_cursor_move(&at, walk->steps[axis], rest % walk->shape[axis]);
        for (int64_t i = *element % walk->shape[last]; i < walk->shape[last]; i++, ++*element) {
            pgas_status_t status = send_element(sender, peer, at);
            if (status != PGAS_OK) return status;
            pgas_cursor_move(&at, walk->steps[last], 1);
        }
    }
    *element = 0;
    return PGAS_OK;
}

static inline pgas_status_t send_selection(sender_t *sender, int64_t pe, pgas_cursor_t at,
                                           uint64_t *sequence) {
    int32_t world_pe = sender->sending->pe = sender->allocation->world_pes[pe];
    peer_t *peer = sender->net->peers[world_pe];
    if (peer == NULL) return PGAS_NO_ADDRESS;
    pgas_status_t status =
        sender->walk.ndim == 0 ? send_element(sender, peer, at) : send_rows(sender, peer, at);
    *sequence = peer->n_made;
    peer_note_transfer(peer, sender->sending->in_context);
    return status;
}

pgas_status_t pgas_net_transfer(const pgas_allocation_t *allocation, int64_t pe,
                                const pgas_transfer_t *transfer, pgas_sending_t *sending) {
    pgas_span_t span;
    pgas_status_t status = pgas_check_transfer(allocation, pe, transfer, &span);
    if (status != PGAS_OK || span.nbytes == 0) return status;
    sender_t sender;
    plan(&sender, allocation, transfer, 0, sending);
    status = enter(&sender);
    if (status != PGAS_OK) return status;
    pgas_cursor_t at = pgas_cursor_of(transfer, sender.origin + transfer->offset);
    status = send_selection(&sender, pe, at, sending->sequences);
    if (status == PGAS_OK && !sending->more_follows) requests_push(sender.net->peers[sending->pe]);
    net_leave(sender.net);
    return status;
}

static pgas_status_t send_many(sender_t *sender, pgas_targets_t *targets,
                               const pgas_transfer_t *transfer, pgas_span_t span) {
    const pgas_allocation_t *allocation = sender->allocation;
    pgas_sending_t *sending = sender->sending;
    pgas_step_t step = pgas_step_along(transfer, 0);
    pgas_cursor_t at = pgas_cursor_of(transfer, sender->origin);
    pgas_cursor_move(&at, step, sending->target);
    for (; sending->target < transfer->shape[0]; sending->target++) {
        int64_t pe, offset;
        pgas_status_t status =
            pgas_locate(allocation, targets, transfer->offset, span, sending->target, &pe, &offset);
        if (status != PGAS_OK) return status;
        if (pgas_is_local(allocation, pe)) {
            at.target = pgas_part(allocation, pe) + offset;
            pgas_walk(&sender->walk, at);
            count_element(sender);
        } else {
            at.target = sender->origin + offset;
            status = send_selection(sender, pe, at, &sending->sequences[pe]);
            if (status != PGAS_OK) return status;
        }
        pgas_cursor_move(&at, step, 1);
    }
    return PGAS_OK;
}

pgas_status_t pgas_net_transfer_many(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                                     const pgas_transfer_t *transfer, pgas_sending_t *sending) {
    pgas_span_t span;
    pgas_status_t status = pgas_check_usable(allocation);
    if (status == PGAS_OK) status = pgas_measure(transfer, 1, &span);
    if (status != PGAS_OK || span.nbytes == 0) return status;
    sender_t sender;
    plan(&sender, allocation, transfer, 1, sending);
    status = enter(&sender);
    if (status != PGAS_OK) return status;
    status = send_many(&sender, targets, transfer, span);
    if (status == PGAS_OK && !sending->more_follows) requests_flush(sender.net);
    net_leave(sender.net);
    atomic_thread_fence(memory_order_seq_cst); /* completes the transfers within the node */
    if (pgas_writes(transfer->op)) pgas_allocation_ring_all(allocation);
    return status;
}
