/* The core's one interface. cffi and the fast door both call it.
 *
 * The core never calls Python, and allocates only for work between nodes: callers own every struct,
 * and keep an allocation's memory mapped for the length of a call. A call that is refused has
 * written nothing.
 *
 * cffi parses this file, less its guard and includes, so it holds only plain declarations and
 * integer constants.
 */
#ifndef PGAS_H
#define PGAS_H

#include <stdbool.h>
#include <stdint.h>

#define PGAS_MAX_DIMS 65 /* NumPy's 64, and one for a list of targets */
#define PGAS_MAX_ALIGN 2097152
#define PGAS_MESSAGE_CAPACITY 2032
#define PGAS_NOTE_CAPACITY 440
#define PGAS_ERROR_CAPACITY 400
#define PGAS_KEY_NBYTES 16
#define PGAS_NET_ROOM 67108864 /* for the unfinished transfers of one PE */
#define PGAS_NET_ROOM_PER_PEER 33554432
#define PGAS_NET_TOPIC 1 /* is rung when a sequence number finishes */

typedef enum {
    PGAS_OK,
    PGAS_PENDING, /* not a fault: poll again later */
    PGAS_BAD_PE,
    PGAS_BAD_INDEX,
    PGAS_BAD_TYPE,
    PGAS_MISALIGNED,
    PGAS_FREED,
    PGAS_JOB_OVER,
    PGAS_FORKED,
    PGAS_PEER_FAILED,
    PGAS_MEMBER_GONE,
    PGAS_REMOTE,     /* the call is in order, but needs the network */
    PGAS_NO_ADDRESS, /* the PE must be introduced first */
    PGAS_NO_MEMORY,
    PGAS_PEER_LOST,
} pgas_status_t;

typedef struct pgas_net pgas_net_t;
typedef struct pgas_transport pgas_transport_t;

/* ---- The node: what the PEs of one machine share for as long as their processes live ---- */

typedef struct {
    struct pgas_board *board; /* the start of the heap file */
    const int *bell_fds;      /* an eventfd for each PE */
    pgas_net_t *net;          /* NULL in a job of one node */
    int heap_fd;
    int32_t my_pe, n_pes; /* on the node */
    uint32_t generation;  /* counts the jobs that this process has joined */
    int32_t pes_per_core; /* rounded up */
    bool forked;          /* this process is a PE's child, and must touch nothing */
} pgas_node_t;

int64_t pgas_node_board_nbytes(int32_t n_pes);

/* Tells the node that a PE has dropped out of the job, and why. An orderly exit only ends the
 * others' waits; a failure also stops their transfers. */
void pgas_node_drop_out(pgas_node_t *node, int32_t world_pe, bool orderly, const char *note);

bool pgas_node_has_failed(const pgas_node_t *node);
/* The first PE to fail in this job, else the first to exit, else -1. */
int32_t pgas_node_dropout(const pgas_node_t *node, const char **note);

/* ---- Bells: how a sleeping PE is woken ----
 *
 * A sleeper arms its bell with the topics that it waits for, polls once more, and sleeps. A
 * writer rings only a bell that is armed for the topic of the allocation that it wrote to. */

void pgas_bell_arm_loop(pgas_node_t *node, uint64_t topics);
void pgas_bell_disarm_loop(pgas_node_t *node);
/* The result is for pgas_bell_sleep, which returns at once if the bell has rung since. */
uint32_t pgas_bell_arm_thread(pgas_node_t *node, uint64_t topics);
void pgas_bell_sleep(pgas_node_t *node, uint32_t rings, double seconds);
void pgas_bell_ring_own(pgas_node_t *node, uint64_t topics);

/* ---- The heap: one sparse file, whose offsets are never used twice ----
 *
 * Functions that return int give 0 or an errno. */

