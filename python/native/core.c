/* core.c: libfilterd's in-process calls for python/src/filterd/_local.py, on Python's stable ABI.
 *
 * That file is the only caller. It sizes every output, and keeps alive what texts point to. Keys
 * come as (form, buffer, bytes a key). Whatever may wait or take long runs without the GIL. */
#define Py_LIMITED_API 0x030B0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include <dlpack/dlpack.h>

#include "base/bytes.h"
#include "filterd/filter.h"

struct handle {
    PyObject base;
    struct filterd_filter *filter;
    enum filterd_key_type key_type;
    bool takes_digests; /* an imported filter does not */
};

static PyObject *failure_type, *handle_type;

static struct filterd_filter *filter_of(PyObject *self)
{
    return ((struct handle *)self)->filter;
}

/* None, or raises Failure(status, message, n_applied). */
static PyObject *outcome(enum filterd_status status, size_t n_applied)
{
#define NAME(name) #name,
    static const char *const names[] = {FILTERD_STATUS_LIST(NAME)};
    if (status == FILTERD_OK)
        Py_RETURN_NONE;
    PyObject *args =
        Py_BuildValue("syn", names[status], filterd_error_message(), (Py_ssize_t)n_applied);
    if (args)
        PyErr_SetObject(failure_type, args);
    Py_XDECREF(args);
    return NULL;
}

/* While there is none, whoever holds the GIL has every filter to itself. */
static size_t n_calls_without_gil;

static PyThreadState *release_gil(void)
{
    n_calls_without_gil++;
    return PyEval_SaveThread();
}

static void take_gil(PyThreadState *saved)
{
    PyEval_RestoreThread(saved);
    n_calls_without_gil--;
}

#define RETURN_WITHOUT_GIL(call, n_applied)                                                        \
    do {                                                                                           \
        PyThreadState *saved = release_gil();                                                      \
        enum filterd_status result = (call);                                                       \
        take_gil(saved);                                                                           \
        return outcome(result, n_applied);                                                         \
    } while (0)

/* ---- Arguments. A NumPy array cannot move while the caller holds it. ---- */

static int to_span(PyObject *object, void *out)
{
    Py_buffer view;
    if (PyObject_GetBuffer(object, &view, PyBUF_SIMPLE) != 0)
        return 0;
    *(struct bytes *)out = (struct bytes){view.buf, (size_t)view.len};
    PyBuffer_Release(&view);
    return 1;
}

/* None is NULL. */
static int to_pointer(PyObject *object, void *out)
{
    struct bytes span = {0};
    int is_taken = object == Py_None || to_span(object, &span);
    *(const void **)out = span.data;
    return is_taken;
}

static int to_keys(PyObject *object, void *out)
{
    int form;
    struct bytes data;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(object, "iO&n", &form, to_span, &data, &width))
        return 0;
    *(struct filterd_keys *)out =
        (struct filterd_keys){form, data.size / (size_t)width, data.data, (size_t)width, NULL};
    return 1;
}

/* A DLPack capsule of a dense tensor, with its width in place of a form. It is only borrowed, so
 * the capsule keeps its name, and frees the tensor itself. */
static int to_tensor(PyObject *capsule, void *out)
{
    const DLManagedTensor *managed = PyCapsule_GetPointer(capsule, "dltensor");
    if (!managed)
        return 0;
    const DLTensor *tensor = &managed->dl_tensor;
    size_t n_items = 1;
    for (int i = 0; i < tensor->ndim; i++)
        n_items *= (size_t)tensor->shape[i];
    const char *data = n_items ? (const char *)tensor->data + tensor->byte_offset : NULL;
    *(struct filterd_keys *)out = filterd_keys_width(data, tensor->dtype.bits / 8, n_items);
    return 1;
}

/* ---- Arrow's strings, as texts that point into its buffers ---- */

static PyObject *fail_arrow(void)
{
    return PyErr_Format(PyExc_ValueError, "the Arrow array points outside its buffers");
}

