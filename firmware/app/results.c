// What is said and saved about each frame, and about a run of them.
#include "app.h"

#define MOST_CANDIDATES 4096
#define FEWEST_CLASSES 2
#define SLOTS 2  // the CPU fills one and reports from it, while the overlay has the other

static const char *class_name(const qc_model *model, uint32_t index, char spare[20]) {
    qc_format(spare, 20, "class %u", index);
    return qc_class_name(model, index) ? qc_class_name(model, index) : spare;
}

static float on_picture(picture_axis axis, float position) {
    position = position * axis.scale + axis.offset;
    return axis.size > 0 ? QC_MAX(0, QC_MIN(position, axis.size)) : position;
}

static void report_boxes(const qc_frame *frame, const frame_origin *origin) {
    static qc_box boxes[MOST_CANDIDATES];
    uint32_t count = qc_detect(frame->job, frame->index, boxes, MOST_CANDIDATES);
    for (const qc_box *box = boxes; box < boxes + count; box++) {
        char spare[20];
        float left = on_picture(origin->x, box->corners[0]), top = on_picture(origin->y, box->corners[1]);
        float right = on_picture(origin->x, box->corners[2]), bottom = on_picture(origin->y, box->corners[3]);
        say("  %5.1f%%  [%.1f %.1f %.1f %.1f]  %s", 100 * box->score, left, top, right, bottom,
            class_name(frame->job->model, box->label, spare));
    }
    if (!count)
        say("  no boxes");
}

static void report_classes(const qc_model *model, qc_array scores) {
    qc_class best[QC_TOP_CLASSES];
    uint32_t count = qc_top_classes(scores, best);
    for (uint32_t i = 0; i < count; i++) {
        char spare[20];
        say("  %5.1f%%  %s", 100 * best[i].probability, class_name(model, best[i].index, spare));
    }
}

// Scores are a vector: one with a value for each class name, or the only output of a model that has no names.
static bool holds_scores(const qc_model *model, qc_array array) {
    uint32_t classes = model->record->classes.count, longest = 0;
    for (uint32_t axis = 0; axis < array.rank; axis++)
        longest = QC_MAX(longest, array.shape[axis]);
    if (array.elements < FEWEST_CLASSES || array.elements != longest)
        return false;
    return classes ? classes == array.elements : model->record->outputs.count == 1;
}

static void report_array(qc_array array) {
    float lowest = array.values[0], highest = lowest;
    for (uint32_t i = 0; i < array.elements; i++) {
        lowest = QC_MIN(lowest, array.values[i]);
        highest = QC_MAX(highest, array.values[i]);
    }
    say("  %s: %u values from %.4f to %.4f", array.name, array.elements, lowest, highest);
}

void results_report(const qc_frame *frame, const frame_origin *origin, bool save_outputs) {
    const qc_job *job = frame->job;
    const qc_model *model = job->model;
    say("%s #%u %s: %.3f ms", model->name, origin->number, origin->name,
        (double)job->cycles / job->device->clock_khz);
    if (model->detection.start)
        report_boxes(frame, origin);
    for (uint32_t i = 0; i < model->record->outputs.count; i++) {
        qc_array array = qc_output(job, i, frame->index);
        if (!model->detection.start && holds_scores(model, array))
            report_classes(model, array);
        else if (!model->detection.start)
            report_array(array);
        if (save_outputs) {
            qc_output_record record = {model->header->crc, origin->number, i, array.elements};
            log_output(&record, sizeof record);
            log_output(array.values, array.elements * sizeof(float));
        }
    }
}

qc_status results_take_slots(qc_pipeline *pipeline, uint64_t job_bytes) {
    pipeline->slots = (uint32_t)QC_MAX(1, QC_MIN(SLOTS, memory_left() / job_bytes));
    pipeline->slot_bytes = (size_t)job_bytes;
    pipeline->memory = memory_take(pipeline->slots * job_bytes);
    return pipeline->memory ? QC_OK : QC_MISUSE;
}

qc_status results_run(qc_pipeline *pipeline, const char *subject) {
    uint64_t began_us = qc_port_microseconds();
    QC_TRY(qc_run_pipeline(pipeline));
    if (!pipeline->frames)
        return QC_OK;
    double seconds = (double)(qc_port_microseconds() - began_us) / 1e6;
    say("%s: %u frame%s in %.3f s, %.1f fps from the card to the result; %u late", subject, pipeline->frames,
        pipeline->frames == 1 ? "" : "s", seconds, pipeline->frames / seconds, pipeline->late_frames);
    say("%s: switching to a model took at most %.3f ms", subject, pipeline->longest_switch_us / 1e3);
    return QC_OK;
}
