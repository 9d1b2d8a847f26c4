/* Sending and receiving.
 *
 * A receive stands in *line* while somebody waits for it. A message is only offered to the first in
 * line, and stays in its lane until the waiter takes the result. So a wait that ends early has
 * taken nothing, and messages keep their order.
 */
#include "mail.h"

/* ---- Tags ---- */

typedef struct {
    pgas_bytes_t bytes; /* a letter for its type, and then its value */
    char room[PGAS_LONGEST_LABEL];
} tag_t;

static bool set_tag(tag_t *tag, char type, const void *value, Py_ssize_t nbytes) {
    if (nbytes >= (Py_ssize_t)sizeof tag->room)
        return refuse("too_long", "(snn)", "a tag", nbytes, sizeof tag->room - 1);
    tag->room[0] = type, tag->bytes = (pgas_bytes_t){tag->room, 1 + nbytes};
    memcpy(tag->room + 1, value, (size_t)nbytes);
    return true;
}

static bool set_text(tag_t *tag, char type, PyObject *text) {
    PyObject *bytes = PyUnicode_AsEncodedString(text, "utf-8", "surrogatepass");
    bool is_set = bytes && set_tag(tag, type, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
    Py_XDECREF(bytes);
    return is_set;
}

static bool read_tag(PyObject *given, tag_t *tag) {
    long long number = 0;
    tag->bytes = (pgas_bytes_t){tag->room, 0};
    if (given == NULL) return set_tag(tag, 'i', &number, sizeof number);
    if (PyUnicode_Check(given)) return set_text(tag, 's', given);
    if (!PyLong_Check(given) && !PyArray_IsScalar(given, Integer))
        return refuse("not_a_tag", "(O)", given);
    int overflow;
    number = PyLong_AsLongLongAndOverflow(given, &overflow);
    if (!overflow) return !PyErr_Occurred() && set_tag(tag, 'i', &number, sizeof number);
    PyObject *digits = PyNumber_ToBase(given, 16);
    bool is_set = digits && set_text(tag, 'x', digits);
    Py_XDECREF(digits);
    return is_set;
}

/* After the last step that may have let other threads run. */
static bool join_lane(request_t *request, const tag_t *tag, int32_t pe) {
    const team_t *team = (team_t *)request->kept[0];
    if (!check_open(team->allocation, "team")) return false;
    request->message.lane = lane_for(team->allocation->core.id, tag->bytes, pe);
    if (request->message.lane == NULL) return PyErr_NoMemory();
    request->message.lane->n_users++;
    return true;
}

static request_t *new_request(const request_kind_t *kind, const pgas_operation_kind_t *steps,
                              const call_t *call) {
    request_t *request =
        post_request(kind, steps, call->method->operation, (team_t *)call->given[0]);
    if (request) request->message = (message_t){.operation = request->operation};
    return request;
}

static pgas_status_t check_presence(request_t *request, int32_t pe) {
    request->message.presence = pgas_mailbox_watch(post.mailbox, pe);
    return request->message.presence == PGAS_STAYS ? PGAS_PENDING : PGAS_MEMBER_GONE;
}

static void *refuse_with(const char *wording, const request_t *request, pgas_status_t status) {
    return status == PGAS_MEMBER_GONE ? refuse(wording, "(ii)", request->message.lane->outlet.pe,
                                               request->message.presence == PGAS_HAS_EXITED)
                                      : refuse_status(status, "team");
}

static void blame_peer(pgas_operation_t *operation, pgas_sequences_t *pes) {
    int32_t pe = request_of(operation)->message.lane->outlet.pe;
    if (pe != ANY_PE) pgas_sequences_add(pes, (pgas_sequence_t){pe, 0});
}

static void leave_lane(pgas_operation_t *operation) {
    lane_t *lane = request_of(operation)->message.lane;
    if (lane) lane->n_users--;
}

/* ---- Sending ---- */

static pgas_status_t check_send(request_t *request) {
    outlet_t *outlet = &request->message.lane->outlet;
    pgas_status_t status = post_check(request);
    if (status == PGAS_FREED) return PGAS_PENDING; /* it goes all the same */
    return status == PGAS_PENDING && outlet->state == OUTLET_HELD
               ? check_presence(request, outlet->pe)
               : status;
}

static pgas_status_t poll_send(pgas_operation_t *operation, bool spin) {
    outlet_end_delay(&request_of(operation)->message.lane->outlet);
    return post_poll(operation, check_send, spin);
}

static void *refuse_send(request_t *request, pgas_status_t status) {
    return refuse_with("receiver_has_left", request, status);
}

PyObject *team_send(call_t *call) {
    enum { TEAM, OBJ, PE, TAG };
    static const request_kind_t kind = {.refuse_status = refuse_send, .is_acyclic = true};
    static const pgas_operation_kind_t steps = {poll_send, post_subscribe, blame_peer, leave_lane};
    const team_t *team = (team_t *)call->given[TEAM];
    const pgas_allocation_t *allocation = &team->allocation->core;
    pgas_heading_t heading = {PGAS_MESSAGE, .subject = allocation->id,
                              .number = (uint64_t)allocation->my_pe};
    tag_t tag;
    int32_t pe;
    if (post_read_peer(team, "team", call->given[PE], &pe) < 0 || !read_tag(call->given[TAG], &tag))
        return NULL;
    outgoing_t *outgoing = pack(heading, tag.bytes, call->given[OBJ], pe, false);
    if (outgoing == NULL) return NULL;
    int is_delayed = post_show(call, pe, outgoing) ? post_ask_for_delay() : -1;
    if (is_delayed >= 0 && pgas_mailbox_has_news(post.mailbox)) post_advance(); /* for credit */
    request_t *request = is_delayed >= 0 ? new_request(&kind, &steps, call) : NULL;
    if (request == NULL || !join_lane(request, &tag, pe)) {
        Py_XDECREF(request);
        outgoing_free(outgoing);
        return NULL;
    }
    outgoing->request = NEW_REF(request);
    outlet_add(&request->message.lane->outlet, outgoing, is_delayed);
    outlets_finish();
    return (PyObject *)request;
}

void messages_on_credit(pgas_letter_t *letter) {
    lane_t *lane = lane_for(heading_of(letter)->subject, label_of(letter), letter->source);
    if (lane) outlet_credit(&lane->outlet, heading_of(letter)->number);
    pgas_letter_free(letter);
}

/* ---- The line ---- */

static void stand_in_line(request_t *request) {
    static uint64_t n_turns;
    message_t *receive = &request->message;
    if (receive->turn) return;
    receive->turn = ++n_turns, receive->lane->any->n_in_line++;
    TAILQ_INSERT_TAIL(&receive->lane->line, request, message.in_line);
}

/* Whether others are left in line. */
static bool leave_line(request_t *request) {
    message_t *receive = &request->message;
    if (receive->lane == NULL || receive->turn == 0) return false;
    TAILQ_REMOVE(&receive->lane->line, request, message.in_line);
    receive->turn = 0, receive->source = NULL;
    return --receive->lane->any->n_in_line > 0;
}

static request_t *first_in_line(const lane_t *lane) {
    request_t *one = TAILQ_FIRST(&lane->line), *any = TAILQ_FIRST(&lane->any->line);
    return one && (any == NULL || one->message.turn < any->message.turn) ? one : any;
}

/* Whether it has, which may have run Python. */
static bool offer(lane_t *lane) {
    request_t *request = first_in_line(lane);
    if (request == NULL || request->message.source || request->concluder) return false;
    request->message.source = lane;
    request_settle(request, REQUEST_OFFERED, Py_NewRef(Py_None));
    return true;
}

static void offer_all(lane_t *any) {
    any->n_users++;
    for (lane_t *lane = TAILQ_FIRST(&any->turns); lane;)
        lane = offer(lane) ? TAILQ_FIRST(&any->turns) : TAILQ_NEXT(lane, in_turn);
    any->n_users--;
}

void messages_on_message(pgas_letter_t *letter) {
    lane_t *lane = lane_for(heading_of(letter)->subject, label_of(letter), letter->source);
    if (lane == NULL) {
        pgas_letter_free(letter);
        post.status = PGAS_NO_MEMORY;
        return;
    }
    lane_add(lane, letter);
    offer(lane);
}

/* ---- Receiving ---- */

static lane_t *find_source(const request_t *request) {
    lane_t *own = request->message.lane;
    bool is_any = own == own->any;
    for (lane_t *lane = is_any ? TAILQ_FIRST(&own->turns) : own; lane && lane->messages.first;
         lane = is_any ? TAILQ_NEXT(lane, in_turn) : NULL) {
        const request_t *first = first_in_line(lane);
        if (first == NULL || first == request) return lane;
    }
    return NULL;
}

/* One member that stays is enough, so it asks only one at a time. */
static pgas_status_t check_other_members(request_t *request) {
    const pgas_allocation_t *team = &((team_t *)request->kept[0])->allocation->core;
    if (team->n_pes == 1) return PGAS_PENDING;
    for (int64_t *n_gone = &request->message.n_gone; *n_gone < team->n_pes - 1; ++*n_gone) {
        int32_t pe = team->world_pes[(team->my_pe + 1 + *n_gone) % team->n_pes];
        contact_t *contact = contact_of(pe);
        if (contact == NULL ||
            !contact->is_reached) {             /* which runs Python, so it must look again */
            if (!post_reach(pe)) PyErr_Clear(); /* the job is failing, and will say so */
            post_note_change();
            return PGAS_PENDING;
        }
        if (check_presence(request, pe) == PGAS_PENDING) return PGAS_PENDING;
    }
    const lane_t *any = request->message.lane;
    const lane_t *own = lane_for(any->team, any->tag, team->world_pes[team->my_pe]);
    return own && (own->outlet.first || own->outlet.charge) ? PGAS_PENDING : PGAS_MEMBER_GONE;
}

static pgas_status_t check_receive(request_t *request) {
    lane_t *lane = request->message.lane;
    if ((request->message.source = find_source(request))) {
        stand_in_line(request);
        return PGAS_OK;
    }
    pgas_status_t status = post_check(request);
    if (status != PGAS_PENDING || lane->messages.first || !TAILQ_EMPTY(&lane->turns)) return status;
    return lane == lane->any ? check_other_members(request)
                             : check_presence(request, lane->outlet.pe);
}

static pgas_status_t poll_receive(pgas_operation_t *operation, bool spin) {
    return post_poll(operation, check_receive, spin);
}

static void *refuse_receive(request_t *request, pgas_status_t status) {
    return refuse_with("sender_has_left", request, status);
}

/* Whether those in line may now be waiting for nothing. */
static bool is_the_last(const lane_t *source) {
    if (source->messages.first || pgas_mailbox_n_departures(post.mailbox) == 0) return false;
    return source->outlet.pe == post.allocation->core.my_pe
               ? !TAILQ_EMPTY(&source->any->line) && source->outlet.first == NULL
               : pgas_mailbox_watch(post.mailbox, source->outlet.pe) != PGAS_STAYS;
}

static PyObject *accept_message(request_t *request) {
    lane_t *source = request->message.source, *own = request->message.lane;
    pgas_letter_t *letter = lane_take(source);
    bool are_others_in_line = leave_line(request);
    if (letter == NULL) return refuse_status(post_check(request), "team");
    pgas_heading_t heading = *heading_of(letter);
    lane_owe_credit(source, letter_charge(letter));
    if (are_others_in_line) {
        if (is_the_last(source)) post_note_change();
        offer_all(own->any);
    }
    PyObject *object = unpack(letter, "the message");
    return object && own == own->any ? Py_BuildValue("KN", heading.number, object) : object;
}

/* Any other task that awaits it is woken, and stands in line anew. */
static void abandon_receive(request_t *request) {
    if (request->concluder) return;
    lane_t *any = request->message.lane->any;
    request->state = REQUEST_PENDING;
    Py_CLEAR(request->outcome);
    if (leave_line(request)) offer_all(any);
    if (is_pending(request) && request->message.turn == 0) progress_release(request);
}

static void drop_receive(pgas_operation_t *operation) {
    if (leave_line(request_of(operation))) post_note_change();
    leave_lane(operation);
}

static PyObject *receive(const call_t *call, int32_t pe, PyObject *given_tag) {
    static const request_kind_t kind = {.refuse_status = refuse_receive,
                                        .accept = accept_message,
                                        .begin_wait = stand_in_line,
                                        .abandon = abandon_receive,
                                        .is_acyclic = true};
    static const pgas_operation_kind_t steps = {poll_receive, post_subscribe, blame_peer,
                                                drop_receive};
    tag_t tag;
    request_t *request = read_tag(given_tag, &tag) ? new_request(&kind, &steps, call) : NULL;
    if (request && !join_lane(request, &tag, pe)) Py_CLEAR(request);
    return (PyObject *)request;
}

PyObject *team_recv(call_t *call) {
    enum { TEAM, PE, TAG };
    int32_t pe;
    return post_read_peer((team_t *)call->given[TEAM], "team", call->given[PE], &pe) >= 0
               ? receive(call, pe, call->given[TAG])
               : NULL;
}

PyObject *team_recv_any(call_t *call) {
    enum { TEAM, TAG };
    return check_open(((team_t *)call->given[TEAM])->allocation, "team") && post_start()
               ? receive(call, ANY_PE, call->given[TAG])
               : NULL;
}
