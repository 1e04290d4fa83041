// The frame pipeline. Slots are used in turn; each is offered to the source, submitted, then consumed.
#include "qc_pipeline.h"

#include "qc_internal.h"

typedef struct {
    qc_job job;
    qc_frame frames[QC_PIPELINE_BATCH];
    uint32_t arrived;
} slot;

typedef struct {
    qc_pipeline *pipeline;
    slot slots[QC_PIPELINE_SLOTS];
    uint32_t offered, submitted, consumed;  // how many slots have passed each stage
    uint32_t serial, next_number;
    uint64_t waiting_since_us;
    bool ended;
} stream;

static slot *slot_at(stream *run, uint32_t turn) {
    return &run->slots[turn % run->pipeline->slots];
}

static qc_status offer(stream *run) {
    qc_pipeline *pipeline = run->pipeline;
    slot *next = slot_at(run, run->offered);
    const qc_model *model = pipeline->choose(pipeline->context, run->serial);
    if (model->record->batch > QC_PIPELINE_BATCH)
        return qc_fail(QC_MISUSE, "the pipeline takes batches of up to %u frames", QC_PIPELINE_BATCH);
    if (next->job.model != model) {
        uint64_t began_us = qc_port_microseconds();
        uint8_t *memory = (uint8_t *)pipeline->memory + (size_t)(next - run->slots) * pipeline->slot_bytes;
        QC_TRY(qc_job_init(&next->job, pipeline->device, model, memory, pipeline->slot_bytes));
        uint32_t switch_us = (uint32_t)(qc_port_microseconds() - began_us);
        pipeline->longest_switch_us = QC_MAX(pipeline->longest_switch_us, switch_us);
    }
    next->arrived = 0;
    for (uint32_t i = 0; i < model->record->batch; i++) {
        qc_frame *frame = &next->frames[i];
        *frame = (qc_frame){.job = &next->job,
                            .index = i,
                            .serial = run->serial++,
                            .buffer = qc_input_buffer(&next->job, 0, i),
                            .bytes = model->inputs[0].frame_bytes};
        if (pipeline->source.offer)
            pipeline->source.offer(pipeline->source.context, frame);
    }
    run->offered++;
    return QC_OK;
}

static qc_status submit(stream *run, slot *full) {
    QC_TRY(qc_submit(&full->job, full->arrived));
    run->submitted++;
    return QC_OK;
}

// Asks the source for one frame.
static qc_status receive(stream *run, bool *progressed) {
    qc_pipeline *pipeline = run->pipeline;
    slot *filling = slot_at(run, run->submitted);
    qc_frame *frame = &filling->frames[filling->arrived];
    qc_frame_state state = pipeline->source.poll(pipeline->source.context, frame);
    if (state == QC_FRAME_PENDING) {
        if (qc_port_microseconds() - run->waiting_since_us > pipeline->source_timeout_us)
            return qc_fail(QC_TIMEOUT, "timeout: the source sent no frame %u", run->next_number);
        return QC_OK;
    }
    if (state == QC_FRAME_FAILED)
        return qc_fail(QC_IO, "the source could not read frame %u", run->next_number);
    *progressed = true;
    run->ended = state == QC_FRAME_END;
    if (state == QC_FRAME_READY) {
        pipeline->late_frames += frame->serial ? frame->number - run->next_number : 0;
        run->next_number = frame->number + 1;
        filling->arrived++;
    }
    if (filling->arrived == filling->job.model->record->batch || (run->ended && filling->arrived))
        return submit(run, filling);
    return QC_OK;
}

static qc_status consume(stream *run) {
    slot *oldest = slot_at(run, run->consumed++);
    QC_TRY(qc_wait(&oldest->job));
    for (uint32_t i = 0; i < oldest->arrived; i++, run->pipeline->frames++)
        run->pipeline->consume(run->pipeline->context, &oldest->frames[i]);
    return QC_OK;
}

// One job behind the running one keeps the overlay busy. More would only delay results.
static bool wants_frames(const stream *run) {
    return !run->ended && run->submitted - run->consumed < 2;
}

// Only a source that fills by DMA gains from buffers in advance. They delay a change of model.
static bool can_offer(const stream *run) {
    bool wanted = run->pipeline->source.offer ? !run->ended : wants_frames(run) && run->offered == run->submitted;
    return wanted && run->offered - run->consumed < run->pipeline->slots;
}

static qc_status step(stream *run) {
    bool progressed = false;
    while (can_offer(run))
        QC_TRY(offer(run));
    if (wants_frames(run) && run->submitted < run->offered)
        QC_TRY(receive(run, &progressed));
    else if (run->consumed < run->submitted) {
        QC_TRY(consume(run));
        progressed = true;
    }
    if (!progressed && run->consumed < run->submitted && qc_poll(&slot_at(run, run->consumed)->job)) {
        QC_TRY(consume(run));
        progressed = true;
    }
    if (progressed)
        run->waiting_since_us = qc_port_microseconds();
    else
        qc_port_idle();
    return QC_OK;
}

qc_status qc_run_pipeline(qc_pipeline *pipeline) {
    if (pipeline->slots - 1 >= QC_PIPELINE_SLOTS)
        return qc_fail(QC_MISUSE, "the pipeline takes 1 to %u slots", QC_PIPELINE_SLOTS);
    stream run = {.pipeline = pipeline, .waiting_since_us = qc_port_microseconds()};
    pipeline->frames = pipeline->late_frames = pipeline->longest_switch_us = 0;
    qc_status status = QC_OK;
    while (status == QC_OK && !(run.ended && run.consumed == run.submitted))
        status = step(&run);
    // The jobs live on this stack, so none may be left with the device.
    for (; run.consumed < run.submitted; run.consumed++)
        while (!qc_poll(&slot_at(&run, run.consumed)->job))
            qc_port_idle();
    return status;
}
