// Classifies a grey picture with the C API. Add lib/, include/ and this folder to a Vitis application, with
// model.qcp and model.qcw on the assembler's include path. See docs/firmware.md.
#include <stdio.h>
#include <string.h>

#include "qcompile.h"

#ifdef __aarch64__
#define OVERLAY_REGISTERS 0x80000000u
#else
#define OVERLAY_REGISTERS 0x40000000u
#endif

extern const uint8_t model_program[], model_program_end[], model_weights[], model_weights_end[];  // model.S

static _Alignas(QC_ALIGNMENT) uint8_t memory[32 << 20];  // at least qc_job_bytes(&model)
static uint8_t pixels[4 << 20];                          // RGB or grey, row by row

int main(void) {
    qc_device overlay;
    qc_model model;
    qc_job job;
    memset(pixels, 128, sizeof pixels);

    if (qc_open(&overlay, OVERLAY_REGISTERS) ||
        qc_load(&model, &overlay, model_program, (size_t)(model_program_end - model_program), model_weights,
                (size_t)(model_weights_end - model_weights)) ||
        qc_job_init(&job, &overlay, &model, memory, sizeof memory) ||
        qc_set_input(&job, 0, 0, pixels, model.inputs[0].frame_bytes) ||
        qc_submit(&job, 1) ||  // the CPU is free from here until qc_wait
        qc_wait(&job)) {
        printf("error: %s\n", qc_error());
        return 1;
    }

    qc_class best[QC_TOP_CLASSES];
    uint32_t count = qc_top_classes(qc_output(&job, 0, 0), best);
    for (uint32_t i = 0; i < count; i++) {
        const char *name = qc_class_name(&model, best[i].index);
        printf("%5.1f%%  %u %s\n", 100 * best[i].probability, (unsigned)best[i].index, name ? name : "");
    }
    return 0;
}
