// The largest values of an array, and the likeliest classes.
#include <math.h>

#include "qc_internal.h"

static bool precedes(qc_column column, uint32_t first, uint32_t second) {
    float a = column.values[first * column.stride], b = column.values[second * column.stride];
    if (isnan(b))
        return !isnan(a) || first < second;
    return a > b || (a == b && first < second);
}

uint32_t qc_rank(qc_column column, uint32_t after, uint32_t *positions, uint32_t room) {
    uint32_t found = 0;
    for (uint32_t i = 0; i < column.count; i++) {
        if ((found == room && !precedes(column, i, positions[room - 1])) ||
            (after != QC_RANK_FROM_TOP && !precedes(column, after, i)))
            continue;
        found = QC_MIN(found + 1, room);
        uint32_t place = found - 1;
        for (; place > 0 && precedes(column, i, positions[place - 1]); place--)
            positions[place] = positions[place - 1];
        positions[place] = i;
    }
    return found;
}

uint32_t qc_argmax(qc_column column) {
    uint32_t best = 0;
    float largest = column.values[0];
    for (uint32_t i = 1; i < column.count && !isnan(largest); i++)
        if (!(column.values[i * column.stride] <= largest)) {
            best = i;
            largest = column.values[i * column.stride];
        }
    return best;
}

// Whether the model ends in a softmax of its own.
static bool are_probabilities(qc_array scores) {
    float total = 0;
    for (uint32_t i = 0; i < scores.elements; i++) {
        if (scores.values[i] < 0)
            return false;
        total += scores.values[i];
    }
    return fabsf(total - 1) < 1e-3f;
}

uint32_t qc_top_classes(qc_array scores, qc_class best[QC_TOP_CLASSES]) {
    uint32_t positions[QC_TOP_CLASSES];
    qc_column column = {scores.values, 1, scores.elements};
    uint32_t count = qc_rank(column, QC_RANK_FROM_TOP, positions, QC_TOP_CLASSES);
    for (uint32_t i = 0; i < count; i++)
        best[i] = (qc_class){positions[i], scores.values[positions[i]]};
    if (count == 0 || are_probabilities(scores))
        return count;
    float largest = best[0].probability, total = 0;
    for (uint32_t i = 0; i < scores.elements; i++)
        total += expf(scores.values[i] - largest);
    for (uint32_t i = 0; i < count; i++)
        best[i].probability = expf(best[i].probability - largest) / total;
    return count;
}
