// Tests of the C API that the firmware's own use of it does not reach. Usage: library_test NAME.qcp NAME.qcw,
// with a model that has one image input and a batch of 1.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"
#include "qc_pipeline.h"

#define CHECK(condition) ((condition) ? (void)0 : host_violation(#condition))
#define FRAMES 40
#define MOST_OUTPUT_BYTES 4096

static uint8_t *next_free, *memory_end;
static qc_device device;
static qc_model model;
static uint8_t expected[FRAMES][MOST_OUTPUT_BYTES];

static uint8_t *take(uint64_t bytes) {
    next_free += qc_align(bytes);
    return next_free - qc_align(bytes);
}

static qc_bytes read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    size_t bytes = fread(next_free, 1, (size_t)(memory_end - next_free), file);
    fclose(file);
    return (qc_bytes){take(bytes), (uint32_t)bytes};
}

static uint8_t pixel(uint32_t frame, uint32_t index) {
    return (uint8_t)((index + 1) * (2 * frame + 1) * 2654435761u >> 13);
}

static bool has_result(const qc_job *job, uint32_t frame) {
    qc_array output = qc_output(job, 0, 0);
    return memcmp(output.values, expected[frame], output.elements * sizeof(float)) == 0;
}

static void fill(qc_job *job, uint32_t frame) {
    uint8_t *buffer = qc_input_buffer(job, 0, 0);
    for (uint32_t i = 0; i < model.inputs[0].frame_bytes; i++)
        buffer[i] = pixel(frame, i);
}

static void find_expected_on_the_arm(void) {
    qc_device arm;
    qc_job job;
    CHECK(qc_open_software(&arm, take(qc_software_bytes()), qc_software_bytes()) == QC_OK);
    CHECK(qc_job_init(&job, &arm, &model, take(qc_job_bytes(&model)), qc_job_bytes(&model)) == QC_OK);
    for (uint32_t frame = 0; frame < FRAMES; frame++) {
        fill(&job, frame);
        CHECK(qc_submit(&job, 1) == QC_OK && qc_wait(&job) == QC_OK);
        qc_array output = qc_output(&job, 0, 0);
        memcpy(expected[frame], output.values, output.elements * sizeof(float));
        CHECK(frame == 0 || !has_result(&job, frame - 1));
    }
}

// The CPU changes a variable on each side of the job while the overlay runs.
static void test_neighbours(void) {
    volatile uint8_t *before = take(1) + QC_ALIGNMENT - 1;
    uint8_t *memory = take(qc_job_bytes(&model));
    volatile uint8_t *after = memory + qc_job_bytes(&model);
    take(1);
    qc_job job;
    CHECK(qc_job_init(&job, &device, &model, memory, qc_job_bytes(&model)) == QC_OK);
    for (uint8_t frame = 1; frame < 4; frame++) {
        fill(&job, frame);
        CHECK(qc_submit(&job, 1) == QC_OK);
        *before = *after = frame;
        CHECK(qc_wait(&job) == QC_OK && has_result(&job, frame));
        CHECK(*before == frame && *after == frame);
    }
}

static void test_misuse(qc_bytes program, qc_bytes weights) {
    size_t bytes = qc_job_bytes(&model);
    uint8_t *memory = take(bytes + QC_ALIGNMENT), spare[1] = {0};
    qc_model other;
    qc_job job;
    qc_layer layers[QC_MAX_LAYERS];
    CHECK(qc_load(&other, &device, program.start + 8, program.bytes, weights.start, weights.bytes) == QC_MISUSE);
    CHECK(qc_load(&other, &device, weights.start, weights.bytes, program.start, program.bytes) == QC_DAMAGED);
    CHECK(qc_job_init(&job, &device, &model, memory + 32, bytes) == QC_MISUSE);
    CHECK(qc_job_init(&job, &device, &model, memory, bytes - 1) == QC_MISUSE);
    CHECK(qc_job_init(&job, &device, &model, memory, bytes) == QC_OK);
    CHECK(qc_wait(&job) == QC_MISUSE && !qc_output(&job, 0, 0).values);
    CHECK(qc_set_input(&job, 0, 0, spare, 1) == QC_MISUSE && strstr(qc_error(), "bytes, not 1"));
    CHECK(!qc_input_buffer(&job, 1, 0) && !qc_input_buffer(&job, 0, 1));
    CHECK(qc_submit(&job, 0) == QC_MISUSE && qc_submit(&job, 2) == QC_MISUSE);
    CHECK(qc_check(&job, layers) == QC_MISUSE);
    CHECK(qc_submit(&job, 1) == QC_OK && !qc_poll(&job) && !qc_output(&job, 0, 0).values);
    CHECK(qc_submit(&job, 1) == QC_MISUSE && qc_profile(&job, layers) == QC_MISUSE);
    CHECK(qc_wait(&job) == QC_OK && qc_output(&job, 0, 0).values);
    CHECK(!qc_output(&job, 1, 0).values && !qc_output(&job, 0, 1).values);
}