static PyObject *point_at_offsets(PyObject *module, PyObject *args)
{
    (void)module;
    struct filterd_text *texts;
    struct bytes offsets, data;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "O&O&nO&", to_pointer, &texts, to_span, &offsets, &width, to_span,
                          &data))
        return NULL;
    for (const char *at = offsets.data; at + width < offsets.data + offsets.size; at += width) {
        uint64_t start = width == 4 ? load_u32(at) : load_u64(at);
        uint64_t end = width == 4 ? load_u32(at + 4) : load_u64(at + 8);
        if (start > end || end > data.size)
            return fail_arrow();
        *texts++ = (struct filterd_text){data.data + start, end - start};
    }
    Py_RETURN_NONE;
}

/* A view is a length, and then the string itself, or its first 4 bytes, a buffer and an offset. */
static PyObject *point_at_views(PyObject *module, PyObject *args)
{
    enum { VIEW_BYTES = 16, MAX_INLINE_BYTES = 12 };
    (void)module;
    struct filterd_text *texts;
    struct bytes views, places;
    if (!PyArg_ParseTuple(args, "O&O&O&", to_pointer, &texts, to_span, &views, to_span, &places))
        return NULL;
    const struct bytes *buffers = (const void *)places.data;
    for (const char *at = views.data; at < views.data + views.size; at += VIEW_BYTES) {
        size_t size = load_u32(at), index = load_u32(at + 8), start = load_u32(at + 12);
        bool is_inline = size <= MAX_INLINE_BYTES;
        if (!is_inline &&
            (index >= places.size / sizeof *buffers || start + size > buffers[index].size))
            return fail_arrow();
        *texts++ = (struct filterd_text){is_inline ? at + 4 : buffers[index].data + start, size};
    }
    Py_RETURN_NONE;
}

/* ---- Python's own objects. Whatever is unusual is left to the Python code, to take or refuse. */

static bool read_text(PyObject *key, struct filterd_text *out)
{
    Py_ssize_t size = 0;
    char *data = NULL;
    if (PyUnicode_CheckExact(key))
        data = (char *)PyUnicode_AsUTF8AndSize(key, &size);
    else if (PyBytes_CheckExact(key))
        PyBytes_AsStringAndSize(key, &data, &size);
    if (!data)
        PyErr_Clear();
    *out = (struct filterd_text){data, (size_t)size};
    return data != NULL;
}

static bool read_int(PyObject *key, uint64_t *out)
{
    int overflow;
    if (!PyLong_CheckExact(key))
        return false;
    *out = (uint64_t)PyLong_AsLongLongAndOverflow(key, &overflow);
    if (overflow == 0 || (*out = PyLong_AsUnsignedLongLong(key)) != UINT64_MAX || !PyErr_Occurred())
        return true;
    PyErr_Clear();
    return false;
}

/* Fills `words` with the digests of a list of str or bytes, or with a list of int. */
static PyObject *read_list(PyObject *self, PyObject *args)
{
    enum { RUN_KEYS = 64 };
    enum filterd_key_type key_type = ((struct handle *)self)->key_type;
    PyObject *list, *keys[RUN_KEYS];
    struct bytes out;
    if (!PyArg_ParseTuple(args, "O!O&", &PyList_Type, &list, to_span, &out))
        return NULL;
    uint64_t *words = (void *)out.data;
    size_t n_keys = out.size / sizeof *words;
    bool fits = (key_type == FILTERD_KEY_TEXT || key_type == FILTERD_KEY_INT) &&
                ((struct handle *)self)->takes_digests && n_keys == (size_t)PyList_Size(list) &&
                n_keys > 0;
    PyTypeObject *type = fits ? Py_TYPE(PyList_GetItem(list, 0)) : NULL;
    for (size_t first = 0; fits && first < n_keys; first += RUN_KEYS) {
        struct filterd_text texts[RUN_KEYS];
        struct filterd_keys run = filterd_keys_texts(texts, min_u64(RUN_KEYS, n_keys - first));
        for (size_t i = 0; i < run.n_keys; i++) {
            keys[i] = PyList_GetItem(list, (Py_ssize_t)(first + i));
            __builtin_prefetch(keys[i]);
            __builtin_prefetch((char *)keys[i] + 64);
        }
        for (size_t i = 0; fits && i < run.n_keys; i++)
            fits = Py_TYPE(keys[i]) == type &&
                   (key_type == FILTERD_KEY_INT ? read_int(keys[i], &words[first + i])
                                                : read_text(keys[i], &texts[i]));
        if (fits && key_type == FILTERD_KEY_TEXT)
            fits = filterd_digest_keys(key_type, &run, words + first) == FILTERD_OK;
    }
    return PyBool_FromLong(fits);
}

