// Keeps a stream of frames moving: one arrives while the one before computes and the one before that is used.
//
// A frame's buffer belongs to the source, the overlay or the consumer, never to two, so none is torn. When
// the source has no buffer it lets frames go by, and the gap in their numbers counts them as late.
#ifndef QC_PIPELINE_H
#define QC_PIPELINE_H

#include "qcompile.h"

#ifdef __cplusplus
extern "C" {
#endif

#define QC_PIPELINE_SLOTS 4
#define QC_PIPELINE_BATCH 16

typedef struct {
    qc_job *job;
    uint32_t index;   // in the job's batch
    uint32_t serial;  // counts the frames handed to the source, from 0
    void *buffer;     // qc_input_buffer of the model's first input, with no changes left in the caches
    uint32_t bytes;
    uint32_t number;  // set by the source: counts every frame it had, delivered or not
} qc_frame;

typedef enum { QC_FRAME_PENDING, QC_FRAME_READY, QC_FRAME_END, QC_FRAME_FAILED } qc_frame_state;

typedef struct {
    void *context;
    // Hands over an empty buffer, for a source that fills by DMA; others leave this NULL.
    void (*offer)(void *context, qc_frame *frame);
    // Asks about the oldest frame handed over. READY gives it back whole, with its `number` set.
    qc_frame_state (*poll)(void *context, qc_frame *frame);
} qc_frame_source;

typedef struct {
    qc_device *device;
    qc_frame_source source;
    uint32_t source_timeout_us;

    void *context;
    // The model for the frames from `serial` on. It may change at any call.
    const qc_model *(*choose)(void *context, uint32_t serial);
    // Takes the results, in order: qc_output(frame->job, output, frame->index).
    void (*consume)(void *context, const qc_frame *frame);

    // Room for up to QC_PIPELINE_SLOTS jobs of `slot_bytes`, the largest qc_job_bytes of the models.
    // It takes three to overlap every stage, and a fourth keeps a camera supplied meanwhile.
    void *memory;
    size_t slot_bytes;
    uint32_t slots;

    // Set by qc_run_pipeline. A switch is the work of giving a slot to another model.
    uint32_t frames, late_frames, longest_switch_us;
} qc_pipeline;

// Returns when the source ends or something fails. The overlay is then idle; stopping the source's DMA is
// up to the caller.
qc_status qc_run_pipeline(qc_pipeline *pipeline);

#ifdef __cplusplus
}
#endif
#endif
