#include <Python.h>

static struct PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tiles", NULL, -1};

PyMODINIT_FUNC PyInit_tiles(void) {
  PyObject *module = PyModule_Create(&definition);
  PyModule_AddIntConstant(module, "SIZE", 16);
  return module;
}
