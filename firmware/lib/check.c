// Per-layer timing, and the comparison with the host's known answer (sim/card/known_answer.py).
#include "qc_internal.h"

static void fill_with_pattern(const qc_job *job, uint32_t region) {
    uint32_t *words = (uint32_t *)job->regions[region];
    size_t count = (size_t)(qc_align(qc_region_bytes(job->model, region)) / sizeof *words);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t mixed = (i + (region << 28)) * 0x9e3779b1u;
        mixed = (mixed ^ mixed >> 15) * 0x85ebca6bu;
        words[i] = mixed ^ mixed >> 13;
    }
    qc_port_clean(words, count * sizeof *words);
}

static qc_layer read_counters(const qc_device *device, uint32_t layer) {
    uint32_t cycles = device->backend->counter(device, layer, QC_COUNTER_CYCLES);
    return (qc_layer){cycles, device->backend->counter(device, layer, QC_COUNTER_CHECKSUM)};
}

qc_status qc_profile(qc_job *job, qc_layer *layers) {
    if (job->device->running || job->state != QC_JOB_IDLE)
        return qc_fail(QC_MISUSE, "wait for the jobs that are running first");
    for (uint32_t region = QC_REGION_SCRATCH; region < QC_REGIONS; region++)
        fill_with_pattern(job, region);
    uint32_t count = job->model->record->layers.count;
    for (uint32_t i = 0; i < count; i++)
        layers[i] = read_counters(job->device, i);
    QC_TRY(qc_run_segments(job));
    for (uint32_t i = 0; i < count; i++) {
        qc_layer after = read_counters(job->device, i);
        layers[i] = (qc_layer){after.cycles - layers[i].cycles, after.checksum - layers[i].checksum};
    }
    return QC_OK;
}

qc_status qc_check(qc_job *job, qc_layer *layers) {
    const qc_model *model = job->model;
    if (!model->known_answer)
        return qc_fail(QC_MISUSE, "the model has no known answer: put it on the card with `qcompile sd --check`");
    QC_TRY(qc_profile(job, layers));
    const uint32_t *expected = qc_items(model->data, model->known_answer->checksums, sizeof *expected);
    for (uint32_t i = 0; i < model->record->layers.count; i++)
        if (layers[i].checksum != expected[i])
            return qc_fail(QC_WRONG_ANSWER, "layer %u, %s, is the first that differs: checksum 0x%08x, not 0x%08x",
                           i, qc_layer_name(model, i), layers[i].checksum, expected[i]);
    uint8_t *output = job->regions[QC_REGION_OUTPUT];
    if (!job->device->software)
        qc_port_invalidate(output, model->record->output_bytes);
    if (qc_crc32(output, model->record->output_bytes) != model->known_answer->written_crc)
        return qc_fail(QC_WRONG_ANSWER, "every layer is right, but the output in DDR is not");
    return QC_OK;
}
