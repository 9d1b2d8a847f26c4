/* Within a node, letters travel in a stream from each sender to each receiver: a chain of blocks in
 * the heap file. A chain has no limit, so a sender never waits for a receiver that computes.
 *
 * Blocks come from the sender's outbox, which is made at its first letter, and receivers hand them
 * back. While none is free, the chain goes on in overflow blocks, which are used once. A large
 * value is read as it is written, so its two copies take the time of one.
 */
#include <stdlib.h>
#include <string.h>

#include "mailbox.h"

enum {
    BLOCK_NBYTES = 32 << 10,
    OVERFLOW_NBYTES = PGAS_MAX_ALIGN,
    N_SPARE_BLOCKS = 256, /* beyond one for each stream */
    MOST_IN_A_VISIT = 1 << 20,
};

/* A PE's part of the mailbox's allocation. After `news`, it has where each stream to it starts. */
typedef struct {
    _Atomic int64_t outbox;
    _Atomic pgas_presence_t presence;
    /* A bit for each sender, which sets it after writing. The owner clears it before reading.
     * But it watches the latest sender's stream itself, and so spares both of them this line. */
    alignas(PGAS_CACHE_LINE) _Atomic uint64_t news[];
} inbox_t;

typedef struct block {
    int64_t next_free; /* a block's number in its outbox, or 0 */
    alignas(PGAS_CACHE_LINE) char frames[];
} block_t;

/* Its length is written last, and is 0 until then. So a reader watches only one cache line. */
typedef struct {
    _Atomic int64_t nbytes;
    int64_t tag; /* with END_OF_BLOCK, the offset of the next block in the file */
} frame_t;

enum { END_OF_BLOCK = -1 };

static frame_t *frame_at(const stream_end_t *end) {
    return (frame_t *)(end->block->frames + end->position);
}

static int64_t padded(int64_t nbytes) { return (nbytes + 15) & ~INT64_C(15); }

/* ---- Inboxes ---- */

static int64_t n_words(int64_t n_parts) { return (n_parts + 63) / 64; }

int64_t pgas_mailbox_part_nbytes(int64_t n_parts) {
    int64_t nbytes = (int64_t)sizeof(inbox_t) + 8 * (n_words(n_parts) + n_parts);
    return (nbytes + PGAS_CACHE_LINE - 1) / PGAS_CACHE_LINE * PGAS_CACHE_LINE;
}

static inbox_t *inbox_of(const pgas_mailbox_t *mailbox, int64_t part) {
    return (inbox_t *)(mailbox->allocation->base + part * mailbox->allocation->stride);
}

static int32_t own_part(const pgas_mailbox_t *mailbox) {
    return mailbox->allocation->parts[mailbox->allocation->my_pe];
}

static _Atomic uint64_t *start_of_stream(const pgas_mailbox_t *mailbox, int64_t from, int64_t to) {
    return &inbox_of(mailbox, to)->news[n_words(mailbox->allocation->n_parts) + from];
}

static void set_news(const pgas_mailbox_t *mailbox, int64_t from, int64_t to) {
    _Atomic uint64_t *word = &inbox_of(mailbox, to)->news[from / 64];
    uint64_t bit = UINT64_C(1) << from % 64;
    if (!(atomic_load(word) & bit)) atomic_fetch_or(word, bit);
}

/* After a sequentially consistent store. */
static void announce(const pgas_mailbox_t *mailbox, int64_t part) {
    const pgas_allocation_t *allocation = mailbox->allocation;
    set_news(mailbox, own_part(mailbox), part);
    pgas_bell_ring(allocation->node, allocation->node_pes[part], allocation->topic);
}

static uint64_t news_in(const pgas_mailbox_t *mailbox, int64_t word) {
    int64_t latest = mailbox->latest ? mailbox->latest->part : -1;
    uint64_t watched = latest >= 0 && latest / 64 == word ? UINT64_C(1) << latest % 64 : 0;
    return atomic_load(&inbox_of(mailbox, own_part(mailbox))->news[word]) & ~watched;
}

