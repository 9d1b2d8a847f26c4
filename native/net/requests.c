/* This PE's requests to one peer: packing them into frames, sending those, taking the answers. */
#include <stdlib.h>

#include "net.h"

enum { FIRST_CAPACITY = 128, FIRST_LANDINGS = 4 };

/* ---- Room. All that an unfinished frame keeps alive is charged for, bulk data too. ---- */

static void charge(frame_t *frame, int64_t nbytes) {
    frame->charge += nbytes;
    frame->peer->charge += nbytes;
    frame->net->charge += nbytes;
}

bool requests_have_room(const pgas_net_t *net, const peer_t *peer) {
    return net->charge < PGAS_NET_ROOM && peer->charge < PGAS_NET_ROOM_PER_PEER;
}

/* ---- Finishing ---- */

static void note_failure(const frame_t *request) {
    peer_t *peer = request->peer;
    uint64_t number = request->header->number;
    if (peer->first_failed == 0 || number < peer->first_failed) peer->first_failed = number;
    if (number > peer->last_failed) peer->last_failed = number;
}

static void retire(peer_t *peer) {
    pgas_net_t *net = peer->net;
    uint64_t n_finished = peer->n_finished;
    frame_t *frame;
    while ((frame = STAILQ_FIRST(&peer->unfinished)) && frame->answered &&
           frame->transport_holds == 0) {
        STAILQ_REMOVE_HEAD(&peer->unfinished, in_queue);
        charge(frame, -frame->charge);
        frame_free(frame);
        n_finished++;
    }
    if (n_finished == peer->n_finished) return;
    if (frame == NULL) LIST_REMOVE(peer, in_busy);
    peer->n_finished = n_finished;
    pgas_bell_ring_own(net->node, PGAS_NET_TOPIC);
    requests_push(peer);
}

static void release_hold(frame_t *request, const char *error) {
    if (error) {
        note_failure(request);
        /* Its mark should not finish before the job has failed, and so has a reason to give. */
        request->answered &= request->peer->lost;
        peer_break(request->peer, error);
    }
    request->transport_holds--;
    retire(request->peer);
}

static void on_sent(pgas_event_t *event) { release_hold((frame_t *)event, event->error); }

static void on_reply_landed(pgas_event_t *event) {
    frame_t *reply = (frame_t *)event;
    release_hold(reply->request, event->error);
    frame_free(reply);
}

static frame_t *awaiting(const frame_t *answer) {
    const peer_t *peer = answer->peer;
    frame_t *request = STAILQ_FIRST(&peer->unfinished);
    for (; request != peer->unsent; request = STAILQ_NEXT(request, in_queue))
        if (request->header->number == answer->header->number)
            return request->answered ? NULL : request;
    return NULL;
}

static bool fits(const frame_t *answer, const frame_t *request) {
    if (answer->header->kind == WIRE_REFUSAL) return answer->nbytes == sizeof(wire_notice_t);
    bool is_bulk = request->last_record.flags & WIRE_BULK && request->reply_nbytes > 0;
    return (answer->offer != NULL) == is_bulk &&
           (is_bulk ? answer->bulk_nbytes : answer->nbytes) == request->reply_nbytes;
}

static void scatter(const frame_t *request, const char *data) {
    for (int64_t i = 0; i < request->n_landings; i++) {
        pgas_copy(request->landings[i].destination, data, request->landings[i].nbytes);
        data += request->landings[i].nbytes;
    }
}

void requests_on_answer(frame_t *answer) {
    peer_t *peer = answer->peer;
    frame_t *request = awaiting(answer);
    if (request == NULL || !fits(answer, request)) {
        peer->net->counts.messages_refused++;
        frame_free(answer);
        return;
    }
    request->answered = true;
    if (answer->header->kind == WIRE_REFUSAL) {
        note_failure(request);
        memcpy(frame_body(answer), &request->generation, sizeof request->generation);
        notice_hear(peer->net, frame_body(answer));
    } else if (answer->offer) {
        request->transport_holds++;
        answer->request = request;
        frame_land(answer, request->landings[0].destination, on_reply_landed);
        return;
    } else {
        scatter(request, frame_body(answer));
    }
    frame_free(answer);
    retire(peer);
}

void requests_acknowledge(peer_t *peer, uint64_t n_served) {
    frame_t *request = STAILQ_FIRST(&peer->unfinished);
    for (; request != peer->unsent; request = STAILQ_NEXT(request, in_queue))
        if (request->header->kind == WIRE_LETTERS && request->header->number <= n_served)
            request->answered = true;
    retire(peer);
}

