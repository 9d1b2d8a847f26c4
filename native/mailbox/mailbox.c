/* Letters and their enclosures, whichever way they travel: in a stream, or over the network.
 *
 * Both carry pieces with a tag. That is PGAS_TAG_MAIL for a letter. A piece of an enclosure has the
 * enclosure's length as its tag. Nothing that comes from the network is trusted.
 */
#include "mailbox.h"

#include <stdlib.h>
#include <string.h>

#include "../core/spin.h"

static pgas_net_t *net_of(const pgas_mailbox_t *mailbox) { return mailbox->allocation->node->net; }

static void free_all(pgas_letter_t *letter) {
    for (pgas_letter_t *next; letter; letter = next) {
        next = letter->next;
        pgas_letter_free(letter);
    }
}

pgas_mailbox_t *pgas_mailbox_open(const pgas_allocation_t *allocation) {
    pgas_mailbox_t *mailbox = calloc(1, sizeof *mailbox);
    correspondent_t **correspondents = calloc((size_t)allocation->n_pes, sizeof(void *));
    int32_t *neighbours = calloc((size_t)allocation->n_parts, sizeof *neighbours);
    if (mailbox == NULL || correspondents == NULL || neighbours == NULL) {
        free(mailbox), free((void *)correspondents), free(neighbours);
        return NULL;
    }
    for (int32_t pe = 0; pe < allocation->n_pes; pe++)
        if (pgas_is_local(allocation, pe)) neighbours[allocation->parts[pe]] = pe;
    mailbox->allocation = allocation, mailbox->correspondents = correspondents;
    mailbox->neighbours = neighbours;
    if (allocation->spans_nodes)
        mailbox->n_from_network = pgas_net_letter_count(net_of(mailbox), allocation->id);
    return mailbox;
}

void pgas_mailbox_close(pgas_mailbox_t *mailbox) {
    streams_close(mailbox);
    for (int32_t pe = 0; pe < mailbox->allocation->n_pes; pe++) {
        if (mailbox->correspondents[pe]) free_all(mailbox->correspondents[pe]->unfinished);
        free(mailbox->correspondents[pe]);
    }
    free_all(mailbox->whole.first);
    free_all(mailbox->from_network);
    free((void *)mailbox->correspondents), free((void *)mailbox->neighbours), free(mailbox);
}

correspondent_t *correspondent_of(pgas_mailbox_t *mailbox, int32_t pe) {
    correspondent_t **place = &mailbox->correspondents[pe];
    if (*place == NULL && (*place = calloc(1, sizeof **place)))
        (*place)->pe = pe, (*place)->part = mailbox->allocation->parts[pe];
    return *place;
}

/* ---- Sending ---- */

pgas_status_t pgas_mailbox_reach(pgas_mailbox_t *mailbox, int32_t pe) {
    correspondent_t *target = correspondent_of(mailbox, pe);
    return target && (target->part < 0 || stream_open(mailbox, target)) ? PGAS_OK : PGAS_NO_MEMORY;
}

static pgas_haste_t haste_of(const pgas_heading_t *heading) {
    if (heading->kind == PGAS_MESSAGE && heading->n_enclosures == 0) return PGAS_BEFORE_BARRIERS;
    if (heading->kind == PGAS_MESSAGE_CREDIT) return PGAS_WITH_THE_NEXT;
    return heading->kind >= PGAS_WATCH ? PGAS_AT_ONCE : PGAS_IF_IDLE;
}

/* Gives the bytes that have gone. A failed job takes none, and the caller knows of that. */
static int64_t send_piece(pgas_mailbox_t *mailbox, correspondent_t *target, int64_t tag,
                          pgas_bytes_t bytes, pgas_haste_t haste, pgas_sequences_t *lent) {
    return target->part >= 0 ? stream_write(mailbox, target, tag, bytes)
                             : pgas_net_post(net_of(mailbox), target->pe, mailbox->allocation->id,
                                             tag, bytes.data, bytes.nbytes, haste, lent);
}

