// From a detector's outputs to boxes, as quantizer/detection.py defines.
#include <math.h>
#include <string.h>

#include "qc_internal.h"

#define SSD_CENTRE_VARIANCE 0.1f
#define SSD_SIZE_VARIANCE 0.2f
#define LARGEST_EXPONENT 10.0f
#define MAX_CLASSES (1 << 24)

typedef struct {
    const qc_model *model;
    const qc_job *job;  // NULL while qc_load checks the settings
    uint32_t frame;
    qc_attributes settings;
    uint32_t classes;
    float width, height, threshold;
    qc_box *boxes;  // the best candidates so far, in order
    uint32_t count, room;
} detector;

static qc_array output(const detector *d, uint32_t index) {
    const char *name = qc_word(d->settings, "outputs", index);
    for (uint32_t i = 0; i < d->model->record->outputs.count; i++) {
        qc_array array = qc_array_at(d->model, d->model->outputs[i], NULL);
        if (strcmp(array.name, name) == 0)
            return d->job ? qc_output(d->job, i, d->frame) : array;
    }
    return (qc_array){0};
}

static float anchor(const detector *d, size_t index) {
    return (float)qc_number(d->settings, "anchors", (uint32_t)index, 0);
}

static bool is_wanted(const detector *d, float score) {
    return score > d->threshold && (d->count < d->room || (d->room && score > d->boxes[d->room - 1].score));
}

static void add(detector *d, qc_box box) {
    d->count = QC_MIN(d->count + 1, d->room);
    uint32_t place = d->count - 1;
    for (; place > 0 && box.score > d->boxes[place - 1].score; place--)
        d->boxes[place] = d->boxes[place - 1];
    d->boxes[place] = box;
}

static qc_box around(float x, float y, float width, float height, float score, uint32_t label) {
    return (qc_box){{x - width / 2, y - height / 2, x + width / 2, y + height / 2}, score, label};
}

static float best_class(const detector *d, const float *scores, size_t stride, uint32_t *label) {
    *label = qc_argmax((qc_column){scores, stride, d->classes});
    return scores[*label * stride];
}

static float bounded_exp(float x) {
    return expf(QC_MIN(x, LARGEST_EXPONENT));
}

// The values of each cell of a map (anchors * (5 + classes), rows, columns) lie `cells` apart.
typedef struct {
    const float *values;
    uint32_t rows, columns;
    size_t cells;
} grid;

static bool as_grid(const detector *d, qc_array array, uint32_t anchors, grid *map) {
    if (array.rank < 2)
        return false;
    *map = (grid){array.values, array.shape[array.rank - 2], array.shape[array.rank - 1], 0};
    map->cells = (size_t)map->rows * map->columns;
    return array.elements == (double)anchors * (5 + d->classes) * (double)map->cells;
}

static void yolov3_anchor(detector *d, grid map, size_t anchor_index) {
    for (size_t cell = 0; cell < map.cells; cell++) {
        const float *raw = map.values + cell;
        float objectness = qc_sigmoid(raw[4 * map.cells]);
        if (!is_wanted(d, objectness))  // the class can only lower it
            continue;
        uint32_t label;
        float score = objectness * qc_sigmoid(best_class(d, raw + 5 * map.cells, map.cells, &label));
        if (!is_wanted(d, score))
            continue;
        float x = (qc_sigmoid(raw[0]) + (float)(cell % map.columns)) / (float)map.columns * d->width;
        float y = (qc_sigmoid(raw[map.cells]) + (float)(cell / map.columns)) / (float)map.rows * d->height;
        float width = bounded_exp(raw[2 * map.cells]) * anchor(d, 2 * anchor_index);
        float height = bounded_exp(raw[3 * map.cells]) * anchor(d, 2 * anchor_index + 1);
        add(d, around(x, y, width, height, score, label));
    }
}

