// What the library's files share with one another and with the firmware.
#ifndef QC_INTERNAL_H
#define QC_INTERNAL_H

#include <stdarg.h>

#include "qc_port.h"
#include "qcompile.h"

#define QC_COUNT(array) (sizeof(array) / sizeof(array)[0])
#define QC_MIN(a, b) ((a) < (b) ? (a) : (b))
#define QC_MAX(a, b) ((a) > (b) ? (a) : (b))

// Returns a failure to the caller.
#define QC_TRY(call)                \
    do {                            \
        qc_status status_ = (call); \
        if (status_ != QC_OK)       \
            return status_;         \
    } while (0)

static inline uint64_t qc_align(uint64_t bytes) {
    return (bytes + QC_ALIGNMENT - 1) / QC_ALIGNMENT * QC_ALIGNMENT;
}

// text.c. The formats are %s, %u, %x (uint32_t) and %.Nf, each with an optional width. Control characters in
// a %s become '?'. Text that does not fit is cut short. Returns its length.
size_t qc_vformat(char *text, size_t room, const char *format, va_list arguments);
size_t qc_format(char *text, size_t room, const char *format, ...);
qc_status qc_fail(qc_status status, const char *format, ...);

// file.c
uint32_t qc_crc32(const void *data, size_t bytes);
qc_status qc_check_file(const void *file, size_t bytes, uint32_t magic, const char *what);
qc_bytes qc_section(const qc_file_header *file, uint32_t type);  // `start` is NULL if there is none
const void *qc_items(qc_bytes data, qc_span span, uint32_t item_bytes);  // NULL if they are not inside `data`
const char *qc_text(qc_bytes data, qc_span span);                        // NULL if it is not whole

// Named settings, which qc_load has checked. A missing one, or an index past its end, gives `otherwise`.
typedef struct {
    qc_bytes data;
    const qc_attribute_record *records;
    uint32_t count;
} qc_attributes;

bool qc_attributes_are_sound(qc_attributes attributes);
qc_attributes qc_attributes_at(const qc_model *model, qc_span span);
uint32_t qc_attribute_count(qc_attributes attributes, const char *name);
double qc_number(qc_attributes attributes, const char *name, uint32_t index, double otherwise);
int32_t qc_integer(qc_attributes attributes, const char *name, uint32_t index, int32_t otherwise);
const char *qc_word(qc_attributes attributes, const char *name, uint32_t index);  // "" if missing

// model.c
uint32_t qc_region_bytes(const qc_model *model, uint32_t region);
qc_array qc_array_at(const qc_model *model, uint32_t index, const uint8_t *arena);

// device.c
typedef struct {
    const char *name;
    uint32_t code, clock_mhz;
} qc_target;

const qc_target *qc_find_target(uint32_t code);  // one named "unknown" if there is none
void qc_sleep(uint32_t microseconds);

// What runs segments: the overlay, or the ARM.
struct qc_backend {
    void (*start)(qc_job *job, const qc_step_record *segment);
    // False while the segment runs. Then adds its cycles to the job, sets any failure, and is ready again.
    bool (*finish)(qc_job *job);
    uint32_t (*counter)(const qc_device *device, uint32_t layer, uint32_t counter);
};

// job.c
qc_status qc_run_segments(qc_job *job);

// maps.c
uint64_t qc_map_bytes(const qc_map_record *map);  // from the first byte of a frame to its last
void qc_to_map(const qc_job *job, const qc_step_record *step, uint32_t frame, const float *values);
void qc_to_array(const qc_job *job, const qc_step_record *step, uint32_t frame, float *values);

// operators.c. With no arena, checks that the step can run and does nothing.
qc_status qc_run_operator(const qc_model *model, const qc_step_record *step, uint8_t *arena);
float qc_sigmoid(float x);

// ranking.c. Values rank from the largest down, the earlier of equals first, and NaNs last.
typedef struct {
    const float *values;
    size_t stride;
    uint32_t count;
} qc_column;

#define QC_RANK_FROM_TOP UINT32_MAX

// Finds up to `room` positions, in order of rank, that follow position `after`. Returns how many.
uint32_t qc_rank(qc_column column, uint32_t after, uint32_t *positions, uint32_t room);
uint32_t qc_argmax(qc_column column);  // as numpy's: the first of equals, or the first NaN

// detect.c
typedef struct {
    float shared, joint;
} qc_overlap;

qc_overlap qc_measure_overlap(const float a[4], const float b[4]);  // areas, of two boxes' corners
qc_status qc_check_detection(const qc_model *model);

#endif