pgas_status_t pgas_mailbox_send(pgas_mailbox_t *mailbox, int32_t pe, pgas_bytes_t letter,
                                pgas_enclosures_t *enclosures, int64_t *deadline, bool *is_busy) {
    correspondent_t *target = correspondent_of(mailbox, pe);
    const pgas_heading_t *heading = (const pgas_heading_t *)letter.data;
    if (target == NULL || (enclosures && target->being_sent && target->being_sent != enclosures))
        return PGAS_PENDING;
    if (enclosures == NULL || target->being_sent == NULL) {
        pgas_haste_t haste = enclosures ? PGAS_WITH_THE_NEXT : haste_of(heading);
        if (!send_piece(mailbox, target, PGAS_TAG_MAIL, letter, haste, NULL)) return PGAS_PENDING;
        if (enclosures == NULL) return PGAS_OK;
        target->being_sent = enclosures;
    }
    while (enclosures->n_sent < heading->n_enclosures) {
        if (pgas_time_slice_is_over(deadline)) return *is_busy = true, PGAS_PENDING;
        pgas_bytes_t whole = enclosures->items[enclosures->n_sent];
        pgas_bytes_t rest = {whole.data + enclosures->offset, whole.nbytes - enclosures->offset};
        int64_t nbytes =
            send_piece(mailbox, target, whole.nbytes, rest, PGAS_AT_ONCE, &enclosures->lent);
        if (nbytes == 0) return PGAS_PENDING;
        enclosures->offset = nbytes < rest.nbytes ? enclosures->offset + nbytes : 0;
        enclosures->n_sent += nbytes == rest.nbytes;
    }
    target->being_sent = NULL;
    return PGAS_OK;
}

/* ---- Departures. On a node, they are in the inboxes. Other PEs must ask to be told. ---- */

static bool tell(pgas_mailbox_t *mailbox, correspondent_t *target, pgas_mail_kind_t kind) {
    pgas_heading_t heading = {(uint8_t)kind, .number = mailbox->presence};
    pgas_bytes_t letter = {(const char *)&heading, sizeof heading};
    return send_piece(mailbox, target, PGAS_TAG_MAIL, letter, haste_of(&heading), NULL);
}

void pgas_mailbox_leave(pgas_mailbox_t *mailbox, pgas_presence_t how) {
    if (mailbox->presence != PGAS_STAYS) return;
    mailbox->presence = how;
    streams_leave(mailbox);
    for (int32_t pe = 0; pe < mailbox->allocation->n_pes; pe++) {
        correspondent_t *each = mailbox->correspondents[pe];
        if (each && each->is_watching) tell(mailbox, each, PGAS_GOODBYE);
    }
}

pgas_presence_t pgas_mailbox_watch(pgas_mailbox_t *mailbox, int32_t pe) {
    correspondent_t *other = correspondent_of(mailbox, pe);
    if (other == NULL) return PGAS_STAYS;
    if (other->part < 0 && !other->is_watched) other->is_watched = tell(mailbox, other, PGAS_WATCH);
    return other->presence;
}

void mailbox_note_departure(pgas_mailbox_t *mailbox, correspondent_t *source, pgas_presence_t how) {
    mailbox->n_departures += how != source->presence;
    source->presence = how;
}

uint64_t pgas_mailbox_n_departures(const pgas_mailbox_t *mailbox) { return mailbox->n_departures; }

/* ---- Receiving ---- */

static bool is_well_formed(const pgas_letter_t *letter) {
    const pgas_heading_t *heading = (const pgas_heading_t *)letter->data;
    return letter->nbytes >= (int64_t)sizeof *heading && heading->kind <= PGAS_GOODBYE &&
           heading->label_nbytes <= PGAS_LONGEST_LABEL &&
           heading->label_nbytes <= letter->nbytes - (int64_t)sizeof *heading;
}

/* Takes the letter. */
static void receive_letter(pgas_mailbox_t *mailbox, correspondent_t *source,
                           pgas_letter_t *letter) {
    const pgas_heading_t *heading = (const pgas_heading_t *)letter->data;
    if (!is_well_formed(letter)) {
        pgas_letter_free(letter);
    } else if (heading->kind == PGAS_WATCH) {
        source->is_watching = true;
        if (mailbox->presence != PGAS_STAYS) tell(mailbox, source, PGAS_GOODBYE);
        pgas_letter_free(letter);
    } else if (heading->kind == PGAS_GOODBYE) {
        mailbox_note_departure(
            mailbox, source, heading->number == PGAS_HAS_EXITED ? PGAS_HAS_EXITED : PGAS_HAS_LEFT);
        pgas_letter_free(letter);
    } else if (heading->n_enclosures == 0) {
        letters_append(&mailbox->whole, letter);
    } else {
        free_all(source->unfinished);
        source->unfinished = letter, source->enclosure = NULL;
        source->n_missing = heading->n_enclosures, source->n_filled = 0;
    }
}

