// The float operators that quantizer/host.py defines.
//
// Each checks its attributes against the sizes of its arrays, and returns false if they disagree. It computes
// only if `out` is set: qc_load calls it without.
#include <math.h>
#include <string.h>

#include "qc_internal.h"

#define MAX_RANK 8
#define RANKED_AT_ONCE 256

typedef struct {
    const qc_model *model;
    qc_attributes attributes;
    const uint32_t *inputs;
    uint32_t input_count;
    const uint8_t *arena;
    float *out;
    uint32_t out_elements;
} call;

static qc_array input(const call *c, uint32_t index) {
    return index < c->input_count ? qc_array_at(c->model, c->inputs[index], c->arena) : (qc_array){0};
}

// Zero for what cannot be a size. No array is empty, so a product that includes one matches none.
static uint32_t size_at(const call *c, const char *name, uint32_t index) {
    int32_t value = qc_integer(c->attributes, name, index, 0);
    return value > 0 ? (uint32_t)value : 0;
}

static uint32_t size(const call *c, const char *name) {
    return size_at(c, name, 0);
}

static bool is_product(uint32_t elements, double a, double b, double c) {
    return elements && elements == a * b * c;
}

static bool op_is(const call *c, const char *name) {
    return strcmp(qc_word(c->attributes, "op", 0), name) == 0;
}

// Nested loops over the output, with a position in each of two inputs.
typedef struct {
    uint32_t rank, counts[MAX_RANK], turns[MAX_RANK];
    ptrdiff_t strides[2][MAX_RANK], at[2];
} loops;

static void next_turn(loops *nest) {
    for (uint32_t axis = nest->rank; axis-- > 0;) {
        bool wraps = ++nest->turns[axis] == nest->counts[axis];
        ptrdiff_t turns = wraps ? 1 - (ptrdiff_t)nest->counts[axis] : 1;
        nest->at[0] += turns * nest->strides[0][axis];
        nest->at[1] += turns * nest->strides[1][axis];
        if (!wraps)
            return;
        nest->turns[axis] = 0;
    }
}

static bool copy(const call *c) {
    loops nest = {.rank = qc_attribute_count(c->attributes, "counts")};
    if (nest.rank > MAX_RANK)
        return false;
    nest.at[0] = qc_integer(c->attributes, "offset", 0, -1);
    double elements = 1, lowest = (double)nest.at[0], highest = lowest;
    for (uint32_t axis = 0; axis < nest.rank; axis++) {
        nest.counts[axis] = size_at(c, "counts", axis);
        nest.strides[0][axis] = qc_integer(c->attributes, "strides", axis, 0);
        double reach = (nest.counts[axis] - 1.0) * (double)nest.strides[0][axis];
        *(reach < 0 ? &lowest : &highest) += reach;
        elements *= nest.counts[axis];
    }
    qc_array in = input(c, 0);
    if (elements != c->out_elements || lowest < 0 || highest >= in.elements)
        return false;
    for (uint32_t i = 0; c->out && i < c->out_elements; i++, next_turn(&nest))
        c->out[i] = in.values[nest.at[0]];
    return true;
}

static bool concat(const call *c) {
    uint32_t outer = size(c, "outer");
    double total = 0;
    for (uint32_t k = 0; k < c->input_count; k++) {
        if (!is_product(input(c, k).elements, outer, size_at(c, "widths", k), 1))
            return false;
        total += size_at(c, "widths", k);
    }
    if (!is_product(c->out_elements, outer, total, 1))
        return false;
    size_t column = 0, out_width = (size_t)total;
    for (uint32_t k = 0; c->out && k < c->input_count; k++) {
        size_t width = size_at(c, "widths", k);
        const float *part = input(c, k).values;
        for (size_t row = 0; row < outer; row++)
            memmove(c->out + row * out_width + column, part + row * width, width * sizeof(float));
        column += width;
    }
    return true;
}

float qc_sigmoid(float x) {
    return 1 / (1 + expf(-x));
}

