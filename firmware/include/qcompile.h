// Runs compiled models on the overlay: open, load, submit, wait, read the outputs. See docs/firmware.md.
//
// The caller owns all memory. Call from one thread, and never from an interrupt handler.
// The fields of these structures may be read; only the library writes them.
#ifndef QCOMPILE_H
#define QCOMPILE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "qc_defs.h"

#ifdef __cplusplus
extern "C" {
#endif

// Files and job memory start at a multiple of this, which is also a whole number of cache lines.
#define QC_ALIGNMENT QC_REGION_ALIGNMENT
#define QC_REGIONS (QC_REGION_OUTPUT + 1)
#define QC_MAX_LAYERS 1024
#define QC_TOP_CLASSES 5

typedef enum {
    QC_OK,
    QC_DAMAGED,       // a file's size or checksum is wrong
    QC_INCOMPATIBLE,  // it is for another target, or from a later release
    QC_MALFORMED,     // its checksum is right and its contents are not
    QC_MISUSE,        // a bad argument, or too little memory
    QC_BAD_OVERLAY,   // no overlay, or one at the wrong clock
    QC_FAULT,         // the overlay stopped and named the reason; it has been reset
    QC_TIMEOUT,       // something did not finish in time
    QC_WRONG_ANSWER,  // qc_check found a difference
    QC_IO,            // the card or a frame source failed
} qc_status;

// Says what went wrong in the last call that failed, and what to do about it.
const char *qc_error(void);

// Devices

typedef struct qc_job qc_job;

typedef struct {
    const struct qc_backend *backend;
    uintptr_t registers;
    struct qc_software *software;  // set when the ARM stands in for the overlay
    uint32_t target, geometry;
    uint32_t clock_khz;  // as measured
    qc_job *running, *waiting;
    uint64_t deadline_us;
} qc_device;

// Identifies the overlay at `registers`, resets it and measures its clock. The PL must be configured.
qc_status qc_open(qc_device *device, uintptr_t registers);

// Makes a device that executes any target's models on the ARM, with the same results and no bitstream.
size_t qc_software_bytes(void);
qc_status qc_open_software(qc_device *device, void *memory, size_t bytes);

// Models

typedef struct {
    const uint8_t *start;
    uint32_t bytes;
} qc_bytes;

typedef struct {
    const char *name;
    const qc_file_header *header;
    const qc_model_record *record;  // `batch`, and the `count` of `inputs`, `outputs`, `layers` and `classes`
    qc_bytes data, code, weights, detection;
    const qc_input_record *inputs;  // `kind` and `frame_bytes` say what qc_set_input takes
    const uint32_t *outputs;
    const qc_step_record *steps;
    const qc_map_record *maps;
    const qc_array_record *arrays;
    const qc_known_answer_record *known_answer;  // or NULL
    uint32_t overlay_steps;                      // the steps up to and including the last segment
} qc_model;

// Checks the contents of NAME.qcp and NAME.qcw, which are then used where they lie and must stay there.
qc_status qc_load(qc_model *model, const qc_device *device, const void *program, size_t program_bytes,
                  const void *weights, size_t weights_bytes);

// NULL where the model has no such name.
const char *qc_class_name(const qc_model *model, uint32_t index);
const char *qc_layer_name(const qc_model *model, uint32_t index);

// Jobs

typedef enum { QC_JOB_IDLE, QC_JOB_WAITING, QC_JOB_RUNNING, QC_JOB_COMPUTED } qc_job_state;

// The working memory for one batch of frames. With two jobs, one can be filled while the other runs.
struct qc_job {
    qc_device *device;
    const qc_model *model;
    uint8_t *regions[QC_REGIONS], *arenas;
    qc_job_state state;
    uint32_t frames, step;
    bool overlay_only;
    qc_status status;
    uint32_t fault, fault_address;
    uint64_t cycles;  // that the overlay took, once qc_wait has returned
    qc_job *next;
};

uint64_t qc_job_bytes(const qc_model *model);
qc_status qc_job_init(qc_job *job, qc_device *device, const qc_model *model, void *memory, size_t bytes);

// Copies in one frame of an input: RGB or grey pixels row by row, a YUV420 frame, or floats.
qc_status qc_set_input(qc_job *job, uint32_t input, uint32_t frame, const void *data, size_t bytes);

// Where that frame can be written with no copy, by the CPU or by DMA. NULL for pixels whose rows have gaps.
void *qc_input_buffer(const qc_job *job, uint32_t input, uint32_t frame);

// Starts the first `frames` frames, or queues them behind other jobs. From now until qc_wait returns, the
// job's memory belongs to the library.
qc_status qc_submit(qc_job *job, uint32_t frames);

// Keeps the job's device busy, and returns at once: true if qc_wait would not have to wait for it.
bool qc_poll(qc_job *job);

// Waits a bounded time, then runs the model's last ARM steps while the overlay starts the next job.
qc_status qc_wait(qc_job *job);

// Results

typedef struct {
    const char *name;
    const float *values;  // NULL if there is no such output or frame
    const uint32_t *shape;
    uint32_t rank, elements;
} qc_array;

// An output, in the source model's shape and layout. It is valid until the job's next input is set.
qc_array qc_output(const qc_job *job, uint32_t output, uint32_t frame);

typedef struct {
    uint32_t index;
    float probability;
} qc_class;

// The likeliest classes, best first. Returns how many there are.
uint32_t qc_top_classes(qc_array scores, qc_class best[QC_TOP_CLASSES]);

typedef struct {
    float corners[4];  // left, top, right and bottom, in pixels of the model's input
    float score;
    uint32_t label;
} qc_box;

// Decodes a detector's outputs and suppresses overlapping boxes, which come back best first. `boxes` also
// holds the candidates: when `room` is too small for them, the weakest are dropped.
uint32_t qc_detect(const qc_job *job, uint32_t frame, qc_box *boxes, uint32_t room);

// Diagnosis. Both need an idle device, and overwrite the job's memory.

typedef struct {
    uint32_t cycles, checksum;
} qc_layer;

// Runs the overlay's part of the model on a test pattern, and fills in an entry for each layer.
qc_status qc_profile(qc_job *job, qc_layer *layers);

// Does the same, compares with the host's known answer, and names the first layer that differs.
qc_status qc_check(qc_job *job, qc_layer *layers);

#ifdef __cplusplus
}
#endif
#endif
