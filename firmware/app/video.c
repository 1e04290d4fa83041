// Plays every *.yuv in the card's root folder into the models that take video.
//
// With `switch_frames` the models take turns in one pass. Otherwise each has a pass of its own. Either way,
// pressing 1 to 9 on the console switches to that model.
#include "app.h"
#include "yuv_source.h"

#define SOURCE_TIMEOUT_US 2000000

enum { TOP, LEFT, HEIGHT, WIDTH };

typedef struct {
    const card_model *const *models;
    uint32_t count, current, turn;
    const char *name;
} showing;

static const qc_model *choose(void *context, uint32_t serial) {
    showing *show = context;
    if (settings.switch_frames && serial / settings.switch_frames != show->turn) {
        show->turn = serial / settings.switch_frames;
        show->current = (show->current + 1) % show->count;
    }
    int key = console_key();
    if (key >= '1' && key <= '9' && (uint32_t)(key - '1') < show->count)
        show->current = (uint32_t)(key - '1');
    return &show->models[show->current]->model;
}

static qc_attributes video_of(const qc_model *model) {
    return qc_attributes_at(model, model->inputs[0].video);
}

// Along one axis, from the model's input back to the frame.
static picture_axis undo_resize(qc_attributes video, uint32_t start, uint32_t size) {
    double ratio = qc_number(video, "crop", size, 1) / qc_number(video, "picture", size, 1);
    double offset = qc_number(video, "crop", start, 0) - qc_number(video, "picture", start, 0) * ratio;
    double length = qc_number(video, size == WIDTH ? "width" : "height", 0, 0);
    return (picture_axis){(float)ratio, (float)offset, (float)length};
}

static void consume(void *context, const qc_frame *frame) {
    qc_attributes video = video_of(frame->job->model);
    frame_origin origin = {"", frame->number, undo_resize(video, LEFT, WIDTH), undo_resize(video, TOP, HEIGHT)};
    qc_format(origin.name, sizeof origin.name, "%s", ((showing *)context)->name);
    results_report(frame, &origin, settings.video_outputs);
}

static bool take_same_frames(const qc_model *a, const qc_model *b) {
    static const char *const numbers[] = {"width", "height", "stride_bytes"};
    for (size_t i = 0; i < QC_COUNT(numbers); i++)
        if (qc_number(video_of(a), numbers[i], 0, 0) != qc_number(video_of(b), numbers[i], 0, 0))
            return false;
    return a->inputs[0].frame_bytes == b->inputs[0].frame_bytes &&
           fat_same_name(qc_word(video_of(a), "layout", 0), qc_word(video_of(b), "layout", 0));
}

static qc_status play(qc_device *device, showing show, const fat_entry *entry) {
    const card_model *first = show.models[0];
    uint64_t job_bytes = 0;
    for (uint32_t i = 0; i < show.count; i++) {
        if (!take_same_frames(&first->model, &show.models[i]->model))
            return qc_fail(QC_INCOMPATIBLE, "%s and %s take frames of different formats", first->stem,
                           show.models[i]->stem);
        job_bytes = QC_MAX(job_bytes, qc_job_bytes(&show.models[i]->model));
    }
    qc_pipeline pipeline = {
        .device = device,
        .source_timeout_us = SOURCE_TIMEOUT_US,
        .context = &show,
        .choose = choose,
        .consume = consume,
    };
    QC_TRY(results_take_slots(&pipeline, job_bytes));
    yuv_file video;
    QC_TRY(yuv_open(&video, entry, first->model.inputs[0].frame_bytes, settings.frame_rate > 0));
    video.frame_rate = settings.frame_rate;
    for (uint32_t pass = 0; pass < (settings.switch_frames ? 1 : show.count); pass++) {
        show.current = pass;
        pipeline.source = yuv_source(&video);
        QC_TRY(results_run(&pipeline, show.name));
    }
    return QC_OK;
}

void video_run(fat_volume *card, qc_device *device, const card_model *const *models, uint32_t count) {
    fat_file root = fat_root(card);
    fat_entry entry;
    while (succeeds(fat_next(&root, &entry), "card") && entry.name[0]) {
        if (entry.file.is_folder || !fat_has_suffix(entry.name, ".yuv"))
            continue;
        uint8_t *mark = memory_mark();
        succeeds(play(device, (showing){models, count, .name = entry.name}, &entry), entry.name);
        memory_release(mark);
        log_save();
    }
}
