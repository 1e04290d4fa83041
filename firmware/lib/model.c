// Loading a model: every index, span and size is checked here once, so that the rest can trust them.
#include "qc_internal.h"

#define MAX_BATCH 4096
#define MAX_SIDE 65536
#define MAX_ZERO_POINT (1 << 30)
#define SEGMENT_ALIGNMENT 32

uint32_t qc_region_bytes(const qc_model *model, uint32_t region) {
    const uint32_t sizes[QC_REGIONS] = {
        [QC_REGION_PROGRAM] = model->code.bytes,
        [QC_REGION_WEIGHTS] = model->weights.bytes,
        [QC_REGION_SCRATCH] = model->record->scratch_bytes,
        [QC_REGION_INPUT] = model->record->input_bytes,
        [QC_REGION_OUTPUT] = model->record->output_bytes,
    };
    return sizes[region];
}

qc_array qc_array_at(const qc_model *model, uint32_t index, const uint8_t *arena) {
    const qc_array_record *array = &model->arrays[index];
    const uint8_t *base = array->constant ? model->data.start : arena;
    return (qc_array){
        .name = qc_text(model->data, array->name),
        .values = base ? (const float *)(base + array->offset) : NULL,
        .shape = qc_items(model->data, array->shape, sizeof(uint32_t)),
        .rank = array->shape.count,
        .elements = array->elements,
    };
}

static const char *name_at(const qc_model *model, qc_span names, uint32_t index) {
    const qc_span *spans = qc_items(model->data, names, sizeof *spans);
    return spans && index < names.count ? qc_text(model->data, spans[index]) : NULL;
}

const char *qc_class_name(const qc_model *model, uint32_t index) {
    return name_at(model, model->record->classes, index);
}

const char *qc_layer_name(const qc_model *model, uint32_t index) {
    return name_at(model, model->record->layers, index);
}

static bool layer_is_sound(const qc_model *model, uint32_t index) {
    return index < QC_MAX_LAYERS && qc_layer_name(model, index);
}

static bool array_is_sound(const qc_model *model, uint32_t index) {
    const qc_array_record *array = &model->arrays[index];
    const uint32_t *shape = qc_items(model->data, array->shape, sizeof *shape);
    if (!shape || !qc_text(model->data, array->name))
        return false;
    uint64_t elements = 1;
    for (uint32_t axis = 0; axis < array->shape.count && elements <= UINT32_MAX; axis++)
        elements *= shape[axis];
    uint32_t room = array->constant ? model->data.bytes : model->record->arena_bytes;
    return elements == array->elements && elements > 0 && array->offset % sizeof(float) == 0 &&
           array->offset + elements * sizeof(float) <= room;
}

static bool is_variable(const qc_model *model, uint32_t index) {
    return index < model->record->arrays.count && !model->arrays[index].constant;
}

static bool fits_region(const qc_model *model, const qc_map_record *map, uint64_t bytes) {
    uint64_t last_frame = map->offset + (uint64_t)(model->record->batch - 1) * map->frame_bytes;
    return last_frame + bytes <= qc_region_bytes(model, map->region);
}

static bool map_is_sound(const qc_model *model, uint32_t index) {
    const qc_map_record *map = &model->maps[index];
    const int64_t *zero_points = qc_items(model->data, map->zero_point, sizeof *zero_points);
    if (map->channels - 1 >= MAX_SIDE * 16 || map->height - 1 >= MAX_SIDE || map->width - 1 >= MAX_SIDE ||
        map->element > QC_ELEMENT_INT16 || map->layout > QC_LAYOUT_BLOCKS || map->region >= QC_REGIONS ||
        (map->layout != QC_LAYOUT_BLOCKS && map->element != QC_ELEMENT_UINT8) || !zero_points ||
        !qc_items(model->data, map->scale, sizeof(double)) || map->scale.count != map->channels ||
        map->zero_point.count != map->channels)
        return false;
    for (uint32_t channel = 0; channel < map->channels; channel++)
        if (zero_points[channel] < -MAX_ZERO_POINT || zero_points[channel] > MAX_ZERO_POINT)
            return false;
    return map->layout == QC_LAYOUT_VIDEO || fits_region(model, map, qc_map_bytes(map));
}