/* Bytes on a hex filter may be digits or binary, which is the Python code's to tell. */
static bool read_key(PyObject *self, PyObject *key, struct filterd_text *text, uint64_t *word,
                     struct filterd_keys *out)
{
    enum filterd_key_type key_type = ((struct handle *)self)->key_type;
    *out = filterd_keys_width(word, sizeof *word, 1);
    if (key_type == FILTERD_KEY_INT && read_int(key, word))
        return true;
    *out = filterd_keys_texts(text, 1);
    return (key_type == FILTERD_KEY_TEXT || PyUnicode_CheckExact(key)) && read_text(key, text);
}

static int contains(PyObject *self, PyObject *key)
{
    struct filterd_text text;
    struct filterd_keys keys;
    uint64_t word;
    uint8_t bit;
    if (read_key(self, key, &text, &word, &keys) &&
        (n_calls_without_gil ? filterd_filter_query : filterd_filter_query_unlocked)(
            filter_of(self), &keys, &bit) == FILTERD_OK)
        return bit;
    PyObject *answer = PyObject_CallMethod(self, "_apply_one", "sO", "FD.MEXISTS", key);
    int is_present = answer ? answer == Py_True : -1;
    Py_XDECREF(answer);
    return is_present;
}

/* Whether it was new, or None if nothing was done. */
static PyObject *add_one(PyObject *self, PyObject *key)
{
    struct filterd_text text;
    struct filterd_keys keys;
    uint64_t word;
    uint8_t bit;
    if (!read_key(self, key, &text, &word, &keys))
        Py_RETURN_NONE;
    PyThreadState *saved = release_gil();
    enum filterd_status status = filterd_filter_add(filter_of(self), &keys, &bit, NULL);
    take_gil(saved);
    return status == FILTERD_OK ? PyBool_FromLong(bit) : Py_NewRef(Py_None);
}

/* ---- Batches ---- */

static PyObject *apply(PyObject *self, PyObject *args)
{
    const char *command;
    struct filterd_keys keys;
    uint8_t *bits;
    size_t n_done = 0;
    if (!PyArg_ParseTuple(args, "sO&O&", &command, to_keys, &keys, to_pointer, &bits))
        return NULL;
    if (strcmp(command, "FD.MEXISTS") == 0)
        RETURN_WITHOUT_GIL(filterd_filter_query(filter_of(self), &keys, bits), 0);
    if (strcmp(command, "FD.MADD") == 0)
        RETURN_WITHOUT_GIL(filterd_filter_add(filter_of(self), &keys, bits, &n_done), n_done);
    RETURN_WITHOUT_GIL(filterd_filter_delete(filter_of(self), &keys, bits, &n_done), n_done);
}

static PyObject *query_on_card(PyObject *self, PyObject *args)
{
    int form;
    struct filterd_keys keys, flags;
    unsigned long stream;
    if (!PyArg_ParseTuple(args, "iO&O&k", &form, to_tensor, &keys, to_tensor, &flags, &stream))
        return NULL;
    keys.form = form;
    RETURN_WITHOUT_GIL(
        filterd_filter_query_on_card(filter_of(self), &keys, (void *)flags.data, (void *)stream),
        0);
}

static PyObject *digest_keys(PyObject *self, PyObject *args)
{
    struct filterd_keys keys;
    uint64_t *digests;
    if (!PyArg_ParseTuple(args, "O&O&", to_keys, &keys, to_pointer, &digests))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_digest_keys(((struct handle *)self)->key_type, &keys, digests), 0);
}

static PyObject *query_records(PyObject *self, PyObject *args)
{
    struct filterd_keys records;
    uint32_t *counts;
    if (!PyArg_ParseTuple(args, "O&O&", to_keys, &records, to_pointer, &counts))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_filter_query_records(filter_of(self), &records, counts), 0);
}

