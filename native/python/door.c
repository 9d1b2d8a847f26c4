/* Door: a method that tries its C handler first, and then the Python function that it wraps. */
#include "door.h"

int door_find_word(PyObject *word, const char *const *words) {
    for (int i = 0; PyUnicode_CheckExact(word) && words[i] != NULL; i++)
        if (PyUnicode_CompareWithASCIIString(word, words[i]) == 0) return i;
    return -1;
}

static PyObject *door_call(PyObject *self, PyObject *const *args, size_t nargsf,
                           PyObject *keywords) {
    const door_t *door = (door_t *)self;
    call_t call = {args, PyVectorcall_NARGS(nargsf), keywords};
    PyObject *result = door->spec->handler(door, &call);
    if (result != NULL || PyErr_Occurred()) return result;
    return PyObject_Vectorcall(door->python_path, args, nargsf, keywords);
}

static const door_spec_t *find_spec(const door_spec_t *specs, const char *method) {
    for (; specs->method != NULL; specs++)
        if (strcmp(specs->method, method) == 0) return specs;
    return NULL;
}

static PyObject *door_new(PyTypeObject *type, PyObject *args, PyObject *Py_UNUSED(kwargs)) {
    PyObject *python_path, *name, *parameters;
    Py_ssize_t max_positional;
    const char *dtypes;
    if (!PyArg_ParseTuple(args, "OUO!ns", &python_path, &name, &PyTuple_Type, &parameters,
                          &max_positional, &dtypes))
        return NULL;
    const char *method = PyUnicode_AsUTF8(name);
    if (method == NULL) return NULL;
    const door_spec_t *spec = find_spec(array_doors, method);
    if (spec == NULL) spec = find_spec(team_doors, method);
    if (spec == NULL) spec = find_spec(shmem_doors, method);
    Py_ssize_t n_parameters = PyTuple_GET_SIZE(parameters);
    if (spec == NULL || n_parameters > MAX_PARAMETERS || max_positional > n_parameters)
        return PyErr_Format(PyExc_ValueError, "there is no fast door for %s%R", method, parameters);

    door_t *door = (door_t *)type->tp_alloc(type, 0);
    if (door == NULL) return NULL;
    door->vectorcall = door_call;
    door->spec = spec;
    door->python_path = Py_NewRef(python_path);
    door->name = Py_NewRef(name);
    door->parameters = Py_NewRef(parameters);
    door->max_positional = max_positional;
    for (; *dtypes; dtypes++) door->takes_dtype[(unsigned char)*dtypes] = true;
    return (PyObject *)door;
}

static int door_traverse(PyObject *self, visitproc visit, void *arg) {
    Py_VISIT(((door_t *)self)->python_path);
    Py_VISIT(((door_t *)self)->dict);
    return 0;
}

static void door_dealloc(PyObject *self) {
    door_t *door = (door_t *)self;
    PyObject_GC_UnTrack(self);
    Py_XDECREF(door->python_path);
    Py_XDECREF(door->name);
    Py_XDECREF(door->parameters);
    Py_XDECREF(door->dict);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *door_get(PyObject *self, PyObject *instance, PyObject *Py_UNUSED(owner)) {
    return is_omitted(instance) ? Py_NewRef(self) : PyMethod_New(self, instance);
}

static PyGetSetDef door_getset[] = {
    {.name = "__dict__", .get = PyObject_GenericGetDict, .set = PyObject_GenericSetDict},
    {0},
};

PyTypeObject DoorType = {
    .ob_base = {PyObject_HEAD_INIT(NULL) 0},
    .tp_name = "pgas._fast.Door",
    .tp_basicsize = sizeof(door_t),
    /* As a method descriptor, it is called with no bound method made in between. */
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL |
                Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = door_new,
    .tp_traverse = door_traverse,
    .tp_dealloc = door_dealloc,
    .tp_call = PyVectorcall_Call,
    .tp_vectorcall_offset = offsetof(door_t, vectorcall),
    .tp_descr_get = door_get,
    .tp_dictoffset = offsetof(door_t, dict),
    .tp_getset = door_getset,
};