void requests_abandon(peer_t *peer) {
    frame_t *frame;
    STAILQ_FOREACH (frame, &peer->unfinished, in_queue) {
        if (!frame->answered) note_failure(frame);
        frame->answered = true;
    }
    peer->unsent = peer->open = NULL;
    retire(peer);
}

/* ---- Sending ---- */

static bool may_send(const peer_t *peer) {
    if (peer->unsent == NULL || peer->n_sent - peer->n_finished >= WIRE_WINDOW) return false;
    bool answer_is_due = peer->last_answered_at_once > peer->n_finished;
    return peer->unsent != peer->open || !answer_is_due || peer->n_sent < peer->n_urgent;
}

void requests_push(peer_t *peer) {
    while (may_send(peer) && peer_connect(peer, true)) {
        frame_t *frame = peer->unsent;
        peer->unsent = STAILQ_NEXT(frame, in_queue);
        if (frame == peer->open) peer->open = NULL;
        peer->n_sent++;
        if (frame->header->kind == WIRE_REQUESTS) peer->last_answered_at_once = peer->n_sent;
        frame->transport_holds++;
        frame_send(frame, on_sent);
    }
}

void requests_flush(pgas_net_t *net) {
    peer_t *peer;
    while ((peer = SLIST_FIRST(&net->dirty))) {
        SLIST_REMOVE_HEAD(&net->dirty, in_dirty);
        peer->is_dirty = false;
        peer->n_urgent = peer->n_made;
        requests_push(peer);
    }
}

/* ---- Packing ---- */

static frame_t *open_frame(peer_t *peer) {
    pgas_net_t *net = peer->net;
    frame_t *frame = frame_new(net, peer, WIRE_LETTERS, peer->n_made + 1, FIRST_CAPACITY);
    if (frame == NULL) return NULL;
    frame->generation = net->node->generation;
    charge(frame, sizeof *frame + sizeof *frame->header + FIRST_CAPACITY);
    if (STAILQ_EMPTY(&peer->unfinished)) LIST_INSERT_HEAD(&net->busy, peer, in_busy);
    STAILQ_INSERT_TAIL(&peer->unfinished, frame, in_queue);
    if (peer->unsent == NULL) peer->unsent = frame;
    peer->n_made++;
    return peer->open = frame;
}

static bool grow_body(frame_t *frame, int64_t needed) {
    int64_t capacity = needed > 2 * frame->capacity ? needed : 2 * frame->capacity;
    if (capacity > WIRE_BODY_CAPACITY) capacity = WIRE_BODY_CAPACITY;
    wire_header_t *header = realloc(frame->header, sizeof *header + (size_t)capacity);
    if (header == NULL) return false;
    charge(frame, capacity - frame->capacity);
    frame->header = header, frame->capacity = capacity;
    return true;
}

static bool grow_landings(frame_t *frame) {
    int64_t more = frame->landings_capacity ? frame->landings_capacity : FIRST_LANDINGS;
    landing_t *landings =
        realloc(frame->landings, (size_t)(frame->landings_capacity + more) * sizeof *landings);
    if (landings == NULL) return false;
    charge(frame, more * (int64_t)sizeof *landings);
    frame->landings = landings, frame->landings_capacity += more;
    return true;
}

static inline bool continues(const frame_t *frame, const wire_record_t *record) {
    const wire_record_t *last = &frame->last_record;
    return frame->nbytes > 0 && wire_is_transfer(record) && last->region == record->region &&
           last->size == record->size && last->op == record->op && last->kind == record->kind &&
           last->flags == record->flags &&
           (!(last->flags & WIRE_DENSE) ||
            record->offset == last->offset + last->count * last->size);
}

static inline int64_t reply_nbytes(const wire_record_t *record) {
    return record->flags & WIRE_FETCHES ? record->size : 0;
}

static inline bool can_take(const frame_t *frame, const wire_record_t *record, int64_t nbytes) {
    return frame != NULL && !(record->flags & WIRE_BULK) &&
           frame->nbytes + nbytes <= WIRE_BODY_CAPACITY &&
           frame->reply_nbytes + reply_nbytes(record) <= WIRE_BODY_CAPACITY &&
           frame->generation == frame->net->node->generation;
}

/* Leaves an open frame with space for the record and one entry. Errands never wait for room, since
 * their own protocols keep them few. */