static bool unary(const call *c) {
    static const struct {
        const char *name;
        float (*function)(float);
    } table[] = {{"abs", fabsf},  {"exp", expf}, {"log", logf},     {"sqrt", sqrtf},  {"sigmoid", qc_sigmoid},
                 {"tanh", tanhf}, {"erf", erff}, {"floor", floorf}, {"round", rintf}, {"sin", sinf}};
    size_t which = 0;
    while (which < QC_COUNT(table) && !op_is(c, table[which].name))
        which++;
    qc_array in = input(c, 0);
    if (which == QC_COUNT(table) || in.elements != c->out_elements)
        return false;
    for (uint32_t i = 0; c->out && i < c->out_elements; i++)
        c->out[i] = table[which].function(in.values[i]);
    return true;
}

// A NaN wins a max or a min, as in numpy.
#define BINARY_FUNCTIONS(X)            \
    X(add, a + b)                      \
    X(sub, a - b)                      \
    X(mul, a * b)                      \
    X(div, a / b)                      \
    X(max, a > b || isnan(a) ? a : b)  \
    X(min, a < b || isnan(a) ? a : b)  \
    X(pow, powf(a, b))                 \
    X(less, a < b)                     \
    X(equal, a == b)                   \
    X(mask, b != 0 ? a : 0)

// A whole innermost loop, so that the arithmetic is inlined in it.
#define DEFINE_RUN(name, result)                                                                        \
    static void run_##name(float *out, const float *as, ptrdiff_t a_stride, const float *bs,            \
                           ptrdiff_t b_stride, ptrdiff_t count) {                                       \
        for (ptrdiff_t i = 0; i < count; i++) {                                                         \
            float a = as[i * a_stride], b = bs[i * b_stride];                                           \
            out[i] = (result);                                                                          \
        }                                                                                               \
    }
BINARY_FUNCTIONS(DEFINE_RUN)

static bool plan_broadcast(const call *c, loops *nest) {
    static const char *const shapes[] = {"a_shape", "b_shape"};
    uint32_t rank = qc_attribute_count(c->attributes, shapes[0]);
    if (rank > MAX_RANK)
        return false;
    *nest = (loops){.rank = QC_MAX(rank, 1), .counts = {1}};
    double elements = 1;
    for (uint32_t axis = 0; axis < rank; axis++) {
        nest->counts[axis] = QC_MAX(size_at(c, shapes[0], axis), size_at(c, shapes[1], axis));
        elements *= nest->counts[axis];
    }
    if (elements != c->out_elements)
        return false;
    for (uint32_t side = 0; side < 2; side++) {
        uint32_t stride = 1;
        for (uint32_t axis = rank; axis-- > 0;) {
            uint32_t count = size_at(c, shapes[side], axis);
            if (count != 1 && count != nest->counts[axis])
                return false;
            nest->strides[side][axis] = count == 1 ? 0 : (ptrdiff_t)stride;
            stride *= count;
        }
        if (stride != input(c, side).elements)
            return false;
    }
    return true;
}

static bool binary(const call *c) {
#define NAME_RUN(name, result) {#name, run_##name},
    static const struct {
        const char *name;
        void (*run)(float *, const float *, ptrdiff_t, const float *, ptrdiff_t, ptrdiff_t);
    } table[] = {BINARY_FUNCTIONS(NAME_RUN)};
    size_t which = 0;
    while (which < QC_COUNT(table) && !op_is(c, table[which].name))
        which++;
    loops nest;
    if (which == QC_COUNT(table) || !plan_broadcast(c, &nest))
        return false;
    const float *a = input(c, 0).values, *b = input(c, 1).values;
    uint32_t last = --nest.rank;
    for (uint32_t i = 0; c->out && i < c->out_elements; i += nest.counts[last], next_turn(&nest))
        table[which].run(c->out + i, a + nest.at[0], nest.strides[0][last], b + nest.at[1],
                         nest.strides[1][last], (ptrdiff_t)nest.counts[last]);
    return true;
}