static PyObject *add_records(PyObject *self, PyObject *args)
{
    struct filterd_keys records;
    double max_seen;
    void *receipts, *added, *counts;
    size_t n_done = 0;
    if (!PyArg_ParseTuple(args, "O&dO&O&O&", to_keys, &records, &max_seen, to_pointer, &receipts,
                          to_pointer, &added, to_pointer, &counts))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_filter_add_records_with_receipts(filter_of(self), &records, max_seen,
                                                                receipts, added, counts, &n_done),
                       n_done);
}

static PyObject *add_groups(PyObject *self, PyObject *args)
{
    struct filterd_keys keys;
    Py_ssize_t n_groups;
    double max_seen;
    void *offsets, *added, *hits;
    size_t n_done = 0;
    if (!PyArg_ParseTuple(args, "O&O&ndO&O&", to_keys, &keys, to_pointer, &offsets, &n_groups,
                          &max_seen, to_pointer, &added, to_pointer, &hits))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_filter_add_groups(filter_of(self), &keys, offsets, (size_t)n_groups,
                                                 max_seen, added, hits, &n_done),
                       n_done);
}

static PyObject *digest_records(PyObject *module, PyObject *args)
{
    (void)module;
    int key_type;
    struct filterd_keys records;
    void *digests, *offsets;
    if (!PyArg_ParseTuple(args, "iO&O&O&", &key_type, to_keys, &records, to_pointer, &digests,
                          to_pointer, &offsets))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_digest_records(key_type, &records, digests, offsets), 0);
}

/* ---- Whole filters ---- */

static PyObject *merge(PyObject *self, PyObject *args)
{
    PyObject *source;
    if (!PyArg_ParseTuple(args, "O!", handle_type, &source))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_filter_merge(filter_of(self), filter_of(source)), 0);
}

static PyObject *clear(PyObject *self, PyObject *unused)
{
    (void)unused;
    RETURN_WITHOUT_GIL(filterd_filter_clear(filter_of(self)), 0);
}

static PyObject *save(PyObject *self, PyObject *args)
{
    const char *path;
    if (!PyArg_ParseTuple(args, "y", &path))
        return NULL;
    RETURN_WITHOUT_GIL(filterd_filter_save(filter_of(self), path), 0);
}

/* In the order of Info's fields, less those that the library lacks. */
static PyObject *describe(PyObject *self, PyObject *unused)
{
    (void)unused;
    struct filterd_filter_info info;
    filterd_filter_get_info(filter_of(self), &info);
    return Py_BuildValue("iikkkdkkddkkksik", info.spec.kind, info.spec.key_type, info.key_bytes,
                         info.capacity, info.n_layers, info.spec.error_rate, info.n_keys,
                         info.estimated_distinct_keys, info.fill, info.estimated_error_rate,
                         info.spec.window_ms / 1000, info.host_bytes, info.card_bytes,
                         info.placement, filterd_filter_get_flags(filter_of(self)),
                         filterd_filter_get_max_keys(filter_of(self)));
}

/* It lasts as long as the process. */
static PyObject *open_engine(PyObject *module, PyObject *args)
{
    (void)module;
    struct filterd_engine_options options = {0};
    struct filterd_engine *engine;
    if (!PyArg_ParseTuple(args, "iikk", &options.processor, &options.device,
                          &options.gpu_memory_bytes, &options.max_memory_bytes))
        return NULL;
    enum filterd_status status = filterd_engine_open(&options, &engine);
    return status == FILTERD_OK ? PyCapsule_New(engine, NULL, NULL) : outcome(status, 0);
}

/* Handle(engine, path, is read-only), or
 * Handle(engine, None, flags, kind, key type, capacity, error rate, nonscaling, window_ms). */
