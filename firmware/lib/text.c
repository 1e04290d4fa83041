// Formatting and the error message. The C library's printf would bring in a heap.
#include <math.h>
#include <string.h>

#include "qc_internal.h"

typedef struct {
    char *next, *last;
} writer;

static char message[320];

static void put(writer *out, char letter) {
    if (out->next < out->last)
        *out->next++ = letter;
}

static void put_digits(writer *out, uint64_t value, unsigned base, unsigned least) {
    if (value >= base || least > 1)
        put_digits(out, value / base, base, least ? least - 1 : 0);
    put(out, "0123456789abcdef"[value % base]);
}

static void put_text(writer *out, const char *text) {
    for (; *text; text++)
        put(out, (unsigned char)*text < ' ' || *text == 0x7f ? '?' : *text);
}

static void put_real(writer *out, double value, unsigned decimals) {
    if (value < 0)
        put(out, '-');
    value = fabs(value);
    if (!isfinite(value)) {
        put_text(out, isnan(value) ? "nan" : "inf");
        return;
    }
    unsigned exponent = 0;
    if (value >= 1e12)
        for (; value >= 10; value /= 10)
            exponent++;
    uint64_t unit = 1;
    for (unsigned i = 0; i < decimals; i++)
        unit *= 10;
    uint64_t scaled = (uint64_t)(value * (double)unit + 0.5);
    put_digits(out, scaled / unit, 10, 1);
    if (decimals) {
        put(out, '.');
        put_digits(out, scaled % unit, 10, decimals);
    }
    if (exponent) {
        put(out, 'e');
        put_digits(out, exponent, 10, 1);
    }
}

static unsigned take_number(const char **format) {
    unsigned number = 0;
    for (; **format >= '0' && **format <= '9'; ++*format)
        number = 10 * number + (unsigned)(**format - '0');
    return number;
}

static void align_right(writer *out, char *start, size_t width, char fill) {
    size_t length = (size_t)(out->next - start);
    if (length >= width || width > (size_t)(out->last - start))
        return;
    memmove(start + width - length, start, length);
    memset(start, fill, width - length);
    out->next = start + width;
}

size_t qc_vformat(char *text, size_t room, const char *format, va_list arguments) {
    writer out = {text, text + room - 1};
    for (; *format; format++) {
        if (*format != '%') {
            put(&out, *format);
            continue;
        }
        char *start = out.next;
        char fill = *++format == '0' ? '0' : ' ';
        unsigned width = take_number(&format), decimals = 0;
        if (*format == '.') {
            format++;
            decimals = take_number(&format);
        }
        if (*format == 's')
            put_text(&out, va_arg(arguments, const char *));
        else if (*format == 'f')
            put_real(&out, va_arg(arguments, double), decimals);
        else if (*format == '%')
            put(&out, '%');
        else
            put_digits(&out, va_arg(arguments, uint32_t), *format == 'x' ? 16 : 10, 1);
        align_right(&out, start, width, fill);
    }
    *out.next = '\0';
    return (size_t)(out.next - text);
}

size_t qc_format(char *text, size_t room, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t length = qc_vformat(text, room, format, arguments);
    va_end(arguments);
    return length;
}

qc_status qc_fail(qc_status status, const char *format, ...) {
    char text[sizeof message];  // so that qc_error() can be one of the arguments
    va_list arguments;
    va_start(arguments, format);
    size_t length = qc_vformat(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(message, text, length + 1);
    return status;
}

const char *qc_error(void) {
    return message;
}