/* A fresh range of the file; it starts at a multiple of PGAS_MAX_ALIGN. */
int64_t pgas_heap_claim(pgas_node_t *node, int64_t nbytes);
/* Adds to the bytes that PEs are about to back, and returns the new total. */
int64_t pgas_heap_promise(pgas_node_t *node, int64_t nbytes);
int pgas_heap_map(const pgas_node_t *node, int64_t offset, int64_t nbytes, char **address);
void pgas_heap_unmap(char *address, int64_t nbytes);
/* Makes the file reach at least this far. */
int pgas_heap_extend(const pgas_node_t *node, int64_t end);
/* Gives a mapped range real pages, so that no later access can fault for lack of them. */
int pgas_heap_back(const pgas_node_t *node, int64_t offset, char *address, int64_t nbytes);
/* An extent's last 8 bytes count the PEs that use it. The last to unpin returns its pages. */
void pgas_heap_pin(char *address, int64_t nbytes);
void pgas_heap_unpin(const pgas_node_t *node, int64_t offset, char *address, int64_t nbytes);

/* ---- Allocations: one allocation, with a part for each member of a team ---- */

typedef struct {
    pgas_node_t *node;
    char *base;             /* the first part on this node */
    int64_t stride, nbytes; /* from one part to the next; in a part */
    int64_t my_pe, n_pes, n_parts;
    const int32_t *world_pes; /* each member's number in the world */
    const int32_t *parts;     /* each member's part on this node, or -1 */
    const int32_t *node_pes;  /* the owner of each part, by its number on the node */
    bool spans_nodes;
    uint64_t id, topic;  /* the same on all nodes; an id is never used twice */
    pgas_status_t state; /* PGAS_OK, or why the allocation can no longer be used */
} pgas_allocation_t;

/* Refuses all further use, and wakes this PE's waits on the allocation. */
void pgas_allocation_close(pgas_allocation_t *allocation, pgas_status_t state);
pgas_status_t pgas_allocation_state(const pgas_allocation_t *allocation);
pgas_status_t pgas_allocation_check_pe(const pgas_allocation_t *allocation, int64_t pe);

/* ---- Indices: the bounds rule for one axis ---- */

typedef struct {
    bool has_start, has_stop;
    int64_t start, stop, step;
} pgas_slice_t;

/* The position that an index names, or -1 if there is none. */
int64_t pgas_index_position(int64_t length, int64_t index);
/* How many positions a slice names, and the first; -1 if it reaches past an end. */
int64_t pgas_slice_count(int64_t length, const pgas_slice_t *slice, int64_t *first);

/* ---- Transfers within the node. Each is complete, and visible to every PE, on return. ---- */

typedef enum {
    PGAS_PUT,
    PGAS_GET,
    PGAS_FETCH, /* the atomics start here */
    PGAS_SWAP,
    PGAS_COMPARE_SWAP,
    PGAS_ADD,
    PGAS_MIN,
    PGAS_MAX,
    PGAS_AND, /* the bitwise ones start here */
    PGAS_OR,
    PGAS_XOR,
} pgas_op_t;

typedef struct {
    char kind; /* NumPy's letter */
    int64_t size;
} pgas_type_t;

/* Private memory in a transfer's shape, at any alignment. No data means not used. */
typedef struct {
    char *data;
    int64_t strides[PGAS_MAX_DIMS];
} pgas_buffer_t;

/* The buffers that are written must not overlap those that are read. */
typedef struct {
    pgas_op_t op;
    pgas_type_t type;
    int32_t ndim;
    int64_t offset; /* of the first element, within a part */
    int64_t shape[PGAS_MAX_DIMS], strides[PGAS_MAX_DIMS];
    pgas_buffer_t value, expected, result;
} pgas_transfer_t;

/* One number for each target: a PE, or an index into an axis of that length and stride. */
typedef struct {
    const int64_t *numbers;
    int64_t step; /* in elements; 0 repeats one number */
    int64_t length, stride;
} pgas_column_t;

typedef struct {
    pgas_column_t pes;
    int32_t n_axes;
    pgas_column_t axes[PGAS_MAX_DIMS];
    int64_t bad_target; /* set with PGAS_BAD_PE, PGAS_BAD_INDEX and PGAS_MISALIGNED */
    int32_t bad_axis;   /* set with PGAS_BAD_INDEX */
} pgas_targets_t;

bool pgas_type_supports(pgas_type_t type, pgas_op_t op);

/* Contiguous bytes, which may overlap. */
pgas_status_t pgas_put(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                       const void *value, int64_t nbytes);
pgas_status_t pgas_get(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                       void *result, int64_t nbytes);
/* One element. Numbers travel as their bits, zero-extended. */
pgas_status_t pgas_atomic(const pgas_allocation_t *allocation, int64_t pe, int64_t offset,
                          pgas_op_t op, pgas_type_t type, uint64_t value, uint64_t expected,
                          uint64_t *old);