// Turns each column of an input (outer, size, inner) into one of the output (outer, out_size, inner).
typedef void column_function(const call *c, qc_column in, float *out, uint32_t out_size);

static bool along_axis(const call *c, uint32_t out_size, column_function *function) {
    uint32_t outer = size(c, "outer"), count = size(c, "size"), inner = size(c, "inner");
    qc_array in = input(c, 0);
    if (!is_product(in.elements, outer, count, inner) || !is_product(c->out_elements, outer, out_size, inner))
        return false;
    for (size_t o = 0; c->out && o < outer; o++)
        for (size_t i = 0; i < inner; i++)
            function(c, (qc_column){in.values + o * count * inner + i, inner, count},
                     c->out + o * out_size * inner + i, out_size);
    return true;
}

static void sum_column(const call *c, qc_column in, float *out, uint32_t out_size) {
    (void)c, (void)out_size;
    double total = 0;
    for (size_t i = 0; i < in.count; i++)
        total += in.values[i * in.stride];
    *out = (float)total;
}

static void max_column(const call *c, qc_column in, float *out, uint32_t out_size) {
    (void)c, (void)out_size;
    *out = in.values[qc_argmax(in) * in.stride];
}

static void argmax_column(const call *c, qc_column in, float *out, uint32_t out_size) {
    (void)c, (void)out_size;
    *out = (float)qc_argmax(in);
}

static bool reduce(const call *c) {
    if (op_is(c, "sum"))
        return along_axis(c, 1, sum_column);
    if (op_is(c, "max"))
        return along_axis(c, 1, max_column);
    return op_is(c, "argmax") && along_axis(c, 1, argmax_column);
}

static void softmax_column(const call *c, qc_column in, float *out, uint32_t out_size) {
    (void)c;
    float largest = in.values[qc_argmax(in) * in.stride];
    double total = 0;
    for (size_t i = 0; i < out_size; i++) {
        out[i * in.stride] = expf(in.values[i * in.stride] - largest);
        total += out[i * in.stride];
    }
    for (size_t i = 0; i < out_size; i++)
        out[i * in.stride] /= (float)total;
}

static bool softmax(const call *c) {
    return along_axis(c, size(c, "size"), softmax_column);
}

// Hands out a column's positions in order of rank, with no memory but its own.
typedef struct {
    qc_column column;
    uint32_t positions[RANKED_AT_ONCE], room, found, taken;
} ranking;

static void start_ranking(ranking *r, qc_column column, uint32_t expected) {
    r->column = column;
    r->room = QC_MIN(expected, RANKED_AT_ONCE);
    r->found = qc_rank(column, QC_RANK_FROM_TOP, r->positions, r->room);
    r->taken = 0;
}

static bool next_ranked(ranking *r, uint32_t *position) {
    if (r->taken == r->room) {
        r->found = qc_rank(r->column, r->positions[r->room - 1], r->positions, RANKED_AT_ONCE);
        r->room = RANKED_AT_ONCE;
        r->taken = 0;
    }
    if (r->taken == r->found)
        return false;
    *position = r->positions[r->taken++];
    return true;
}

static void topk_column(const call *c, qc_column in, float *out, uint32_t out_size) {
    (void)c;
    ranking order;
    start_ranking(&order, in, out_size);
    uint32_t position;
    for (size_t i = 0; i < out_size && next_ranked(&order, &position); i++)
        out[i * in.stride] = (float)position;
}

static bool topk(const call *c) {
    return size(c, "count") <= size(c, "size") && along_axis(c, size(c, "count"), topk_column);
}

static void gather_column(const call *c, qc_column in, float *out, uint32_t out_size) {
    const float *indices = input(c, 1).values;
    for (size_t j = 0; j < out_size; j++) {
        bool inside = indices[j] >= 0 && (double)indices[j] < in.count;
        out[j * in.stride] = inside ? in.values[(size_t)indices[j] * in.stride] : 0;
    }
}

static bool gather(const call *c) {
    return input(c, 1).elements == size(c, "count") && along_axis(c, size(c, "count"), gather_column);
}

