/* The settings that a volume is acquired with: their units, and what values are believable.
 * Times are in seconds here, and angles in degrees. */
#ifndef VOXFIT_FILES_SETTINGS_H
#define VOXFIT_FILES_SETTINGS_H

#include "files/numbers.h"
#include "files/protocol.h"

/* In the order of VOXFIT_TE and the other flags. */
typedef enum setting {
    SETTING_TE,
    SETTING_TR,
    SETTING_FLIP,
    SETTING_VALUES,
    SETTINGS
} setting;

typedef struct setting_kind {
    const char *option, *plural, *example;
    const char *key; /* in a sidecar, or NULL */
    const unit *units;
    unit shown; /* in messages */
    /* For a time: the range in which the longest of a scan lies. */
    double low, high;
} setting_kind;

extern const setting_kind setting_kinds[SETTINGS];

static inline bool setting_needed(unsigned needs, setting which)
{
    return needs >> which & 1;
}

/* A list is empty if its option is absent or not needed. settings_free follows, come what may. */
vramp_status settings_parse(const protocol_options *options, unsigned needs,
                            numbers lists[SETTINGS]);

void settings_free(numbers lists[SETTINGS]);

/* Refuses what no scanner does, with the likely slip. `origin` starts the message. */
vramp_status setting_check(setting which, const numbers *list, const char *origin);

/* From lists that are empty or have `count` values. The caller frees *points. */
vramp_status settings_to_points(const numbers lists[SETTINGS], size_t count, voxfit_point **points);

#endif
