/* A reduction by any function. That may be a product of matrices, so it gets whole values: each
 * member's is broadcast in turn, unless it was carried. Then all vote, since it may have raised. */
#include "collective.h"

static bool needs_term(const collective_t *collective, int64_t pe) {
    return collective->objection == NULL && gets_result(collective) &&
           (collective->header.kind != SCAN || pe <= my_pe_of(collective));
}

static PyArrayObject *apply(collective_t *collective, PyArrayObject *later) {
    queue_raise_shield(collective->queue);
    PyObject *given =
        PyObject_CallFunctionObjArgs(collective->function, collective->total, later, NULL);
    PyArrayObject *total = given ? discover_array(given) : NULL;
    if (total && (!PyArray_SAMESHAPE(total, later) || PyDataType_REFCHK(PyArray_DESCR(total))))
        Py_SETREF(total, refuse("function_gives_no_value", "(ON)", given,
                                shape_tuple(value_ndim(collective), value_shape(collective))));
    Py_XDECREF(given);
    return total;
}

/* Takes the term from the `result`. The function may write over either of its arguments. */
static void take_term(collective_t *collective) {
    PyArrayObject *term =
        cast_array(collective->result, working_dtype_for(collective, collective->header.out_type));
    collective->result = NULL;
    if (term && collective->total) Py_SETREF(term, apply(collective, term));
    Py_XSETREF(collective->total, term);
    if (term == NULL) collective->objection = take_exception();
}

static bool hand_out_total(collective_t *collective) {
    if (!gets_result(collective)) return true;
    PyObject *block =
        collective->header.kind == REDUCE_SCATTER
            ? PySequence_GetSlice((PyObject *)collective->total, own_block_edge(collective, 0),
                                  own_block_edge(collective, 1))
            : Py_NewRef(collective->total);
    bool gives_scalar = collective->gives_scalar;
    collective->gives_scalar = false; /* so that there is an array to fill */
    if (block == NULL || !prepare_reduced(collective, PyArray_DESCR(collective->total)) ||
        (collective->result && PyArray_CopyObject(collective->result, block) < 0))
        keep_error(collective);
    collective->gives_scalar = gives_scalar;
    Py_XDECREF(block);
    return true;
}

static bool next_term(collective_t *collective) {
    if (collective->result) take_term(collective);
    int64_t pe = collective->n_terms++;
    if (pe == n_pes_of(collective)) return after_vote(collective, hand_out_total);
    if (needs_term(collective, pe) &&
        !(collective->result =
              new_array(collective->dtype, value_ndim(collective), value_shape(collective), NULL)))
        return false;
    collective->core.root = pe;
    return lay_out(collective, collective->dtype, pe == my_pe_of(collective), true, NO_PLACE) &&
           after_schedule(collective, next_term);
}

bool plan_function(collective_t *collective) {
    collective->core.pattern = PGAS_BROADCAST;
    collective->core.nbytes = size_of(value_ndim(collective), value_shape(collective)) *
                              PyDataType_ELSIZE(collective->dtype);
    return find_carried(collective, collective->dtype) && next_term(collective);
}