static bool yolov3(detector *d) {
    uint32_t scales = qc_attribute_count(d->settings, "outputs");
    for (uint32_t scale = 0; scale < scales; scale++) {
        uint32_t anchors = qc_attribute_count(d->settings, "anchors") / 2 / scales;
        grid map;
        if (!as_grid(d, output(d, scale), anchors, &map))
            return false;
        for (uint32_t i = 0; d->job && i < anchors; i++, map.values += (5 + d->classes) * map.cells)
            yolov3_anchor(d, map, (size_t)scale * anchors + i);
    }
    return scales > 0;
}

static bool fastestdet(detector *d) {
    grid map;
    if (!as_grid(d, output(d, 0), 1, &map))
        return false;
    for (size_t cell = 0; d->job && cell < map.cells; cell++) {
        const float *raw = map.values + cell;
        uint32_t label;
        float share = best_class(d, raw + 5 * map.cells, map.cells, &label);
        float score = powf(QC_MAX(0, raw[0]), 0.6f) * powf(QC_MAX(0, share), 0.4f);
        if (!is_wanted(d, score))
            continue;
        float x = (tanhf(raw[map.cells]) + (float)(cell % map.columns)) / (float)map.columns * d->width;
        float y = (tanhf(raw[2 * map.cells]) + (float)(cell / map.columns)) / (float)map.rows * d->height;
        float width = qc_sigmoid(raw[3 * map.cells]) * d->width;
        add(d, around(x, y, width, qc_sigmoid(raw[4 * map.cells]) * d->height, score, label));
    }
    return true;
}

// How many candidates of `values_each` an array holds; 0 if not a whole number.
static size_t candidates(qc_array array, uint32_t values_each) {
    return array.elements % values_each ? 0 : array.elements / values_each;
}

static bool yolov5(detector *d) {
    qc_array array = output(d, 0);
    size_t count = candidates(array, 5 + d->classes);
    for (size_t i = 0; d->job && i < count; i++) {
        const float *row = array.values + i * (5 + d->classes);
        uint32_t label;
        float score = row[4] * best_class(d, row + 5, 1, &label);
        if (is_wanted(d, score))
            add(d, around(row[0], row[1], row[2], row[3], score, label));
    }
    return count > 0;
}

static bool yolov8(detector *d) {
    qc_array array = output(d, 0);
    size_t count = candidates(array, 4 + d->classes);
    for (size_t i = 0; d->job && i < count; i++) {
        const float *column = array.values + i;
        uint32_t label;
        float score = best_class(d, column + 4 * count, count, &label);
        if (is_wanted(d, score))
            add(d, around(column[0], column[count], column[2 * count], column[3 * count], score, label));
    }
    return count > 0;
}

static float softmax_share(const float *logits, uint32_t count, float chosen) {
    float largest = QC_MAX(logits[0], chosen), total = 0;
    for (uint32_t i = 0; i < count; i++)
        total += expf(logits[i] - largest);
    return expf(chosen - largest) / total;
}

static qc_box from_anchor(const detector *d, size_t index, const float *offsets) {
    float width = anchor(d, 4 * index + 2), height = anchor(d, 4 * index + 3);
    return around(anchor(d, 4 * index) + offsets[0] * SSD_CENTRE_VARIANCE * width,
                  anchor(d, 4 * index + 1) + offsets[1] * SSD_CENTRE_VARIANCE * height,
                  width * bounded_exp(offsets[2] * SSD_SIZE_VARIANCE),
                  height * bounded_exp(offsets[3] * SSD_SIZE_VARIANCE), 0, 0);
}

static bool ssd(detector *d) {
    qc_array scores = output(d, 0), places = output(d, 1);
    size_t count = candidates(scores, 1 + d->classes);
    bool anchored = qc_attribute_count(d->settings, "anchors");
    for (size_t i = 0; d->job && i < count; i++) {
        const float *row = scores.values + i * (1 + d->classes), *place = places.values + 4 * i;
        uint32_t label;
        float score = best_class(d, row + 1, 1, &label);
        if (anchored)
            score = softmax_share(row, 1 + d->classes, score);
        if (!is_wanted(d, score))
            continue;
        qc_box raw = from_anchor(d, i, place);
        const float *unit = anchored ? raw.corners : place;
        add(d, (qc_box){{unit[0] * d->width, unit[1] * d->height, unit[2] * d->width, unit[3] * d->height},
                        score, label});
    }
    return count > 0 && candidates(places, 4) == count;
}