static bool latest_has_news(const pgas_mailbox_t *mailbox) {
    const correspondent_t *latest = mailbox->latest;
    return latest && (atomic_load(&frame_at(&latest->reading)->nbytes) ||
                      atomic_load(&inbox_of(mailbox, latest->part)->presence) != latest->presence);
}

bool streams_have_news(const pgas_mailbox_t *mailbox) {
    for (int64_t word = 0; word < n_words(mailbox->allocation->n_parts); word++)
        if (news_in(mailbox, word)) return true;
    return latest_has_news(mailbox);
}

void streams_leave(pgas_mailbox_t *mailbox) {
    atomic_store(&inbox_of(mailbox, own_part(mailbox))->presence, mailbox->presence);
    for (int64_t part = 0; part < mailbox->allocation->n_parts; part++) announce(mailbox, part);
}

/* ---- Mappings. A writer pins them for its reader too, so they outlast a writer that exits. ----
 */

static bool map(const pgas_mailbox_t *mailbox, mapping_t *mapping, int64_t offset, int64_t nbytes) {
    char *address;
    if (pgas_heap_map(mailbox->allocation->node, offset, nbytes, &address)) return false;
    *mapping = (mapping_t){offset, nbytes, address};
    return true;
}

static void unmap(const pgas_mailbox_t *mailbox, mapping_t *mapping) {
    if (mapping->address == NULL) return;
    pgas_heap_unpin(mailbox->allocation->node, mapping->offset, mapping->address, mapping->nbytes);
    pgas_heap_unmap(mapping->address, mapping->nbytes);
    mapping->address = NULL;
}

static bool back(const pgas_mailbox_t *mailbox, const mapping_t *mapping, int64_t start,
                 int64_t nbytes) {
    return !pgas_heap_back(mailbox->allocation->node, mapping->offset + start,
                           mapping->address + start, nbytes);
}

/* Only its last `backed` bytes get pages. */
static bool make(const pgas_mailbox_t *mailbox, mapping_t *mapping, int64_t nbytes,
                 int64_t backed) {
    pgas_node_t *node = mailbox->allocation->node;
    int64_t offset = pgas_heap_claim(node, nbytes);
    if (pgas_heap_extend(node, offset + nbytes) || !map(mailbox, mapping, offset, nbytes))
        return false;
    if (back(mailbox, mapping, nbytes - backed, backed)) {
        pgas_heap_pin(mapping->address, nbytes);
        return true;
    }
    pgas_heap_unmap(mapping->address, nbytes);
    mapping->address = NULL;
    return false;
}

/* ---- Outboxes. Their blocks count from 1. The last has the pins, and those handed back. ---- */

static int64_t n_blocks(const pgas_mailbox_t *mailbox) {
    return N_SPARE_BLOCKS + mailbox->allocation->n_parts;
}

static int64_t outbox_nbytes(const pgas_mailbox_t *mailbox) {
    return (n_blocks(mailbox) + 1) * BLOCK_NBYTES;
}

static block_t *block_at(const mapping_t *outbox, int64_t number) {
    return (block_t *)(outbox->address + (number - 1) * BLOCK_NBYTES);
}

static _Atomic int64_t *handed_back(const mapping_t *outbox) {
    return (_Atomic int64_t *)(outbox->address + outbox->nbytes - PGAS_CACHE_LINE);
}

static void hand_back(const mapping_t *outbox, block_t *block) {
    int64_t number = ((char *)block - outbox->address) / BLOCK_NBYTES + 1;
    int64_t first = atomic_load(handed_back(outbox));
    do block->next_free = first;
    while (!atomic_compare_exchange_weak(handed_back(outbox), &first, number));
}

static block_t *take_free_block(pgas_mailbox_t *mailbox) {
    const mapping_t *outbox = &mailbox->outbox;
    if (mailbox->first_free_block == 0)
        mailbox->first_free_block = atomic_exchange(handed_back(outbox), 0);
    if (mailbox->first_free_block) {
        block_t *block = block_at(outbox, mailbox->first_free_block);
        mailbox->first_free_block = block->next_free;
        atomic_store_explicit(&((frame_t *)block->frames)->nbytes, 0, memory_order_relaxed);
        return block;
    }
    bool has_fresh = mailbox->n_blocks_used < n_blocks(mailbox) &&
                     back(mailbox, outbox, mailbox->n_blocks_used * BLOCK_NBYTES, BLOCK_NBYTES);
    return has_fresh ? block_at(outbox, ++mailbox->n_blocks_used) : NULL;
}