static uint64_t map_elements(const qc_map_record *map) {
    return (uint64_t)map->channels * map->height * map->width;
}

static bool input_is_sound(const qc_model *model, uint32_t index) {
    const qc_input_record *input = &model->inputs[index];
    if (!qc_text(model->data, input->name) || !qc_attributes_are_sound(qc_attributes_at(model, input->video)))
        return false;
    if (input->kind == QC_INPUT_KIND_UNUSED)
        return true;
    if (input->kind == QC_INPUT_KIND_ARRAY)
        return is_variable(model, input->index) &&
               input->frame_bytes == model->arrays[input->index].elements * sizeof(float);
    if (input->index >= model->record->maps.count || model->maps[input->index].region != QC_REGION_INPUT)
        return false;
    const qc_map_record *map = &model->maps[input->index];
    if (input->kind == QC_INPUT_KIND_VIDEO)
        return map->layout == QC_LAYOUT_VIDEO && input->frame_bytes && fits_region(model, map, input->frame_bytes);
    return input->kind == QC_INPUT_KIND_PIXELS && map->layout == QC_LAYOUT_PIXELS &&
           input->frame_bytes == map_elements(map);
}

static bool output_is_sound(const qc_model *model, uint32_t index) {
    return model->outputs[index] < model->record->arrays.count;
}

static bool can_convert(const qc_model *model, uint32_t map, uint32_t array) {
    return map < model->record->maps.count && array < model->record->arrays.count &&
           model->maps[map].layout != QC_LAYOUT_VIDEO &&
           map_elements(&model->maps[map]) == model->arrays[array].elements;
}

static bool step_is_sound(const qc_model *model, uint32_t index) {
    const qc_step_record *step = &model->steps[index];
    const uint32_t *inputs = qc_items(model->data, step->inputs, sizeof *inputs);
    if (!inputs || !qc_text(model->data, step->name) || step->order > QC_ORDER_HWC)
        return false;
    switch (step->kind) {
    case QC_STEP_KIND_SEGMENT:
        return (step->code_offset | step->code_bytes) % SEGMENT_ALIGNMENT == 0 &&
               (uint64_t)step->code_offset + step->code_bytes <= model->code.bytes;
    case QC_STEP_KIND_TO_MAP:
        return step->inputs.count == 1 && can_convert(model, step->output, inputs[0]) &&
               model->maps[step->output].region >= QC_REGION_SCRATCH;
    case QC_STEP_KIND_TO_ARRAY:
        return step->inputs.count == 1 && can_convert(model, inputs[0], step->output) &&
               is_variable(model, step->output);
    case QC_STEP_KIND_HOST:
        for (uint32_t i = 0; i < step->inputs.count; i++)
            if (inputs[i] >= model->record->arrays.count)
                return false;
        return is_variable(model, step->output) && qc_text(model->data, step->operation) &&
               qc_attributes_are_sound(qc_attributes_at(model, step->attributes));
    default:
        return false;
    }
}

static qc_status malformed(const char *part, uint32_t index) {
    return qc_fail(QC_MALFORMED, "the program file is malformed at %s %u: compile it again", part, index);
}

static qc_status check_records(const qc_model *model) {
    const qc_model_record *record = model->record;
    // Each table refers only to those above it.
    const struct {
        const char *name;
        const void *start;
        uint32_t count;
        bool (*is_sound)(const qc_model *, uint32_t);
    } tables[] = {
        {"layer", record, record->layers.count, layer_is_sound},
        {"array", model->arrays, record->arrays.count, array_is_sound},
        {"map", model->maps, record->maps.count, map_is_sound},
        {"input", model->inputs, record->inputs.count, input_is_sound},
        {"output", model->outputs, record->outputs.count, output_is_sound},
        {"step", model->steps, record->steps.count, step_is_sound},
    };
    for (size_t table = 0; table < QC_COUNT(tables); table++)
        for (uint32_t i = 0; i < tables[table].count; i++)
            if (!tables[table].start || !tables[table].is_sound(model, i))
                return malformed(tables[table].name, i);
    return QC_OK;
}

