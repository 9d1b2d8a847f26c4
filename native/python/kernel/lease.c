/* Lease: what a kernel holds for an array or a team, so that another thread may free that.
 *
 * Numba counts the references to it, and loses count when a kernel raises. So the pin ends with the
 * call, unless a `local` may live on. The mapping stays for as long as the lease, which makes
 * whatever is left harmless.
 */
#include "kernel.h"

/* Their kernel has had a failure, and has returned a `local` only if it has caught that. */
static LIST_HEAD(, lease) in_doubt;

static allocation_t *describe(PyObject *subject, int64_t *facts) {
    if (is_instance(subject, &TeamBaseType)) {
        allocation_t *allocation = ((team_t *)subject)->allocation;
        facts[0] = allocation->core.my_pe, facts[1] = allocation->core.n_pes;
        return allocation;
    }
    const array_t *array = (array_t *)subject;
    for (int axis = 0; axis < array->ndim; axis++)
        facts[axis] = array->shape[axis], facts[array->ndim + axis] = array->strides[axis];
    return array->allocation;
}

PyObject *pgas_kernel_lease(PyObject *subject, int64_t *facts) {
    if (!is_instance(subject, &TeamBaseType) && !is_instance(subject, &ArrayBaseType))
        return PyErr_Format(PyExc_TypeError, "%R is no symmetric array and no team", subject);
    allocation_t *allocation = describe(subject, facts);
    lease_t *lease = (lease_t *)LeaseType.tp_alloc(&LeaseType, 0);
    if (lease == NULL) return NULL;
    lease->subject = Py_NewRef(subject), lease->pin = Py_NewRef(allocation->pin);
    lease->thread = PyThread_get_thread_ident();
    if ((lease->mapping = PyObject_GetAttr((PyObject *)allocation, WORD("mapping"))))
        failures_enter(lease);
    else
        Py_CLEAR(lease);
    return (PyObject *)lease;
}

void pgas_kernel_end(lease_t *lease) {
    failure_t failure = failures_leave(lease);
    if (failure == DROPPED || !lease->has_lent_local) {
        Py_CLEAR(lease->pin);
    } else if (failure == RAISED_OR_CAUGHT) {
        lease->is_in_doubt = true;
        LIST_INSERT_HEAD(&in_doubt, lease, in_doubt);
    }
}

void leases_settle(bool has_raised) {
    for (lease_t *lease = LIST_FIRST(&in_doubt); lease;) {
        if (lease->thread != PyThread_get_thread_ident()) {
            lease = LIST_NEXT(lease, in_doubt);
            continue;
        }
        lease->is_in_doubt = false;
        LIST_REMOVE(lease, in_doubt);
        if (has_raised) Py_CLEAR(lease->pin);
        lease = LIST_FIRST(&in_doubt); /* that may have let other threads run */
    }
}

PyObject *pgas_kernel_subject(const lease_t *lease) { return Py_NewRef(lease->subject); }

char *pgas_kernel_local(lease_t *lease) {
    const array_t *array = (array_t *)lease->subject;
    const pgas_allocation_t *allocation = &array->allocation->core;
    if (pgas_check_open(allocation) != PGAS_OK) return NULL;
    if (!lease->has_lent_local) lease->has_lent_local = true; /* threads share this cache line */
    return pgas_part(allocation, allocation->my_pe) + array->offset;
}

static void lease_dealloc(PyObject *self) {
    lease_t *lease = (lease_t *)self;
    if (lease->is_in_doubt) LIST_REMOVE(lease, in_doubt);
    if (lease->is_on_main_thread) failures_leave(lease); /* Numba ends none that came in a list */
    Py_XDECREF(lease->pin);
    Py_XDECREF(lease->mapping);
    Py_DECREF(lease->subject);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject LeaseType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas._engine.Lease",
    .tp_basicsize = sizeof(lease_t),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION,
    .tp_dealloc = lease_dealloc,
};