pgas_status_t pgas_transfer_check(const pgas_allocation_t *allocation, int64_t pe,
                                  const pgas_transfer_t *transfer);
pgas_status_t pgas_transfer(const pgas_allocation_t *allocation, int64_t pe,
                            const pgas_transfer_t *transfer);
/* The transfer's axis 0 runs over the targets. */
pgas_status_t pgas_transfer_many_check(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                                       const pgas_transfer_t *transfer);
pgas_status_t pgas_transfer_many(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                                 const pgas_transfer_t *transfer);
/* Checks integer additions to single elements, and makes them in private memory instead. `sums` has
 * a row for each member, with a number for each whole element that a part can hold. */
pgas_status_t pgas_add_up(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                          const pgas_transfer_t *transfer, uint64_t *sums);

/* ---- Waits. With `spin`, a poll goes on for a fraction of a millisecond. ---- */

typedef enum { PGAS_EQ, PGAS_NE, PGAS_LT, PGAS_LE, PGAS_GT, PGAS_GE } pgas_cmp_t;

typedef struct {
    const pgas_allocation_t *allocation;
    int64_t offset;
    pgas_type_t type;
    pgas_cmp_t cmp;
    uint64_t value, seen; /* as bits */
} pgas_watch_t;

pgas_status_t pgas_watch_poll(pgas_watch_t *watch, bool spin);

/* ---- Rounds: every member of a team on this node posts a message, and then reads all of them ----
 */

typedef struct {
    const pgas_allocation_t *allocation; /* of pgas_team_part_nbytes() zeros for each member */
    uint64_t round;
    int64_t missing;  /* the first part whose member has not been seen in this round */
    int64_t why_gone; /* what it said, with PGAS_MEMBER_GONE */
    bool posted;
} pgas_team_t;

int64_t pgas_team_part_nbytes(void);
/* Posts the first PGAS_MESSAGE_CAPACITY bytes, unless this round's are already posted. */
void pgas_team_post(pgas_team_t *team, const char *message, int64_t nbytes);
pgas_status_t pgas_team_poll(pgas_team_t *team, bool spin);
/* Valid from a successful poll until the next post. The length is that of the whole message. */
const char *pgas_team_message(const pgas_team_t *team, int64_t part, int64_t *nbytes);
void pgas_team_end_round(pgas_team_t *team);
/* Says that this member will post no more, so that nobody waits for it. `why` is not 0. */
void pgas_team_depart(pgas_team_t *team, int64_t why);
bool pgas_team_has_posted(const pgas_team_t *team, int64_t part);
bool pgas_team_has_departed(const pgas_team_t *team, int64_t part);
pgas_status_t pgas_team_poll_departures(pgas_team_t *team, bool spin);

/* ---- Rounds of a whole team, on any number of nodes ---- */

typedef enum { PGAS_NOWHERE, PGAS_BEFORE, PGAS_AFTER, PGAS_INSTEAD } pgas_merge_t;

/* A node's leader may send what it has to another, and may then take in what that one sends. */
typedef struct {
    int32_t pe; /* of the world, and introduced */
    bool sends;
    pgas_merge_t merge;
} pgas_hop_t;

typedef struct {
    char *data;
    int64_t nbytes, capacity, last;
} pgas_runs_t;

typedef struct {
    pgas_team_t *team;
    const pgas_hop_t *hops;
    int32_t n_hops;
    int32_t awaited; /* the leader whose letter is missing, or -1 */
    bool queued;     /* the Python path has the team, and the fast door must keep out */
    /* The bytes that travel with a call; 0 unless runs are in the members' order. */
    int64_t value_room;
    /* The rest starts as zeros, and is the core's. */
    int32_t phase, hop;
    bool has_sent;
    int64_t n_told;
    pgas_runs_t runs, spare;
} pgas_round_t;

/* `count` members in a row have posted this message. Members come node after node. */
typedef struct {
    const char *message;
    int64_t nbytes, count;
    int64_t next; /* 0 before the first */
} pgas_run_t;

