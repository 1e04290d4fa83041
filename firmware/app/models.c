// Loading every NAME.qcp in the card's root folder, with its NAME.qcw.
#include <string.h>

#include "app.h"

static qc_status load(const fat_entry *program, const qc_device *device, card_model *loaded) {
    uint64_t began_us = qc_port_microseconds();
    qc_format(loaded->stem, strlen(program->name) - FAT_SUFFIX_LENGTH + 1, "%s", program->name);
    fat_entry weights;
    QC_TRY(fat_find_sibling(program, ".qcw", &weights));
    if (!weights.name[0])
        return qc_fail(QC_IO, "its weights, %s.qcw, are not on the card", loaded->stem);

    void *program_bytes, *weight_bytes;
    QC_TRY(memory_load(program->file, &program_bytes));
    QC_TRY(memory_load(weights.file, &weight_bytes));
    QC_TRY(qc_load(&loaded->model, device, program_bytes, program->file.bytes, weight_bytes, weights.file.bytes));
    say("loaded %s: %u layers, batch %u, %.2f MB in %.0f ms", loaded->stem, loaded->model.record->layers.count,
        loaded->model.record->batch, ((double)program->file.bytes + weights.file.bytes) / 1e6,
        (double)(qc_port_microseconds() - began_us) / 1e3);
    return QC_OK;
}

uint32_t models_load(fat_volume *card, const qc_device *device, card_model *models) {
    fat_file root = fat_root(card);
    fat_entry entry;
    uint32_t found = 0, count = 0;
    while (succeeds(fat_next(&root, &entry), "card") && entry.name[0]) {
        if (entry.file.is_folder || !fat_has_suffix(entry.name, ".qcp"))
            continue;
        found++;
        uint8_t *mark = memory_mark();
        qc_status status = count < MAX_MODELS ? load(&entry, device, &models[count])
                                              : qc_fail(QC_MISUSE, "a card holds %u models at most", MAX_MODELS);
        if (succeeds(status, entry.name))
            count++;
        else
            memory_release(mark);
    }
    if (!found)
        succeeds(qc_fail(QC_IO, "no model is in its root folder: copy the files from sdcard/ there"), "card");
    return count;
}
