#include "files/protocol.h"

#include "files/settings.h"

/* How many values two lists that go together have: each has that many, or at most one. */
static vramp_status common_count(const numbers *lists, setting a, setting b, size_t *count)
{
    size_t m = lists[a].count, n = lists[b].count;
    if (m > 1 && n > 1 && m != n)
        return BAD_INPUT("%s has %zu values, but %s has %zu", setting_kinds[a].option, m,
                         setting_kinds[b].option, n);
    *count = m > 1 ? m : n > 1 ? n : 1;
    return VRAMP_OK;
}

static vramp_status cross(numbers *lists, unsigned needs, voxfit_point **points, size_t *count)
{
    size_t echoes, series;
    TRY(common_count(lists, SETTING_TE, SETTING_VALUES, &echoes));
    TRY(common_count(lists, SETTING_TR, SETTING_FLIP, &series));
    *count = echoes * series;
    if (*count > MOST_NUMBERS)
        return BAD_INPUT("that makes %zu volumes; the most is %d", *count, MOST_NUMBERS);
    for (setting s = 0; s < SETTINGS; s++) {
        const setting_kind *kind = &setting_kinds[s];
        numbers *list = &lists[s];
        if (!setting_needed(needs, s))
            continue;
        if (!list->count)
            return BAD_INPUT("the model needs %s, as in %s %s", kind->plural, kind->option,
                             kind->example);
        size_t repeats = s == SETTING_TR || s == SETTING_FLIP ? echoes : 1;
        for (size_t i = *count; i-- > 0;) /* backwards, to do it in place */
            list->at[i] = list->at[i / repeats % list->count];
        list->count = *count;
    }
    return settings_to_points(lists, *count, points);
}

vramp_status protocol_invent(const protocol_options *options, unsigned needs, voxfit_point **points,
                             size_t *count)
{
    *points = NULL;
    numbers lists[SETTINGS];
    vramp_status status = settings_parse(options, needs, lists);
    if (status == VRAMP_OK)
        status = cross(lists, needs, points, count);
    settings_free(lists);
    return status;
}