static pgas_status_t make_space(peer_t *peer, const wire_record_t *record, int64_t nbytes) {
    if (peer->lost) {
        notice_blame(peer->net, peer->pe, "a broken connection", peer->broken.error);
        return PGAS_PEER_FAILED;
    }
    if (peer->address == NULL) return PGAS_STRANGER;
    if (wire_is_transfer(record) && !requests_have_room(peer->net, peer)) return PGAS_PENDING;
    if (!can_take(peer->open, record, nbytes)) {
        peer->open = NULL;
        requests_push(peer);
        if (open_frame(peer) == NULL) return PGAS_NO_MEMORY;
    }
    frame_t *frame = peer->open;
    bool short_of_landings = reply_nbytes(record) && frame->n_landings == frame->landings_capacity;
    if (frame->nbytes + nbytes > frame->capacity && !grow_body(frame, frame->nbytes + nbytes))
        return PGAS_NO_MEMORY;
    return short_of_landings && !grow_landings(frame) ? PGAS_NO_MEMORY : PGAS_OK;
}

static inline void append(frame_t *frame, const void *data, int64_t nbytes) {
    pgas_copy(frame_body(frame) + frame->nbytes, data, nbytes);
    frame->nbytes += nbytes;
}

static inline void add_landing(frame_t *frame, char *destination, int64_t nbytes) {
    landing_t *next = &frame->landings[frame->n_landings];
    if (frame->n_landings > 0 && next[-1].destination + next[-1].nbytes == destination)
        next[-1].nbytes += nbytes;
    else
        *next = (landing_t){destination, nbytes}, frame->n_landings++;
    frame->reply_nbytes += nbytes;
    charge(frame, nbytes);
}

pgas_status_t requests_add(peer_t *peer, const wire_record_t *record, pgas_cursor_t at) {
    int64_t most = (int64_t)sizeof *record + wire_entry_nbytes(record);
    frame_t *frame = peer->open;
    if (!can_take(frame, record, most) || frame->nbytes + most > frame->capacity ||
        (reply_nbytes(record) && frame->n_landings == frame->landings_capacity)) {
        pgas_status_t status = make_space(peer, record, most);
        if (status != PGAS_OK) return status;
        frame = peer->open;
    }

    if (!continues(frame, record)) {
        if (record->op != PGAS_LETTER || record->flags & WIRE_BULK)
            frame->header->kind = WIRE_REQUESTS;
        frame->last_record = *record;
        frame->last_record.count = 0;
        frame->last_record_at = frame->nbytes;
        append(frame, record, sizeof *record);
    }
    frame->last_record.count++;
    memcpy(frame_body(frame) + frame->last_record_at + offsetof(wire_record_t, count),
           &frame->last_record.count, sizeof frame->last_record.count);
    if (!(record->flags & WIRE_DENSE)) append(frame, &record->offset, sizeof record->offset);
    if (wire_n_operands(record) > 0 && at.value) append(frame, at.value, record->size);
    if (wire_n_operands(record) > 1 && at.expected) append(frame, at.expected, record->size);
    if (reply_nbytes(record)) add_landing(frame, at.result, record->size);

    if (record->flags & WIRE_BULK) {
        frame->bulk = at.value;
        frame->bulk_nbytes = at.value ? record->size : 0;
        charge(frame, frame->bulk_nbytes);
        peer->open = NULL;
    }
    if (!peer->is_dirty) SLIST_INSERT_HEAD(&peer->net->dirty, peer, in_dirty);
    peer->is_dirty = true;
    return PGAS_OK;
}

pgas_status_t requests_add_errand(pgas_net_t *net, int32_t pe, wire_record_t record,
                                  const void *data) {
    record.flags = WIRE_DENSE;
    if (pe == net->my_pe) {
        serve_errand(net, pe, &record, data);
        return PGAS_OK;
    }
    peer_t *peer = peer_get(net, pe);
    if (peer == NULL) return PGAS_NO_MEMORY;
    letter_t *copy = NULL;
    if (record.size > WIRE_LARGEST_ELEMENT) {
        copy = letter_new(net->my_pe, record.offset, data, record.size);
        if (copy == NULL) return PGAS_NO_MEMORY;
        record.flags |= WIRE_BULK;
        data = copy->data;
    }
    pgas_status_t status = requests_add(peer, &record, (pgas_cursor_t){.value = (char *)data});
    if (status != PGAS_OK) {
        free(copy);
        return status;
    }
    for (frame_t *frame = peer->unsent; copy && frame; frame = STAILQ_NEXT(frame, in_queue))
        if (frame->bulk == data) frame->letter = copy;
    peer->n_urgent = peer->n_made;
    requests_push(peer);
    return PGAS_OK;
}