/* These are like the calls above, which must not be mixed into a round. */
void pgas_round_post(pgas_round_t *round, const char *message, int64_t nbytes);
pgas_status_t pgas_round_poll(pgas_round_t *round, bool spin);
/* Moves on to the next run; false after the last. */
bool pgas_round_read(const pgas_round_t *round, pgas_run_t *run);
void pgas_round_end(pgas_round_t *round);
void pgas_round_depart(pgas_round_t *round, int64_t why);
void pgas_round_free(pgas_round_t *round);

/* ---- Locks within the node: the smallest ticket that any member shows holds the lock ---- */

int64_t pgas_lock_part_nbytes(void);
/* Draws a ticket, and shows it if this member shows none. */
uint64_t pgas_lock_draw(const pgas_allocation_t *allocation);
/* Shows this member's next ticket instead, or none for 0. */
void pgas_lock_show(const pgas_allocation_t *allocation, uint64_t ticket);
/* Says that this member will never release the lock. */
void pgas_lock_desert(const pgas_allocation_t *allocation);
/* `ahead` gets a member with a smaller ticket, or -1 if that is not yet known. */
pgas_status_t pgas_lock_poll(const pgas_allocation_t *allocation, bool spin, int64_t *ahead);

/* ---- The network. Its PEs are those of the world, and it lasts as long as the process. ----
 *
 * Whatever a PE sends to one peer takes effect there in order. So one number, a sequence number,
 * stands for a request and all before it. 0 stands for none. */

#define PGAS_OFI_OLDEST_MINOR 15 /* of libfabric 1 */

/* A provider that has all that pgas needs, on one of its devices. */
typedef struct {
    const char *provider, *device;
    bool is_loopback;
} pgas_ofi_route_t;

/* What libfabric has on this host. Providers and routes count from 0, until NULL or false. */
typedef struct {
    const char *version;
    const char *(*provider)(int32_t n);
    const char *(*lack_of)(const char *provider); /* NULL if it lacks nothing */
    bool (*route)(int32_t n, pgas_ofi_route_t *route);
    pgas_transport_t *(*choose)(int32_t route);
} pgas_ofi_t;

/* These three give NULL with the reason in `error`, which has PGAS_ERROR_CAPACITY. */
pgas_transport_t *pgas_ucx_load(const char *path, char *error);
const pgas_ofi_t *pgas_ofi_load(char *error);
pgas_net_t *pgas_net_open(pgas_node_t *node, pgas_transport_t *transport, const char *key,
                          int32_t my_pe, int32_t n_pes, char *error);
void pgas_net_close(pgas_net_t *net);
/* Instead of closing, just before the process exits: the library is never called again. */
void pgas_net_abandon(pgas_net_t *net);
const char *pgas_transport_version(const pgas_transport_t *transport);

const char *pgas_net_address(pgas_net_t *net, int64_t *nbytes);
/* The connection itself waits for the first message. */
pgas_status_t pgas_net_introduce(pgas_net_t *net, int32_t pe, const char *address, int64_t nbytes);
/* While they are needed, losing one fails the job. */
void pgas_net_need_peers(pgas_net_t *net, bool needed);
/* A peer that does not answer for so long is lost. With 0, none is. */
void pgas_net_set_timeout(pgas_net_t *net, double seconds);
/* The PEs to which this one passes on news of a dropout. They have been introduced. */
void pgas_net_set_relays(pgas_net_t *net, const int32_t *pes, int32_t n_pes);
void pgas_net_drop_out(pgas_net_t *net, bool orderly, const char *note);

/* A waiting thread drives the network, and hands it over before it sleeps. */
bool pgas_net_attend(pgas_net_t *net);
/* Whether this PE's unfinished requests are so large that their peers are silent for a while. */
bool pgas_net_is_moving_much(const pgas_net_t *net);
void pgas_net_hand_over(pgas_net_t *net);
/* Unless it is turned off very soon, the PE's bell will be rung, armed or not. */
void pgas_net_remind(pgas_net_t *net, bool on);

/* Opens this PE's part of an allocation to other nodes, with a mailbox. */
pgas_status_t pgas_net_expose(pgas_net_t *net, uint64_t id, uint64_t topic, char *base,
                              int64_t nbytes);
