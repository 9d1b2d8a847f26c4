/* What the two files of this folder share. */
#ifndef PGAS_MAILBOX_H
#define PGAS_MAILBOX_H

#include "../core/allocation.h"
#include "letters.h"

/* A stretch of the heap file that this process has mapped and pinned. */
typedef struct {
    int64_t offset, nbytes;
    char *address;
} mapping_t;

/* One end of a stream. */
typedef struct {
    struct block *block;
    int64_t position;
    mapping_t overflow; /* if the block is that */
} stream_end_t;

typedef struct {
    int32_t pe, part;
    pgas_presence_t presence;
    bool is_watched, is_watching;
    const pgas_enclosures_t *being_sent; /* one letter's at a time, so its pieces need no name */

    /* The letter whose enclosures are arriving, the last of those so far, and how full that is */
    pgas_letter_t *unfinished, *enclosure;
    int64_t n_missing, n_filled;

    stream_end_t writing, reading;
    mapping_t its_outbox;
} correspondent_t;

struct pgas_mailbox {
    const pgas_allocation_t *allocation;
    pgas_presence_t presence;
    uint64_t n_departures;
    correspondent_t **correspondents; /* by PE; each is made at first contact */
    letters_t whole;

    const uint64_t *n_from_network;
    uint64_t n_seen_from_network;
    pgas_letter_t *from_network;

    const int32_t *neighbours; /* the PE of each part */
    correspondent_t *latest;   /* whose stream was read last */
    mapping_t outbox;
    int64_t n_blocks_used, first_free_block;
};

/* ---- mailbox.c ---- */

/* NULL for lack of memory. */
correspondent_t *correspondent_of(pgas_mailbox_t *mailbox, int32_t pe);
/* A letter or a piece of an enclosure. False if there is no memory, and it has not been taken. */
bool mailbox_receive(pgas_mailbox_t *mailbox, correspondent_t *source, int64_t tag,
                     pgas_bytes_t bytes);
void mailbox_note_departure(pgas_mailbox_t *mailbox, correspondent_t *source, pgas_presence_t how);

/* ---- streams.c: within a node ---- */

bool stream_open(pgas_mailbox_t *mailbox, correspondent_t *target);
/* Gives the bytes that it has written: all of a letter, some of an enclosure, or none for lack of
 * memory. */
int64_t stream_write(pgas_mailbox_t *mailbox, correspondent_t *target, int64_t tag,
                     pgas_bytes_t bytes);
bool streams_have_news(const pgas_mailbox_t *mailbox);
pgas_status_t streams_read(pgas_mailbox_t *mailbox);
void streams_leave(pgas_mailbox_t *mailbox);
void streams_close(pgas_mailbox_t *mailbox);

#endif
