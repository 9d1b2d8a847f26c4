/* The module pgas._fast. It shares a library with the cffi module, so that there is one core. */
#define PGAS_IMPORTS_NUMPY
#include "door.h"

static PyObject *address_of(PyObject *Py_UNUSED(module), PyObject *array) {
    if (!PyArray_Check(array)) return PyErr_Format(PyExc_TypeError, "an ndarray is required");
    return PyLong_FromVoidPtr(PyArray_DATA((PyArrayObject *)array));
}

/* Python code cannot change a built-in type. shmem/_exit_status.py says why this one must. */
static PyObject *set_exit_code_attribute(PyObject *Py_UNUSED(module), PyObject *descriptor) {
    PyTypeObject *type = (PyTypeObject *)PyExc_SystemExit;
#if PY_VERSION_HEX >= 0x030C0000
    PyObject *attributes = PyType_GetDict(type);
#else
    PyObject *attributes = Py_NewRef(type->tp_dict);
#endif
    PyType_Modified(type);
    int status = PyDict_SetItemString(attributes, "code", descriptor);
    Py_DECREF(attributes);
    return status < 0 ? NULL : Py_NewRef(Py_None);
}

static PyMethodDef functions[] = {
    {"set_exit_code_attribute", set_exit_code_attribute, METH_O, NULL},
    {"address_of", address_of, METH_O, "The address of an ndarray's first element."},
    {0},
};

static PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "pgas._fast",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__fast(void) {
    if (_import_array() < 0) return NULL;
    PyObject *module = PyModule_Create(&definition);
    if (module == NULL) return NULL;
    if (PyModule_AddFunctions(module, request_functions) < 0 ||
        PyModule_AddFunctions(module, network_functions) < 0 ||
        PyModule_AddFunctions(module, map_functions) < 0 ||
        PyModule_AddFunctions(module, shmem_functions) < 0 ||
        PyModule_AddType(module, &RequestType) < 0 || PyModule_AddType(module, &DoorType) < 0 ||
        PyModule_AddType(module, &ArrayBaseType) < 0 || PyModule_AddType(module, &TeamBaseType) < 0)
        Py_CLEAR(module);
    return module;
}