static bool matmul(const call *c) {
    uint32_t batch = size(c, "batch"), rows = size(c, "rows"), depth = size(c, "depth");
    uint32_t columns = size(c, "columns");
    qc_array a = input(c, 0), b = input(c, 1);
    if (!is_product(a.elements, batch, rows, depth) || !is_product(b.elements, batch, depth, columns) ||
        !is_product(c->out_elements, batch, rows, columns))
        return false;
    for (size_t row = 0; c->out && row < (size_t)batch * rows; row++) {
        float *out = c->out + row * columns;
        const float *matrix = b.values + row / rows * depth * columns;
        memset(out, 0, columns * sizeof *out);
        for (size_t k = 0; k < depth; k++)
            for (size_t column = 0; column < columns; column++)
                out[column] += a.values[row * depth + k] * matrix[k * columns + column];
    }
    return true;
}

static float intersection_over_union(const float *a, const float *b) {
    qc_overlap overlap = qc_measure_overlap(a, b);
    return overlap.shared / overlap.joint;
}

// Appends a row (0, label, box) for each box that it keeps, and returns the end of them.
static float *suppress_class(const call *c, qc_column scores, uint32_t label, float *rows) {
    const float *corners = input(c, 0).values;
    float least_score = (float)qc_number(c->attributes, "score_threshold", 0, 0);
    float most_overlap = (float)qc_number(c->attributes, "iou_threshold", 0, 0);
    float *end = rows, *limit = rows + 3 * (size_t)size(c, "per_class");
    ranking order;
    start_ranking(&order, scores, 1);  // most classes have no box at all
    for (uint32_t box; end < limit && next_ranked(&order, &box) && scores.values[box] > least_score;) {
        const float *kept = rows;
        while (kept < end &&
               !(intersection_over_union(corners + 4 * (size_t)kept[2], corners + 4 * box) > most_overlap))
            kept += 3;
        if (kept == end) {
            *end++ = 0;
            *end++ = (float)label;
            *end++ = (float)box;
        }
    }
    return end;
}

static bool nms(const call *c) {
    uint32_t boxes = size(c, "boxes"), classes = size(c, "classes");
    qc_array scores = input(c, 1);
    if (!is_product(input(c, 0).elements, boxes, 4, 1) || !is_product(scores.elements, classes, boxes, 1) ||
        !is_product(c->out_elements, classes, size(c, "per_class"), 3) || boxes > 1 << 24)
        return false;
    if (!c->out)
        return true;
    float *end = c->out;
    for (uint32_t label = 0; label < classes; label++)
        end = suppress_class(c, (qc_column){scores.values + (size_t)label * boxes, 1, boxes}, label, end);
    while (end < c->out + c->out_elements)
        *end++ = -1;
    return true;
}

qc_status qc_run_operator(const qc_model *model, const qc_step_record *step, uint8_t *arena) {
    static const struct {
        const char *kind;
        bool (*run)(const call *);
    } operators[] = {{"copy", copy},     {"concat", concat},   {"unary", unary}, {"binary", binary},
                     {"reduce", reduce}, {"softmax", softmax}, {"topk", topk},   {"gather", gather},
                     {"matmul", matmul}, {"nms", nms}};
    const qc_array_record *output = &model->arrays[step->output];
    call c = {
        .model = model,
        .attributes = qc_attributes_at(model, step->attributes),
        .inputs = qc_items(model->data, step->inputs, sizeof(uint32_t)),
        .input_count = step->inputs.count,
        .arena = arena,
        .out = arena ? (float *)(arena + output->offset) : NULL,
        .out_elements = output->elements,
    };
    const char *kind = qc_text(model->data, step->operation);
    for (size_t i = 0; i < QC_COUNT(operators); i++)
        if (strcmp(operators[i].kind, kind) == 0 && operators[i].run(&c))
            return QC_OK;
    return qc_fail(QC_INCOMPATIBLE, "this firmware cannot run %s, a %s: make it and the model with one qcompile",
                   qc_text(model->data, step->name), kind);
}