static bool listed(detector *d) {
    qc_array array = output(d, 0);
    size_t count = candidates(array, 6);
    for (size_t i = 0; d->job && i < count; i++) {
        const float *row = array.values + 6 * i;
        uint32_t label = row[5] > 0 && row[5] < MAX_CLASSES ? (uint32_t)rintf(row[5]) : 0;
        if (is_wanted(d, row[4]))
            add(d, (qc_box){{row[0], row[1], row[2], row[3]}, row[4], label});
    }
    return count > 0;
}

// Returns false if the settings do not suit the model's outputs.
static bool decode(detector *d) {
    static const struct {
        const char *name;
        bool (*decode)(detector *);
    } heads[] = {{"yolov3", yolov3},         {"yolov5", yolov5}, {"yolov8", yolov8},
                 {"fastestdet", fastestdet}, {"ssd", ssd},       {"boxes", listed}};
    d->classes = (uint32_t)qc_integer(d->settings, "class_count", 0, 0);
    d->width = (float)qc_number(d->settings, "width", 0, 0);
    d->height = (float)qc_number(d->settings, "height", 0, 0);
    d->threshold = (float)qc_number(d->settings, "score_threshold", 0, 0);
    d->room = QC_MIN(d->room, (uint32_t)qc_integer(d->settings, "max_candidates", 0, 0));
    for (size_t i = 0; i < QC_COUNT(heads); i++)
        if (strcmp(heads[i].name, qc_word(d->settings, "head", 0)) == 0)
            return d->classes - 1 < MAX_CLASSES && heads[i].decode(d);
    return false;
}

static qc_attributes settings_of(const qc_model *model) {
    return (qc_attributes){model->data, (const qc_attribute_record *)model->detection.start,
                           model->detection.bytes / (uint32_t)sizeof(qc_attribute_record)};
}

qc_status qc_check_detection(const qc_model *model) {
    detector d = {.model = model, .settings = settings_of(model)};
    if (!qc_attributes_are_sound(d.settings) || !decode(&d))
        return qc_fail(QC_INCOMPATIBLE, "this firmware cannot decode the model's boxes: make both with one qcompile");
    return QC_OK;
}

qc_overlap qc_measure_overlap(const float a[4], const float b[4]) {
    float width = QC_MIN(a[2], b[2]) - QC_MAX(a[0], b[0]), height = QC_MIN(a[3], b[3]) - QC_MAX(a[1], b[1]);
    float shared = QC_MAX(width, 0) * QC_MAX(height, 0);
    return (qc_overlap){shared, (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - shared};
}

static bool hides(const qc_box *better, const qc_box *box, float most_overlap) {
    if (better->label != box->label)
        return false;
    qc_overlap overlap = qc_measure_overlap(better->corners, box->corners);
    return overlap.shared > most_overlap * overlap.joint;
}

uint32_t qc_detect(const qc_job *job, uint32_t frame, qc_box *boxes, uint32_t room) {
    if (!job->model->detection.start || !qc_output(job, 0, frame).values)
        return 0;
    detector d = {job->model, job, frame, settings_of(job->model), .boxes = boxes, .room = room};
    decode(&d);
    float most_overlap = (float)qc_number(d.settings, "iou_threshold", 0, 0);
    uint32_t most_boxes = (uint32_t)qc_integer(d.settings, "max_boxes", 0, 0), kept = 0;
    for (uint32_t i = 0; i < d.count && kept < most_boxes; i++) {
        uint32_t better = 0;
        while (better < kept && !hides(&boxes[better], &boxes[i], most_overlap))
            better++;
        if (better == kept)
            boxes[kept++] = boxes[i];
    }
    return kept;
}
