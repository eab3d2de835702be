#include "outputs.h"

/* The products are Python's, so the library sees and refuses one that is too large. */
static PyObject *dense_strides(PyObject *sizes) {
    Py_ssize_t ndim = PyTuple_Size(sizes);
    PyObject *strides = PyTuple_New(ndim), *stride = NULL;
    for (Py_ssize_t dim = ndim - 1; strides && dim >= 0; dim--) {
        PyObject *inner = stride ? PyTuple_GetItem(sizes, dim + 1) : NULL;
        stride = !inner                    ? PyLong_FromLong(1)
                 : PyObject_Not(inner) > 0 ? Py_NewRef(stride)
                                           : PyNumber_Multiply(stride, inner);
        if (!stride || PyTuple_SetItem(strides, dim, stride) < 0)
            Py_CLEAR(strides);
    }
    return strides;
}

/* Outputs often have the very same shape, which is then converted once. */
typedef struct dense_layout {
    PyObject *shape; /* borrowed */
    PyObject *sizes, *strides;
} dense_layout;

static void clear_layout(dense_layout *layout) {
    Py_CLEAR(layout->sizes);
    Py_CLEAR(layout->strides);
}

static PyObject *allocate_output(PyObject *empty_strided, PyObject *named_types, PyObject *output,
                                 dense_layout *layout) {
    PyObject *shape = PyTuple_GetItem(output, 0), *type = shape ? PyTuple_GetItem(output, 1) : NULL;
    if (!type)
        return NULL;
    if (shape != layout->shape) {
        clear_layout(layout);
        layout->shape = shape;
        layout->sizes = PySequence_Tuple(shape);
        layout->strides = layout->sizes ? dense_strides(layout->sizes) : NULL;
        if (!layout->strides)
            return NULL;
    }
    type = PyUnicode_CheckExact(type) ? PyObject_GetAttr(named_types, type) : Py_NewRef(type);
    if (!type)
        return NULL;
    PyObject *array =
        PyObject_CallFunctionObjArgs(empty_strided, layout->sizes, layout->strides, type, NULL);
    Py_DECREF(type);
    return array;
}

PyObject *allocate_outputs(PyObject *module, PyObject *const *given, Py_ssize_t count) {
    (void)module;
    if (count != 3)
        return PyErr_Format(PyExc_TypeError, "allocate takes 3 arguments, got %zd", count);
    PyObject *outputs = PySequence_Tuple(given[0]);
    if (!outputs)
        return NULL;
    Py_ssize_t length = PyTuple_Size(outputs);
    PyObject *arrays = PyList_New(length);
    dense_layout layout = {0};
    for (Py_ssize_t i = 0; arrays && i < length; i++) {
        PyObject *array = allocate_output(given[1], given[2], PyTuple_GetItem(outputs, i), &layout);
        if (!array || PyList_SetItem(arrays, i, array) < 0)
            Py_CLEAR(arrays);
    }
    clear_layout(&layout);
    Py_DECREF(outputs);
    return arrays;
}