static qc_status find_parts(qc_model *model, const qc_file_header *program, const qc_file_header *weights) {
    qc_bytes data = qc_section(program, QC_SECTION_TYPE_DATA);
    qc_bytes section = qc_section(program, QC_SECTION_TYPE_MODEL);
    qc_bytes answer = qc_section(program, QC_SECTION_TYPE_KNOWN_ANSWER);
    const qc_model_record *record = (const qc_model_record *)section.start;
    if (section.bytes < sizeof *record)
        return malformed("model", 0);
    *model = (qc_model){
        .name = qc_text(data, record->name),
        .header = program,
        .record = record,
        .data = data,
        .code = qc_section(program, QC_SECTION_TYPE_CODE),
        .weights = qc_section(weights, QC_SECTION_TYPE_WEIGHTS),
        .detection = qc_section(program, QC_SECTION_TYPE_DETECTION),
        .inputs = qc_items(data, record->inputs, sizeof *model->inputs),
        .outputs = qc_items(data, record->outputs, sizeof *model->outputs),
        .steps = qc_items(data, record->steps, sizeof *model->steps),
        .maps = qc_items(data, record->maps, sizeof *model->maps),
        .arrays = qc_items(data, record->arrays, sizeof *model->arrays),
        .known_answer = (const qc_known_answer_record *)answer.start,
    };
    if (!model->name || !model->code.start || !model->weights.start || record->batch - 1 >= MAX_BATCH ||
        record->arena_bytes % QC_ARRAY_ALIGNMENT || !record->inputs.count || !record->outputs.count)
        return malformed("model", 0);
    if (answer.start && (answer.bytes < sizeof *model->known_answer ||
                         model->known_answer->checksums.count != record->layers.count ||
                         !qc_items(data, model->known_answer->checksums, sizeof(uint32_t))))
        return malformed("known answer", 0);
    return QC_OK;
}

static qc_status check_target(const qc_file_header *header, const qc_device *device) {
    if (header->isa_version != QC_ISA_VERSION)
        return qc_fail(QC_INCOMPATIBLE, "the model has ISA version %u, and this firmware runs ISA version %u",
                       header->isa_version, QC_ISA_VERSION);
    if (device->software)
        return QC_OK;
    if (header->target != device->target)
        return qc_fail(QC_INCOMPATIBLE, "the model has target %s, and the overlay is %s: compile it again",
                       qc_find_target(header->target)->name, qc_find_target(device->target)->name);
    if (header->geometry != device->geometry)
        return qc_fail(QC_INCOMPATIBLE,
                       "the model has geometry 0x%x, and the overlay 0x%x: make both with the same qcompile",
                       header->geometry, device->geometry);
    return QC_OK;
}

qc_status qc_load(qc_model *model, const qc_device *device, const void *program, size_t program_bytes,
                  const void *weights, size_t weights_bytes) {
    QC_TRY(qc_check_file(program, program_bytes, QC_MAGIC_PROGRAM, "the program file"));
    QC_TRY(check_target(program, device));
    QC_TRY(qc_check_file(weights, weights_bytes, QC_MAGIC_WEIGHTS, "the weight file"));
    QC_TRY(find_parts(model, program, weights));
    if (model->record->weights_crc != ((const qc_file_header *)weights)->crc)
        return qc_fail(QC_DAMAGED, "the weight file is from another compile: copy both files again");
    QC_TRY(check_records(model));
    for (uint32_t i = 0; i < model->record->steps.count; i++) {
        if (model->steps[i].kind == QC_STEP_KIND_SEGMENT)
            model->overlay_steps = i + 1;
        if (model->steps[i].kind == QC_STEP_KIND_HOST)
            QC_TRY(qc_run_operator(model, &model->steps[i], NULL));
    }
    if (model->detection.start)
        QC_TRY(qc_check_detection(model));
    qc_port_clean(program, program_bytes);
    qc_port_clean(weights, weights_bytes);
    return QC_OK;
}