/* ---- Writing ---- */

static bool add_block(pgas_mailbox_t *mailbox, correspondent_t *target) {
    stream_end_t next = {.block = take_free_block(mailbox)}, *end = &target->writing;
    int64_t offset;
    if (next.block) {
        offset = mailbox->outbox.offset + ((char *)next.block - mailbox->outbox.address);
    } else {
        if (!make(mailbox, &next.overflow, OVERFLOW_NBYTES, OVERFLOW_NBYTES)) return false;
        pgas_heap_pin(next.overflow.address, OVERFLOW_NBYTES);
        next.block = (block_t *)next.overflow.address, offset = next.overflow.offset;
    }
    if (end->block) {
        frame_at(end)->tag = offset;
        atomic_store(&frame_at(end)->nbytes, END_OF_BLOCK);
    } else {
        pgas_heap_pin(mailbox->outbox.address, mailbox->outbox.nbytes);
        atomic_store(start_of_stream(mailbox, own_part(mailbox), target->part), (uint64_t)offset);
    }
    unmap(mailbox, &end->overflow);
    *end = next;
    return true;
}

bool stream_open(pgas_mailbox_t *mailbox, correspondent_t *target) {
    if (mailbox->outbox.address == NULL) {
        if (!make(mailbox, &mailbox->outbox, outbox_nbytes(mailbox), PGAS_CACHE_LINE)) return false;
        atomic_store(&inbox_of(mailbox, own_part(mailbox))->outbox, mailbox->outbox.offset);
    }
    return target->writing.block || add_block(mailbox, target);
}

/* For the data of one more frame, with room to end the block. An overflow block ends with its pins.
 */
static int64_t room_at(const stream_end_t *end) {
    int64_t nbytes = end->overflow.address ? OVERFLOW_NBYTES - PGAS_CACHE_LINE : BLOCK_NBYTES;
    return nbytes - (int64_t)(sizeof(block_t) + 2 * sizeof(frame_t)) - end->position;
}

int64_t stream_write(pgas_mailbox_t *mailbox, correspondent_t *target, int64_t tag,
                     pgas_bytes_t bytes) {
    _Static_assert(sizeof(pgas_heading_t) + PGAS_LONGEST_LABEL + PGAS_LONGEST_BODY <=
                       BLOCK_NBYTES - sizeof(block_t) - 2 * sizeof(frame_t),
                   "a letter fits in a block");
    stream_end_t *end = &target->writing;
    int64_t least = tag == PGAS_TAG_MAIL ? bytes.nbytes : 1;
    if (!stream_open(mailbox, target) || (room_at(end) < least && !add_block(mailbox, target)) ||
        end->block == NULL)
        return 0;
    int64_t most = room_at(end) < BLOCK_NBYTES ? room_at(end) : BLOCK_NBYTES;
    frame_t *frame = frame_at(end);
    int64_t nbytes = bytes.nbytes < most ? bytes.nbytes : most;
    end->position += (int64_t)sizeof *frame + padded(nbytes);
    atomic_store_explicit(&frame_at(end)->nbytes, 0, memory_order_relaxed);
    memcpy(frame + 1, bytes.data, (size_t)nbytes);
    frame->tag = tag;
    atomic_store(&frame->nbytes, nbytes);
    announce(mailbox, target->part);
    return nbytes;
}

/* ---- Reading ---- */

