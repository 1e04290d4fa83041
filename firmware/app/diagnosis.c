// The self-test, check mode, the time of each layer, and the overlay's speed-up over the ARM.
#include <string.h>

#include "app.h"

// A small model and its known answer, compiled for this board's target (self_test.S).
extern const uint8_t self_test_program[], self_test_program_end[], self_test_weights[], self_test_weights_end[];

static qc_layer layers[QC_MAX_LAYERS];

// Runs the model on the test pattern, and gives the milliseconds that took.
static qc_status measure(qc_device *device, const qc_model *model, bool check, double *milliseconds) {
    uint8_t *mark = memory_mark();
    void *memory = memory_take(qc_job_bytes(model));
    if (!memory)
        return QC_MISUSE;
    memory_release(mark);  // nothing else takes any before this returns
    qc_job job;
    QC_TRY(qc_job_init(&job, device, model, memory, (size_t)qc_job_bytes(model)));
    QC_TRY(check ? qc_check(&job, layers) : qc_profile(&job, layers));
    *milliseconds = (double)job.cycles / device->clock_khz;
    return QC_OK;
}

static const void *copy_to_ddr(const uint8_t *start, const uint8_t *end) {
    return memcpy(memory_take((size_t)(end - start)), start, (size_t)(end - start));
}

qc_status self_test(qc_device *device) {
    const void *program = copy_to_ddr(self_test_program, self_test_program_end);
    const void *weights = copy_to_ddr(self_test_weights, self_test_weights_end);
    qc_model model;
    if (qc_load(&model, device, program, (size_t)(self_test_program_end - self_test_program), weights,
                (size_t)(self_test_weights_end - self_test_weights)) != QC_OK)
        return qc_fail(QC_INCOMPATIBLE, "this firmware does not suit the bitstream: make both again (%s)", qc_error());
    double milliseconds;
    qc_status status = measure(device, &model, true, &milliseconds);
    if (status != QC_OK)
        return qc_fail(status, "the bitstream, its clock or the DDR is bad, not your models (%s)", qc_error());
    say("self-test: passed");
    if (!device->software && !interrupts_from_overlay())
        succeeds(qc_fail(QC_BAD_OVERLAY, "no interrupt came, so each result is up to 1 ms late"), "self-test");
    return QC_OK;
}

static void print_profile(const qc_device *device, const card_model *loaded, double milliseconds) {
    const qc_model *model = &loaded->model;
    uint32_t batch = model->record->batch;
    say("%s: %.3f ms on the %s for %u frame%s, %.1f fps", loaded->stem, milliseconds,
        device->software ? "ARM" : "overlay", batch, batch == 1 ? "" : "s", batch * 1e3 / milliseconds);
    for (uint32_t i = 0; i < model->record->layers.count; i++) {
        double layer_ms = (double)layers[i].cycles / device->clock_khz;
        say("  %9.3f ms %5.1f%%  %s", layer_ms, 100 * layer_ms / milliseconds, qc_layer_name(model, i));
    }
}

qc_status diagnose(qc_device *device, const card_model *loaded, qc_device *arm) {
    if (!settings.check && !settings.profile && !arm)
        return QC_OK;
    double milliseconds, arm_milliseconds;
    QC_TRY(measure(device, &loaded->model, settings.check, &milliseconds));
    if (settings.check)
        say("%s: all %u layers match the host's checksums", loaded->stem, loaded->model.record->layers.count);
    if (settings.profile)
        print_profile(device, loaded, milliseconds);
    if (arm) {
        QC_TRY(measure(arm, &loaded->model, settings.check, &arm_milliseconds));
        say("%s: %.3f ms on the ARM with NEON, so the overlay is %.1f times as fast", loaded->stem,
            arm_milliseconds, arm_milliseconds / milliseconds);
    }
    return QC_OK;
}
