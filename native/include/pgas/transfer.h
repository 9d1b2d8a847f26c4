/* Puts, gets and atomics: one descriptor for all, which is checked once and then run. */
#ifndef PGAS_TRANSFER_API_H
#define PGAS_TRANSFER_API_H

#include "node.h"

#define PGAS_MAX_DIMS 64 /* as in NumPy */

/* ---- Indices: the bounds rule for one axis ---- */

typedef struct {
    bool has_start, has_stop;
    int64_t start, stop, step;
} pgas_slice_t;

/* How many positions a slice names, and the first; -1 if it reaches past an end. */
int64_t pgas_slice_count(int64_t length, const pgas_slice_t *slice, int64_t *first);

/* ---- The descriptor ---- */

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

/* In bytes, from one element to the next: in symmetric memory, and in each private buffer. */
typedef struct {
    int64_t target, value, expected, result;
} pgas_step_t;

typedef struct {
    int64_t length;
    pgas_step_t step;
} pgas_axis_t;

/* One number for each target: a PE, or an index into an axis of that length and stride. */
typedef struct {
    const int64_t *numbers;
    int64_t step; /* in numbers; 0 repeats one */
    int64_t length, stride;
} pgas_column_t;

/* A list of targets, to each of which the transfer's axes apply. */
typedef struct {
    int64_t count;
    pgas_step_t step;   /* of the private buffers; `target` is 0 */
    pgas_column_t pes;  /* with no numbers, all targets are on the transfer's PE */
    int64_t bad_target; /* is set with PGAS_BAD_PE and PGAS_BAD_INDEX */
    int32_t bad_column; /* is set with PGAS_BAD_INDEX */
    int32_t n_columns;
    pgas_column_t columns[PGAS_MAX_DIMS];
} pgas_targets_t;

/* The bytes that the axes cover, relative to their first element. */
typedef struct {
    int64_t start, nbytes;
} pgas_span_t;

/* The private buffers may have any alignment, and are NULL if not used. None overlaps memory that
 * the transfer writes, unless both are one run of bytes. */
typedef struct {
    const pgas_allocation_t *allocation;
    pgas_op_t op;
    pgas_type_t type;
    int64_t pe, offset; /* of the first element, within a part */
    char *value, *expected, *result;
    pgas_targets_t *targets; /* NULL for just one */
    pgas_span_t span;        /* the check sets it; empty if nothing is to move */
    int32_t ndim;
    pgas_axis_t axes[PGAS_MAX_DIMS];
} pgas_transfer_t;

/* The allocation's state, the type, every PE, every bound, and the alignment. */
pgas_status_t pgas_transfer_check(pgas_transfer_t *transfer);
/* For a checked transfer. With PGAS_OK it is complete, and visible to every PE. With PGAS_REMOTE
 * nothing has moved, and it is for pgas_net_send. */
pgas_status_t pgas_transfer_run(const pgas_transfer_t *transfer);
/* For a caller that has itself moved the data of a checked transfer, to or from one PE here. */
void pgas_transfer_complete(const pgas_transfer_t *transfer);

/* Whether it adds integers to far more targets than there are elements, as a histogram does. */
bool pgas_transfer_is_crowded(const pgas_transfer_t *transfer);
/* Checks a crowded transfer, and rewrites it with one total for each element. The caller frees
 * `scratch` once it has run or sent the result. */
pgas_status_t pgas_transfer_condense(pgas_transfer_t *transfer, void **scratch);

#endif