/* One for which there is no memory still takes its place, so that its letter alone fails. */
static pgas_letter_t *new_enclosure(const correspondent_t *source, int64_t nbytes) {
    pgas_letter_t *enclosure = pgas_letter_new(source->pe, nbytes, nbytes);
    if (enclosure == NULL && (enclosure = pgas_letter_new(source->pe, nbytes, 0)))
        enclosure->data = NULL, enclosure->nbytes = nbytes;
    return enclosure;
}

static void begin_enclosure(correspondent_t *source, pgas_letter_t *enclosure) {
    *(source->enclosure ? &source->enclosure->next : &source->unfinished->enclosures) = enclosure;
    source->enclosure = enclosure;
}

static void count_piece(pgas_mailbox_t *mailbox, correspondent_t *source, int64_t nbytes) {
    if ((source->n_filled += nbytes) < source->enclosure->nbytes) return;
    source->n_filled = 0;
    if (--source->n_missing > 0) return;
    letters_append(&mailbox->whole, source->unfinished);
    source->unfinished = NULL;
}

static bool is_expected(const correspondent_t *source, int64_t tag, int64_t nbytes) {
    return source->unfinished && nbytes > 0 && tag > 0 && nbytes <= tag - source->n_filled &&
           (source->n_filled == 0 || tag == source->enclosure->nbytes);
}

bool mailbox_receive(pgas_mailbox_t *mailbox, correspondent_t *source, int64_t tag,
                     pgas_bytes_t bytes) {
    if (tag == PGAS_TAG_MAIL) {
        pgas_letter_t *letter = pgas_letter_new(source->pe, tag, bytes.nbytes);
        if (letter == NULL) return false;
        memcpy(letter->data, bytes.data, (size_t)bytes.nbytes);
        receive_letter(mailbox, source, letter);
        return true;
    }
    if (!is_expected(source, tag, bytes.nbytes)) return true;
    if (source->n_filled == 0) {
        pgas_letter_t *enclosure = new_enclosure(source, tag);
        if (enclosure == NULL) return false;
        begin_enclosure(source, enclosure);
    }
    if (source->enclosure->data)
        memcpy(source->enclosure->data + source->n_filled, bytes.data, (size_t)bytes.nbytes);
    count_piece(mailbox, source, bytes.nbytes);
    return true;
}

/* What has come in one piece stays where it has landed. */
static bool receive_from_network(pgas_mailbox_t *mailbox, pgas_letter_t *piece) {
    correspondent_t *source = correspondent_of(mailbox, piece->source);
    if (source == NULL) return false;
    if (piece->tag == PGAS_TAG_MAIL) {
        receive_letter(mailbox, source, piece);
    } else if (piece->tag == piece->nbytes && is_expected(source, piece->tag, piece->nbytes)) {
        begin_enclosure(source, piece);
        count_piece(mailbox, source, piece->nbytes);
    } else {
        if (!mailbox_receive(mailbox, source, piece->tag,
                             (pgas_bytes_t){piece->data, piece->nbytes}))
            return false;
        pgas_letter_free(piece);
    }
    return true;
}

static uint64_t count_from_network(const pgas_mailbox_t *mailbox) {
    return mailbox->n_from_network ? __atomic_load_n(mailbox->n_from_network, __ATOMIC_SEQ_CST) : 0;
}

static pgas_status_t collect_from_network(pgas_mailbox_t *mailbox) {
    enum { MOST_AT_A_TIME = 4 << 20 };
    uint64_t count = count_from_network(mailbox);
    if (mailbox->from_network == NULL && count != mailbox->n_seen_from_network) {
        mailbox->n_seen_from_network = count;
        mailbox->from_network = pgas_net_take_letters(net_of(mailbox), mailbox->allocation->id);
    }
    for (int64_t nbytes = 0; mailbox->from_network && nbytes < MOST_AT_A_TIME;) {
        pgas_letter_t *piece = mailbox->from_network, *next = piece->next;
        piece->next = NULL, nbytes += piece->nbytes;
        if (!receive_from_network(mailbox, piece)) return piece->next = next, PGAS_NO_MEMORY;
        mailbox->from_network = next;
    }
    return PGAS_OK;
}

bool pgas_mailbox_has_news(const pgas_mailbox_t *mailbox) {
    return streams_have_news(mailbox) || mailbox->from_network ||
           count_from_network(mailbox) != mailbox->n_seen_from_network;
}

pgas_status_t pgas_mailbox_collect(pgas_mailbox_t *mailbox) {
    pgas_status_t status = streams_read(mailbox);
    return status == PGAS_OK ? collect_from_network(mailbox) : status;
}

pgas_letter_t *pgas_mailbox_take(pgas_mailbox_t *mailbox) { return letters_pop(&mailbox->whole); }
