// qcompile.txt: lines of `name = value`, and comments after a #.
#include <string.h>

#include "app.h"

#define MOST_BYTES 4096
#define LARGEST_NUMBER 1000000
#define SEPARATORS " \t\r=:"

card_settings settings = {.device = ON_OVERLAY, .profile = true, .outputs = true};

static const char *const yes_or_no[] = {"no", "yes", NULL};
static const char *const devices[] = {[ON_OVERLAY] = "overlay", [ON_ARM] = "arm", [ON_BOTH] = "both", NULL};

static const struct {
    const char *name;
    uint32_t *value;
    const char *const *choices;  // NULL for a number
} known[] = {
    {"device", &settings.device, devices},
    {"check", &settings.check, yes_or_no},
    {"profile", &settings.profile, yes_or_no},
    {"outputs", &settings.outputs, yes_or_no},
    {"video_outputs", &settings.video_outputs, yes_or_no},
    {"frame_rate", &settings.frame_rate, NULL},
    {"switch_frames", &settings.switch_frames, NULL},
};

// Ends the text at the first of `stops`, and moves on past it.
static char *cut(char **text, const char *stops) {
    char *start = *text;
    *text += strcspn(start, stops);
    if (**text)
        *(*text)++ = '\0';
    return start;
}

static char *next_word(char **line) {
    *line += strspn(*line, SEPARATORS);
    return cut(line, SEPARATORS);
}

static bool parse(const char *text, const char *const *choices, uint32_t *value) {
    for (*value = 0; choices && choices[*value]; ++*value)
        if (fat_same_name(choices[*value], text))
            return true;
    if (choices || !*text)
        return false;
    for (; *text >= '0' && *text <= '9' && *value <= LARGEST_NUMBER; text++)
        *value = *value * 10 + (uint32_t)(*text - '0');
    return !*text && *value <= LARGEST_NUMBER;
}

static qc_status apply(char *line, uint32_t number) {
    line = cut(&line, "#");
    const char *name = next_word(&line), *value = next_word(&line);
    if (!*name)
        return QC_OK;
    for (size_t i = 0; i < QC_COUNT(known); i++) {
        if (!fat_same_name(known[i].name, name))
            continue;
        if (parse(value, known[i].choices, known[i].value) && !*next_word(&line))
            return QC_OK;
        const char *wanted = known[i].choices == devices ? "overlay, arm or both" : "yes or no";
        return qc_fail(QC_MALFORMED, "line %u: %s must be %s", number, name,
                       known[i].choices ? wanted : "a whole number");
    }
    return qc_fail(QC_MALFORMED, "line %u: there is no setting called %s", number, name);
}

qc_status settings_read(fat_volume *card) {
    fat_entry entry;
    QC_TRY(fat_find(fat_root(card), "qcompile.txt", &entry));
    if (!entry.name[0])
        return QC_OK;
    uint32_t bytes = entry.file.bytes;
    if (bytes > MOST_BYTES)
        return qc_fail(QC_MALFORMED, "it is longer than %u bytes", MOST_BYTES);
    char *text = memory_take(bytes + 1);
    QC_TRY(fat_read(&entry.file, text, bytes));
    text[bytes] = '\0';
    if (strlen(text) != bytes)
        return qc_fail(QC_MALFORMED, "it is not plain text: save it as UTF-8");
    if (strncmp(text, "\xef\xbb\xbf", 3) == 0)
        text += 3;
    for (uint32_t number = 1; *text; number++)
        QC_TRY(apply(cut(&text, "\n"), number));
    return QC_OK;
}