static PyObject *handle_new(PyTypeObject *type, PyObject *args, PyObject *keywords)
{
    (void)keywords;
    PyObject *capsule;
    const char *path;
    unsigned flags;
    int nonscaling = 0;
    struct filterd_filter_spec spec = {0};
    struct filterd_engine *engine;
    struct handle *handle;
    if (!PyArg_ParseTuple(args, "OO&I|iikdpk", &capsule, to_pointer, &path, &flags, &spec.kind,
                          &spec.key_type, &spec.capacity, &spec.error_rate, &nonscaling,
                          &spec.window_ms) ||
        !(engine = PyCapsule_GetPointer(capsule, NULL)) ||
        !(handle = (struct handle *)PyType_GenericAlloc(type, 0)))
        return NULL;
    spec.nonscaling = nonscaling;
    PyThreadState *saved = release_gil();
    enum filterd_status status =
        path ? (flags ? filterd_filter_open_read_only : filterd_filter_open)(engine, path,
                                                                             &handle->filter)
             : filterd_filter_create_with_flags(engine, &spec, flags, &handle->filter);
    take_gil(saved);
    if (status != FILTERD_OK) {
        Py_DECREF(handle);
        return outcome(status, 0);
    }
    struct filterd_filter_info info;
    filterd_filter_get_info(handle->filter, &info);
    handle->key_type = info.spec.key_type;
    struct filterd_keys none = filterd_keys_digests(NULL, 0);
    handle->takes_digests = filterd_filter_query(handle->filter, &none, NULL) == FILTERD_OK;
    return &handle->base;
}

static void handle_free(PyObject *self)
{
    PyTypeObject *type = Py_TYPE(self);
    filterd_filter_close(filter_of(self));
    (PyType_IS_GC(type) ? PyObject_GC_Del : PyObject_Free)(self);
    Py_DECREF(type);
}

/* ---- The module ---- */

#define METHOD(name, flags)                                                                        \
    {                                                                                              \
        "_c_" #name, name, flags, NULL                                                             \
    }
#define FUNCTION(name)                                                                             \
    {                                                                                              \
#name, name, METH_VARARGS, NULL                                                            \
    }
#define SLOT(id, function)                                                                         \
    {                                                                                              \
        id, __extension__(void *)(function)                                                        \
    }

static PyMethodDef methods[] = {METHOD(read_list, METH_VARARGS),
                                METHOD(add_one, METH_O),
                                METHOD(apply, METH_VARARGS),
                                METHOD(query_on_card, METH_VARARGS),
                                METHOD(digest_keys, METH_VARARGS),
                                METHOD(query_records, METH_VARARGS),
                                METHOD(add_records, METH_VARARGS),
                                METHOD(add_groups, METH_VARARGS),
                                METHOD(merge, METH_VARARGS),
                                METHOD(clear, METH_NOARGS),
                                METHOD(save, METH_VARARGS),
                                METHOD(describe, METH_NOARGS),
                                {0}};
static PyMethodDef functions[] = {FUNCTION(point_at_offsets),
                                  FUNCTION(point_at_views),
                                  FUNCTION(digest_records),
                                  FUNCTION(open_engine),
                                  {0}};
static PyType_Slot slots[] = {SLOT(Py_tp_new, handle_new),
                              SLOT(Py_tp_dealloc, handle_free),
                              SLOT(Py_sq_contains, contains),
                              {Py_tp_methods, methods},
                              {0}};
static PyType_Spec handle_spec = {"filterd_native._core.Handle", sizeof(struct handle),
                                  .flags = Py_TPFLAGS_BASETYPE, .slots = slots};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "filterd_native._core",
                                 .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__core(void); /* NOLINT(bugprone-reserved-identifier) */

PyMODINIT_FUNC PyInit__core(void) /* NOLINT(bugprone-reserved-identifier) */
{
    PyObject *module = PyModule_Create(&definition);
    if (module && (failure_type = PyErr_NewException("filterd_native._core.Failure", NULL, NULL)) &&
        (handle_type = PyType_FromSpec(&handle_spec)) &&
        PyModule_AddObjectRef(module, "Failure", failure_type) == 0 &&
        PyModule_AddObjectRef(module, "Handle", handle_type) == 0 &&
        PyModule_AddIntConstant(module, "HAS_CUDA", HAS_CUDA) == 0 &&
        PyModule_AddStringConstant(module, "VERSION", FILTERD_VERSION) == 0)
        return module;
    Py_XDECREF(module);
    return NULL;
}
