/* How objects become bytes and objects again, wherever they travel. */
#include "binder.h"

static PyObject *dumps, *loads, *protocol;

bool pickling_prepare(void) {
    PyObject *pickle = PyImport_ImportModule("pickle");
    bool is_found = pickle && (dumps = PyObject_GetAttrString(pickle, "dumps")) &&
                    (loads = PyObject_GetAttrString(pickle, "loads")) &&
                    (protocol = PyObject_GetAttrString(pickle, "HIGHEST_PROTOCOL"));
    Py_XDECREF(pickle);
    return is_found;
}

static PyObject *use_pickler(PyObject *Py_UNUSED(module), PyObject *function) {
    Py_SETREF(dumps, Py_NewRef(function));
    Py_RETURN_NONE;
}

PyObject *pickled(PyObject *object) {
    PyObject *bytes = PyObject_Vectorcall(dumps, (PyObject *[]){object, protocol}, 2, NULL);
    return bytes ? bytes : refuse("cannot_pickle", "(ON)", object, take_exception());
}

PyObject *unpickled(char *data, Py_ssize_t nbytes) {
    PyObject *view = PyMemoryView_FromMemory(data, nbytes, PyBUF_READ);
    if (view) Py_SETREF(view, PyObject_CallOneArg(loads, view));
    return view;
}

PyMethodDef pickling_functions[] = {
    {"use_pickler", use_pickler, METH_O, NULL},
    {0},
};
