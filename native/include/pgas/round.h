/* Rounds, of which collectives are made: every member posts a message, and reads all of them. */
#ifndef PGAS_ROUND_API_H
#define PGAS_ROUND_API_H

#include "net.h"

#define PGAS_MESSAGE_CAPACITY 2032

/* ---- Among a team's members on this node ---- */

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
    bool queued;     /* the team's queue has collectives, and the binder must begin none */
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
/* Adds the PEs that it waits for. A leader may in turn be waiting for any that it speaks for. */
void pgas_round_blame(const pgas_round_t *round, pgas_sequences_t *pes);
void pgas_round_end(pgas_round_t *round);
void pgas_round_depart(pgas_round_t *round, int64_t why);
void pgas_round_free(pgas_round_t *round);

#endif