static bool move_on(const pgas_mailbox_t *mailbox, correspondent_t *source, int64_t offset) {
    stream_end_t next = {0}, *end = &source->reading;
    mapping_t *outbox = &source->its_outbox;
    if (outbox->address == NULL &&
        !map(mailbox, outbox, atomic_load(&inbox_of(mailbox, source->part)->outbox),
             outbox_nbytes(mailbox)))
        return false;
    if (offset >= outbox->offset && offset < outbox->offset + outbox->nbytes)
        next.block = (block_t *)(outbox->address + (offset - outbox->offset));
    else if (map(mailbox, &next.overflow, offset, OVERFLOW_NBYTES))
        next.block = (block_t *)next.overflow.address;
    else
        return false;
    if (end->block && end->overflow.address == NULL) hand_back(outbox, end->block);
    unmap(mailbox, &end->overflow);
    *end = next;
    return true;
}

/* Gives the next frame that has data, which it has not yet passed; or NULL. */
static const frame_t *next_frame(const pgas_mailbox_t *mailbox, correspondent_t *source,
                                 pgas_status_t *status) {
    for (;;) {
        const frame_t *frame = source->reading.block ? frame_at(&source->reading) : NULL;
        int64_t nbytes = frame ? atomic_load(&frame->nbytes) : END_OF_BLOCK;
        if (nbytes != END_OF_BLOCK) return nbytes ? frame : NULL;
        int64_t next =
            frame ? frame->tag
                  : (int64_t)atomic_load(start_of_stream(mailbox, source->part, own_part(mailbox)));
        if (next == 0) return NULL;
        if (!move_on(mailbox, source, next)) return *status = PGAS_NO_MEMORY, NULL;
    }
}

static void pass(correspondent_t *source, const frame_t *frame) {
    source->reading.position += (int64_t)sizeof *frame + padded(frame->nbytes);
}

/* PGAS_PENDING if it has left some. */
static pgas_status_t visit(pgas_mailbox_t *mailbox, correspondent_t *source) {
    pgas_presence_t presence = atomic_load(&inbox_of(mailbox, source->part)->presence);
    pgas_status_t status = PGAS_OK;
    int64_t n_read = 0;
    for (const frame_t *frame; (frame = next_frame(mailbox, source, &status));) {
        pgas_bytes_t bytes = {(const char *)(frame + 1), frame->nbytes};
        if (n_read > MOST_IN_A_VISIT) return PGAS_PENDING;
        if (!mailbox_receive(mailbox, source, frame->tag, bytes)) return PGAS_NO_MEMORY;
        n_read += bytes.nbytes;
        pass(source, frame);
    }
    if (status == PGAS_OK) mailbox_note_departure(mailbox, source, presence);
    return status;
}

static bool read_from(pgas_mailbox_t *mailbox, int64_t part) {
    correspondent_t *source = correspondent_of(mailbox, mailbox->neighbours[part]);
    pgas_status_t status = source ? visit(mailbox, source) : PGAS_NO_MEMORY;
    if (status != PGAS_OK) set_news(mailbox, part, own_part(mailbox));
    if (source && source->reading.block) mailbox->latest = source;
    return status != PGAS_NO_MEMORY;
}

pgas_status_t streams_read(pgas_mailbox_t *mailbox) {
    bool has_memory = !latest_has_news(mailbox) || read_from(mailbox, mailbox->latest->part);
    for (int64_t word = 0; word < n_words(mailbox->allocation->n_parts); word++) {
        uint64_t bits = news_in(mailbox, word);
        if (bits) atomic_fetch_and(&inbox_of(mailbox, own_part(mailbox))->news[word], ~bits);
        for (; bits; bits &= bits - 1)
            has_memory &= read_from(mailbox, 64 * word + __builtin_ctzll(bits));
    }
    return has_memory ? PGAS_OK : PGAS_NO_MEMORY;
}

void streams_close(pgas_mailbox_t *mailbox) {
    for (int64_t part = 0; part < mailbox->allocation->n_parts; part++) {
        correspondent_t *each = correspondent_of(mailbox, mailbox->neighbours[part]);
        if (each == NULL) continue;
        for (const frame_t *frame; (frame = next_frame(mailbox, each, &(pgas_status_t){0}));)
            pass(each, frame);
        unmap(mailbox, &each->reading.overflow);
        unmap(mailbox, &each->writing.overflow);
        unmap(mailbox, &each->its_outbox);
    }
    unmap(mailbox, &mailbox->outbox);
}
