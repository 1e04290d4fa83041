#include <stdio.h>
#include <stdlib.h>

#include "host.h"

uint64_t host_now_us;

uint64_t host_setting(const char *name, uint64_t otherwise) {
    return getenv(name) ? strtoull(getenv(name), NULL, 0) : otherwise;
}

void host_violation(const char *text) {
    fprintf(stderr, "violation: %s\n", text);
    exit(3);
}
