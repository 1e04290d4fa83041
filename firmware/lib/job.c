// Jobs: their memory, the queue for the device, and the order of a model's steps.
//
// Cache ownership: whatever the CPU writes in a region is cleaned before the device can run, so no dirty line
// ever lands on a result, and whatever it reads there is invalidated first (maps.c).
#include <string.h>

#include "qc_internal.h"

static uint8_t *arena(const qc_job *job, uint32_t frame) {
    return job->arenas + (size_t)frame * job->model->record->arena_bytes;
}

uint64_t qc_job_bytes(const qc_model *model) {
    uint64_t bytes = qc_align((uint64_t)model->record->batch * model->record->arena_bytes);
    for (uint32_t region = QC_REGION_SCRATCH; region < QC_REGIONS; region++)
        bytes += qc_align(qc_region_bytes(model, region));
    return bytes;
}

qc_status qc_job_init(qc_job *job, qc_device *device, const qc_model *model, void *memory, size_t bytes) {
    if ((uintptr_t)memory % QC_ALIGNMENT || bytes < qc_job_bytes(model))
        return qc_fail(QC_MISUSE, "a job of %s needs %.0f bytes at a multiple of %u", model->name,
                       (double)qc_job_bytes(model), QC_ALIGNMENT);
    *job = (qc_job){.device = device, .model = model, .arenas = memory};
    job->regions[QC_REGION_PROGRAM] = (uint8_t *)model->code.start;
    job->regions[QC_REGION_WEIGHTS] = (uint8_t *)model->weights.start;
    for (uint32_t region = QC_REGION_SCRATCH; region < QC_REGIONS; region++) {
        job->regions[region] = job->arenas;
        job->arenas += qc_align(qc_region_bytes(model, region));
    }
    qc_port_clean(memory, (size_t)qc_job_bytes(model));
    return QC_OK;
}

static uint8_t *input_start(const qc_job *job, const qc_input_record *input, uint32_t frame) {
    if (input->kind == QC_INPUT_KIND_ARRAY)
        return arena(job, frame) + job->model->arrays[input->index].offset;
    const qc_map_record *map = &job->model->maps[input->index];
    return job->regions[QC_REGION_INPUT] + map->offset + (size_t)frame * map->frame_bytes;
}

static bool has_input(const qc_job *job, uint32_t input, uint32_t frame) {
    return input < job->model->record->inputs.count && frame < job->model->record->batch;
}

void *qc_input_buffer(const qc_job *job, uint32_t input, uint32_t frame) {
    if (!has_input(job, input, frame) || job->model->inputs[input].kind == QC_INPUT_KIND_UNUSED)
        return NULL;
    const qc_input_record *record = &job->model->inputs[input];
    if (record->kind == QC_INPUT_KIND_PIXELS) {
        const qc_map_record *map = &job->model->maps[record->index];
        if (map->row_bytes != map->width * map->channels)
            return NULL;
    }
    return input_start(job, record, frame);
}

qc_status qc_set_input(qc_job *job, uint32_t input, uint32_t frame, const void *data, size_t bytes) {
    if (job->state != QC_JOB_IDLE || !has_input(job, input, frame))
        return qc_fail(QC_MISUSE, "the job is running, or has no frame %u of input %u", frame, input);
    const qc_input_record *record = &job->model->inputs[input];
    if (bytes != record->frame_bytes)
        return qc_fail(QC_MISUSE, "input %s of %s takes %u bytes, not %u", qc_text(job->model->data, record->name),
                       job->model->name, record->frame_bytes, (uint32_t)bytes);
    if (record->kind == QC_INPUT_KIND_UNUSED)
        return QC_OK;
    uint8_t *start = input_start(job, record, frame);
    if (record->kind != QC_INPUT_KIND_PIXELS) {
        memcpy(start, data, bytes);
        return QC_OK;
    }
    const qc_map_record *map = &job->model->maps[record->index];
    size_t line_bytes = bytes / map->height;
    for (size_t y = 0; y < map->height; y++)
        memcpy(start + y * map->row_bytes, (const uint8_t *)data + y * line_bytes, line_bytes);
    return QC_OK;
}

