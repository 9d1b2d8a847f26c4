/* Outlets: letters to one PE that keep their order, and wait for credit. One that waits delays no
 * other outlet. */
#include "mail.h"

#include "../../core/spin.h"

static LIST_HEAD(, outlet) outlets[OUTLET_DELAYED + 1];
static outgoing_t *gone; /* that still have a request or buffers */
static bool is_busy;

static void set_state(outlet_t *outlet, outlet_state_t state) {
    if (outlet->state != OUTLET_EMPTY) LIST_REMOVE(outlet, in_state);
    outlet->state = state;
    if (state != OUTLET_EMPTY) LIST_INSERT_HEAD(&outlets[state], outlet, in_state);
}

static outlet_state_t send_what_may_go(outlet_t *outlet, int64_t *deadline) {
    for (outgoing_t *next; (next = outlet->first);) {
        if (outlet->limit && outlet->charge >= outlet->limit) return OUTLET_HELD;
        pgas_bytes_t letter = {(const char *)&next->heading, next->nbytes};
        if (pgas_mailbox_send(post.mailbox, outlet->pe, letter,
                              next->enclosed ? &next->enclosed->core : NULL, deadline,
                              &is_busy) != PGAS_OK)
            return OUTLET_STALLED;
        if (outlet->limit) outlet->charge += outgoing_charge(next);
        outlet->first = next->next;
        is_busy |= next->enclosed && !LIST_EMPTY(&outlets[OUTLET_STALLED]); /* waiting for it */
        if (next->request || next->enclosed)
            next->next = gone, gone = next;
        else
            outgoing_free(next);
    }
    return OUTLET_EMPTY;
}

static void push(outlet_t *outlet) {
    set_state(outlet, send_what_may_go(outlet, &(int64_t){0}));
    if (outlet->state == OUTLET_STALLED) post_ask_for_turn();
}

void outlet_add(outlet_t *outlet, outgoing_t *outgoing, bool is_delayed) {
    *(outlet->first ? &outlet->last->next : &outlet->first) = outgoing;
    outlet->last = outgoing;
    if (outlet->state != OUTLET_EMPTY) return;
    if (is_delayed)
        set_state(outlet, OUTLET_DELAYED);
    else
        push(outlet);
}

void outlet_credit(outlet_t *outlet, uint64_t nbytes) {
    outlet->charge -= (int64_t)Py_MIN(nbytes, (uint64_t)outlet->charge);
    if (outlet->state == OUTLET_HELD) push(outlet);
}

void outlet_end_delay(outlet_t *outlet) {
    if (outlet->state == OUTLET_DELAYED) push(outlet);
}

/* The latest first, which is the order that a program least expects. */
void outlets_end_delays(void) {
    while (!LIST_EMPTY(&outlets[OUTLET_DELAYED])) push(LIST_FIRST(&outlets[OUTLET_DELAYED]));
}

bool outlets_push(void) {
    int64_t deadline = 0;
    is_busy = false;
    for (outlet_t *outlet = LIST_FIRST(&outlets[OUTLET_STALLED]), *next; outlet; outlet = next) {
        next = LIST_NEXT(outlet, in_state);
        outlet_state_t state = send_what_may_go(outlet, &deadline);
        if (state != OUTLET_STALLED) set_state(outlet, state);
    }
    return is_busy;
}

/* ---- What has gone ---- */

static bool is_lent(outgoing_t *outgoing) {
    pgas_sequences_t *lent = outgoing->enclosed ? &outgoing->enclosed->core.lent : NULL;
    return lent && lent->count > 0 && !pgas_net_has_finished(progress.node->net, lent);
}

static outgoing_t **find_finished(void) {
    outgoing_t **place = &gone;
    while (*place && is_lent(*place)) place = &(*place)->next;
    return *place ? place : NULL;
}

bool outlets_have_finished_some(void) { return find_finished(); }

void outlets_finish(void) {
    for (outgoing_t **place; (place = find_finished());) {
        outgoing_t *finished = *place;
        *place = finished->next;
        request_t *request = finished->request;
        /* After a failure the network finishes all, and the request's own poll says so. */
        if (request && !request->concluder && !pgas_peer_failed(progress.node))
            request_settle(request, REQUEST_FINISHED, Py_NewRef(Py_None));
        outgoing_free(finished);
    }
}

bool outlets_are_idle(pgas_sequences_t *pes) {
    const outlet_t *outlet;
    LIST_FOREACH (outlet, &outlets[OUTLET_STALLED], in_state)
        if (pes) pgas_sequences_add(pes, (pgas_sequence_t){outlet->pe, 0});
    for (outgoing_t *each = gone; pes && each; each = each->next)
        if (each->enclosed) pgas_sequences_merge(pes, &each->enclosed->core.lent);
    return gone == NULL && LIST_EMPTY(&outlets[OUTLET_STALLED]);
}

void outlets_close(void) {
    for (size_t state = OUTLET_HELD; state < Py_ARRAY_LENGTH(outlets); state++) {
        for (outlet_t *outlet; (outlet = LIST_FIRST(&outlets[state]));) {
            outlet->last->next = gone, gone = outlet->first, outlet->first = NULL;
            set_state(outlet, OUTLET_EMPTY);
        }
    }
    /* What a lost peer has been lent stays, until a later session finds it finished. */
    for (outgoing_t **place; (place = find_finished());) {
        outgoing_t *unwanted = *place;
        *place = unwanted->next;
        outgoing_free(unwanted);
    }
}