/* False while data still moves there: keep the memory, and call again. */
bool pgas_net_withdraw(pgas_net_t *net, uint64_t id);

typedef struct {
    bool in_context;     /* `quiet` is not to wait for it */
    bool more_follows;   /* so the message had better not leave yet */
    uint64_t *sequences; /* gets one sequence number or, for many targets, one for each member */
    bool borrows;        /* is set if the transfer goes on using its buffers */
    int32_t pe;          /* that it has stopped at */
    int64_t target, element, byte; /* how far it has got; zeros at first */
} pgas_sending_t;

/* For a transfer that gave PGAS_REMOTE. After PGAS_PENDING, wait for room and call again; after
 * PGAS_NO_ADDRESS, introduce the PE and call again. */
pgas_status_t pgas_net_transfer(const pgas_allocation_t *allocation, int64_t pe,
                                const pgas_transfer_t *transfer, pgas_sending_t *sending);
pgas_status_t pgas_net_transfer_many(const pgas_allocation_t *allocation, pgas_targets_t *targets,
                                     const pgas_transfer_t *transfer, pgas_sending_t *sending);
/* Whether so many contiguous bytes are sent whole or not at all. */
bool pgas_net_is_one_request(int64_t nbytes);
void pgas_net_wait_for_room(pgas_net_t *net, int32_t pe, double seconds);

pgas_status_t pgas_net_poll_sequence(pgas_net_t *net, int32_t pe, uint64_t sequence, bool spin);
/* Well or badly. */
bool pgas_net_has_finished(const pgas_net_t *net, int32_t pe, uint64_t sequence);

typedef enum {
    PGAS_FOR_QUIET,   /* transfers with no context */
    PGAS_FOR_BARRIER, /* and control messages to locks, so that it orders the places in their queues
                       */
    PGAS_FOR_FREE,    /* and all other transfers */
    PGAS_LETTERS_TOO,
} pgas_scope_t;

/* The (PE, sequence number) pairs of unfinished requests. Gives their number, which may exceed the
 * capacity.
 */
int64_t pgas_net_unfinished(pgas_net_t *net, pgas_scope_t scope, uint64_t *pairs, int64_t capacity);

/* Control messages go to an allocation on one PE, which may be this one, and never wait for room.
 */
typedef enum {
    PGAS_LETTER = 16, /* puts the data into the mailbox */
    /* To a lock's home, with a ticket as the tag. The first three are answered by letters with
     * that tag and an int32_t: a pgas_verdict_t, or a PE that has deserted the lock. */
    PGAS_LOCK_ASK, /* only gives the holder, or -1 */
    PGAS_LOCK_JOIN,
    PGAS_LOCK_TRY,
    PGAS_LOCK_LEAVE,
    PGAS_LOCK_DESERT,
} pgas_control_t;

typedef enum {
    PGAS_LOCK_GRANTED = -1,
    PGAS_LOCK_TAKEN = -2,
    PGAS_LOCK_QUEUED = -3,
} pgas_verdict_t;

/* A team's letters. GONE is a PE's last, and holds the `why` of its departure. */
typedef enum { PGAS_TAG_GONE = -1, PGAS_TAG_ROUND = -2, PGAS_TAG_DATA = -3 } pgas_tag_t;

typedef struct {
    int32_t source;
    int64_t tag, nbytes;
    char *data;
} pgas_letter_t;

pgas_status_t pgas_net_send_control(pgas_net_t *net, int32_t pe, uint64_t id,
                                    pgas_control_t control, int64_t tag, const char *data,
                                    int64_t nbytes, uint64_t *sequence);
/* The oldest such letter, which the caller frees. `why_gone` is set with PGAS_MEMBER_GONE. */
pgas_status_t pgas_net_take_letter(pgas_net_t *net, uint64_t id, int32_t source, int64_t tag,
                                   bool spin, pgas_letter_t **taken, int64_t *why_gone);
void pgas_net_discard_letters(pgas_net_t *net, uint64_t id, int64_t below_tag);
void pgas_letter_free(pgas_letter_t *letter);

typedef struct {
    int64_t connections, messages_sent, messages_refused, letters_sent, unfinished_nbytes;
} pgas_net_counts_t;

pgas_net_counts_t pgas_net_counts(pgas_net_t *net);

#endif