static void run_arm_step(const qc_job *job, const qc_step_record *step, uint32_t frame) {
    const qc_model *model = job->model;
    uint8_t *memory = arena(job, frame);
    if (step->kind == QC_STEP_KIND_TO_MAP) {
        const uint32_t *input = qc_items(model->data, step->inputs, sizeof *input);
        qc_to_map(job, step, frame, qc_array_at(model, *input, memory).values);
    } else if (step->kind == QC_STEP_KIND_TO_ARRAY) {
        qc_to_array(job, step, frame, (float *)(memory + model->arrays[step->output].offset));
    } else {
        qc_run_operator(model, step, memory);
    }
}

// Up to the next segment, or to the end.
static void run_arm_steps(qc_job *job) {
    for (; job->step < job->model->record->steps.count; job->step++) {
        const qc_step_record *step = &job->model->steps[job->step];
        if (step->kind == QC_STEP_KIND_SEGMENT)
            return;
        for (uint32_t frame = 0; frame < job->frames && !job->overlay_only; frame++)
            run_arm_step(job, step, frame);
    }
}

static void start_next(qc_device *device) {
    qc_job *job = device->waiting;
    if (device->running || !job)
        return;
    device->waiting = job->next;
    device->running = job;
    job->state = QC_JOB_RUNNING;
    device->backend->start(job, &job->model->steps[job->step]);
}

// Takes a job that is not on the device to its next segment. The steps after the last are left to qc_wait.
static void advance(qc_job *job) {
    if (job->status != QC_OK || job->step >= job->model->overlay_steps) {
        job->state = QC_JOB_COMPUTED;
        return;
    }
    run_arm_steps(job);
    qc_job **link = &job->device->waiting;
    while (*link)
        link = &(*link)->next;
    *link = job;
    job->next = NULL;
    job->state = QC_JOB_WAITING;
    start_next(job->device);
}

// Returns whether a segment had finished.
static bool service(qc_device *device) {
    qc_job *job = device->running;
    if (!job || !device->backend->finish(job))
        return false;
    device->running = NULL;
    start_next(device);
    job->step++;
    advance(job);
    return true;
}

static qc_status submit(qc_job *job, uint32_t frames, bool overlay_only) {
    if (job->state != QC_JOB_IDLE || frames - 1 >= job->model->record->batch)
        return qc_fail(QC_MISUSE, "the job is running, or cannot hold %u frames", frames);
    job->frames = frames;
    job->overlay_only = overlay_only;
    job->step = 0;
    job->cycles = 0;
    job->status = QC_OK;
    qc_port_clean(job->regions[QC_REGION_INPUT], job->model->record->input_bytes);
    service(job->device);
    advance(job);
    return QC_OK;
}

qc_status qc_submit(qc_job *job, uint32_t frames) {
    return submit(job, frames, false);
}

qc_status qc_run_segments(qc_job *job) {
    QC_TRY(submit(job, 1, true));
    return qc_wait(job);
}

static bool needs_device(const qc_job *job) {
    return job->state == QC_JOB_WAITING || job->state == QC_JOB_RUNNING;
}

bool qc_poll(qc_job *job) {
    service(job->device);
    return !needs_device(job);
}

static qc_status explain(const qc_job *job) {
    static const char *const faults[] = {
        [QC_FAULT_NONE] = "an unknown fault",
        [QC_FAULT_BAD_OPCODE] = "a bad opcode",
        [QC_FAULT_OUT_OF_REGION] = "an address outside the model's regions",
        [QC_FAULT_BUS_ERROR] = "a bus error",
        [QC_FAULT_STALL] = "a stall",
    };
    if (job->status == QC_TIMEOUT)
        return qc_fail(QC_TIMEOUT, "timeout: the overlay did not finish, and has been reset");
    return qc_fail(QC_FAULT, "the overlay stopped with %s at instruction 0x%x, and has been reset",
                   faults[job->fault < QC_COUNT(faults) ? job->fault : QC_FAULT_NONE], job->fault_address);
}

qc_status qc_wait(qc_job *job) {
    if (job->state == QC_JOB_IDLE)
        return qc_fail(QC_MISUSE, "the job was not submitted");
    while (needs_device(job))
        if (!service(job->device))
            qc_port_idle();
    job->state = QC_JOB_IDLE;
    if (job->status != QC_OK)
        return explain(job);
    run_arm_steps(job);
    return QC_OK;
}

qc_array qc_output(const qc_job *job, uint32_t output, uint32_t frame) {
    if (job->state != QC_JOB_IDLE || job->status != QC_OK || job->overlay_only || frame >= job->frames ||
        output >= job->model->record->outputs.count)
        return (qc_array){0};
    return qc_array_at(job->model, job->model->outputs[output], arena(job, frame));
}