// A camera that writes by DMA for the whole of each period, into the buffer that it had when that began.
typedef struct {
    uint64_t began_us, period_us;
    uint32_t stops_at, periods_seen, offered, claimed, delivered, consumed, last_number;
    qc_frame *buffers[FRAMES + QC_PIPELINE_SLOTS];
    uint32_t numbers[FRAMES];
} camera;

static void dma(qc_frame *frame, uint32_t number, uint32_t half) {
    uint32_t address = qc_port_bus_address(frame->buffer);
    host_require_clean(address, frame->bytes, "a buffer was offered with changes in the caches");
    for (uint32_t i = half * (frame->bytes / 2); i < (half ? frame->bytes : frame->bytes / 2); i++)
        host_dma(address)[i] = pixel(number, i);
}

static void catch_up(camera *c) {
    for (; c->periods_seen <= c->stops_at && host_now_us >= c->began_us + c->periods_seen * c->period_us;
         c->periods_seen++) {
        if (c->claimed && c->numbers[c->claimed - 1] + 1 == c->periods_seen)
            dma(c->buffers[c->claimed - 1], c->periods_seen - 1, 1);
        if (c->periods_seen < c->stops_at && c->claimed < c->offered) {
            dma(c->buffers[c->claimed], c->periods_seen, 0);
            c->numbers[c->claimed++] = c->periods_seen;
        }
    }
}

static void offer(void *context, qc_frame *frame) {
    camera *c = context;
    catch_up(c);
    c->buffers[c->offered++] = frame;
}

static qc_frame_state poll(void *context, qc_frame *frame) {
    camera *c = context;
    catch_up(c);
    if (c->delivered == c->claimed || c->numbers[c->delivered] + 1 >= c->periods_seen)
        return c->periods_seen > FRAMES ? QC_FRAME_END : QC_FRAME_PENDING;
    CHECK(frame == c->buffers[c->delivered]);
    frame->number = c->numbers[c->delivered++];
    return QC_FRAME_READY;
}

static const qc_model *choose(void *context, uint32_t serial) {
    (void)context, (void)serial;
    return &model;
}

static void consume(void *context, const qc_frame *frame) {
    camera *c = context;
    CHECK(has_result(frame->job, frame->number));
    c->last_number = frame->number;
    c->consumed++;
    host_now_us += host_setting("SEGMENT_US", 0) * 8 / 10;
}

static qc_status film(qc_pipeline *pipeline, camera *c, uint32_t period_percent, uint32_t stops_at) {
    uint64_t period_us = host_setting("SEGMENT_US", 0) * period_percent / 100;
    *c = (camera){.began_us = host_now_us + 1000, .period_us = period_us, .stops_at = stops_at};
    *pipeline = (qc_pipeline){
        &device, {c, offer, poll}, 100000, c, choose, consume, take(QC_PIPELINE_SLOTS * qc_job_bytes(&model)),
        qc_job_bytes(&model), .slots = QC_PIPELINE_SLOTS,
    };
    return qc_run_pipeline(pipeline);
}

// Arrival, compute and use take 1.1, 1 and 0.8 of a segment's time, so only their overlap keeps up.
static void test_camera(void) {
    qc_pipeline pipeline;
    camera c;
    CHECK(film(&pipeline, &c, 110, FRAMES) == QC_OK);
    CHECK(pipeline.frames == FRAMES && c.consumed == FRAMES && pipeline.late_frames == 0);

    CHECK(film(&pipeline, &c, 40, FRAMES) == QC_OK);
    CHECK(pipeline.late_frames > FRAMES / 3 && pipeline.frames > FRAMES / 3);
    CHECK(pipeline.frames + pipeline.late_frames == c.last_number + 1);

    CHECK(film(&pipeline, &c, 110, 5) == QC_TIMEOUT && c.consumed == 5 && !device.running);
}

int main(int count, char **arguments) {
    CHECK(count == 3);
    board_free_memory(&next_free, &memory_end);
    qc_bytes program = read_file(arguments[1]), weights = read_file(arguments[2]);
    CHECK(qc_open(&device, CHIP_OVERLAY) == QC_OK);
    CHECK(qc_load(&model, &device, program.start, program.bytes, weights.start, weights.bytes) == QC_OK);
    find_expected_on_the_arm();
    test_neighbours();
    test_misuse(program, weights);
    test_camera();
    puts("passed");
    return 0;
}
