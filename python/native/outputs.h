/* Allocating an operation's outputs through an array library's own function. */
#pragma once

#include <Python.h>

/* This is `allocate` in rowfold/_native.pyi. */
PyObject *allocate_outputs(PyObject *module, PyObject *const *given, Py_ssize_t count);
