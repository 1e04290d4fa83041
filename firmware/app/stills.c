// Runs a model on the input files, *.qci, in the folder that has its name.
#include "app.h"

#define FILE_OVERHEAD_BYTES 65536

typedef struct {
    const card_model *loaded;
    fat_file folder;
    void *file;
    uint64_t file_room;
    frame_origin origins[QC_PIPELINE_SLOTS * QC_PIPELINE_BATCH];  // of the frames in flight
} stills;

static frame_origin *origin_of(stills *run, const qc_frame *frame) {
    return &run->origins[frame->serial % QC_COUNT(run->origins)];
}

static qc_status read_frame(stills *run, fat_file file, qc_frame *frame) {
    if (file.bytes > run->file_room)
        return qc_fail(QC_INCOMPATIBLE, "it is too large for this model: run `qcompile sd` again");
    QC_TRY(fat_read(&file, run->file, file.bytes));
    QC_TRY(qc_check_file(run->file, file.bytes, QC_MAGIC_INPUT, "the file"));
    qc_bytes data = qc_section(run->file, QC_SECTION_TYPE_DATA);
    qc_bytes section = qc_section(run->file, QC_SECTION_TYPE_FRAME);
    const qc_frame_record *record = (const qc_frame_record *)section.start;
    const qc_span *inputs = section.bytes < sizeof *record ? NULL : qc_items(data, record->inputs, sizeof *inputs);
    if (!inputs || !qc_text(data, record->name) || record->inputs.count != frame->job->model->record->inputs.count)
        return qc_fail(QC_INCOMPATIBLE, "it is not an input of this model: run `qcompile sd` again");
    for (uint32_t i = 0; i < record->inputs.count; i++) {
        const void *bytes = qc_items(data, inputs[i], 1);
        QC_TRY(bytes ? qc_set_input(frame->job, i, frame->index, bytes, inputs[i].count)
                     : qc_fail(QC_MALFORMED, "the file is malformed"));
    }
    frame_origin *origin = origin_of(run, frame);
    *origin = (frame_origin){.number = record->number,
                             .x = {record->x_scale, record->x_offset, record->width},
                             .y = {record->y_scale, record->y_offset, record->height}};
    qc_format(origin->name, sizeof origin->name, "%s", qc_text(data, record->name));
    return QC_OK;
}

// A bad file is reported and passed over.
static qc_frame_state poll_folder(void *context, qc_frame *frame) {
    stills *run = context;
    fat_entry entry;
    frame->number = frame->serial;
    while (fat_next(&run->folder, &entry) == QC_OK) {
        if (!entry.name[0])
            return QC_FRAME_END;
        if (!entry.file.is_folder && fat_has_suffix(entry.name, ".qci") &&
            succeeds(read_frame(run, entry.file, frame), entry.name))
            return QC_FRAME_READY;
    }
    return QC_FRAME_FAILED;
}

static const qc_model *choose(void *context, uint32_t serial) {
    (void)serial;
    return &((stills *)context)->loaded->model;
}

static void consume(void *context, const qc_frame *frame) {
    results_report(frame, origin_of(context, frame), settings.outputs);
}

qc_status stills_run(fat_volume *card, qc_device *device, const card_model *loaded) {
    const qc_model *model = &loaded->model;
    fat_entry folder;
    QC_TRY(fat_find(fat_root(card), loaded->stem, &folder));
    if (!folder.name[0] || !folder.file.is_folder) {
        if (model->inputs[0].kind != QC_INPUT_KIND_VIDEO)
            say("%s: no inputs are on the card; add some with `qcompile sd --input`", loaded->stem);
        return QC_OK;
    }
    stills run = {.loaded = loaded, .folder = folder.file, .file_room = FILE_OVERHEAD_BYTES};
    for (uint32_t i = 0; i < model->record->inputs.count; i++)
        run.file_room += model->inputs[i].frame_bytes;
    run.file = memory_take(run.file_room);
    if (!run.file)
        return QC_MISUSE;
    qc_pipeline pipeline = {
        .device = device,
        .source = {.context = &run, .poll = poll_folder},
        .context = &run,
        .choose = choose,
        .consume = consume,
    };
    QC_TRY(results_take_slots(&pipeline, qc_job_bytes(model)));
    return results_run(&pipeline, loaded->stem);
}
