/* How each volume gets its echo time, TR and flip angle: lists, units, sidecars and file order. */
#include "images.h"

#include <string.h>

/* One field of each point, as text: in milliseconds, degrees, or as it is. */
static const char *listed(size_t offset, double scale)
{
    static char text[512];
    int length = 0;
    for (size_t v = 0; v < got.count; v++) {
        float value;
        memcpy(&value, (const char *)&got.points[v] + offset, sizeof value);
        length += snprintf(text + length, sizeof text - (size_t)length, " %.5g", value * scale);
    }
    return text + 1;
}
#define ASSERT_TE(text) assert_string_equal(listed(offsetof(voxfit_point, te), 1e3), text)
#define ASSERT_TR(text) assert_string_equal(listed(offsetof(voxfit_point, tr), 1e3), text)
#define ASSERT_FLIP(text)                                                                          \
    assert_string_equal(listed(offsetof(voxfit_point, flip), 180 / M_PI), text)

static vramp_status invent(unsigned needs, protocol_options options)
{
    scan_free(&got);
    return protocol_invent(&options, needs, &got.points, &got.count);
}

static vramp_status echoes(const char *list)
{
    return invent(VOXFIT_TE, (protocol_options){.te = list});
}

/* Its signal falls with the echo, and tells which it is. */
static void write_echo(const char *stem, int echo, const char *sidecar)
{
    char name[64];
    snprintf(name, sizeof name, "%s.nii", stem);
    IMAGE(name, .level = -echo);
    snprintf(name, sizeof name, "%s.json", stem);
    if (sidecar)
        scratch_text(name, sidecar);
}

static void assert_read_in_order(const char *expected)
{
    char text[128];
    int length = 0;
    for (size_t v = 0; v < got.count; v++)
        length += snprintf(text + length, sizeof text - (size_t)length, " %g",
                           1000 - got.signal[v * got.voxels]);
    assert_string_equal(text + 1, expected);
}

static void lists_are_read_as_people_type_them(void **state)
{
    (void)state;
    static const char *const lists[] = {
        "4,8,12ms",          "4ms,8ms,12ms",      "4, 8, 12 ms",
        "4 8 12 MS",         "[4. 8. 12.]ms",     "4;8;12msec",
        "4:4:12ms",          "4:4:15ms",          "4,8:4:12ms",
        "4e-3,.008,0.012s",  "4000,8000,12000µs", "4ms,0.008s,12000us",
        "4\r\n8\r\n12 ms\r", "\ufeff4,8,12ms",    "4,\u00a08,12\u2009ms",
    };
    for (size_t i = 0; i < COUNT_OF(lists); i++) {
        OK(echoes(lists[i]));
        ASSERT_TE("4 8 12");
    }
    OK(echoes("2.3:2.3:18.4ms"));
    ASSERT_TE("2.3 4.6 6.9 9.2 11.5 13.8 16.1 18.4");
    OK(invent(VOXFIT_VALUES, (protocol_options){.values = "1:-1:-1"}));
    assert_string_equal(listed(offsetof(voxfit_point, value), 1), "1 0 -1");
}

static void bad_lists_are_refused(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"", "expected a number"},         {"4,,8ms", "expected a number"},
        {"4-12ms", "expected a number"},   {"4.8.12ms", "expected a number"},
        {"4,nan", "expected a number"},    {"0x4ms", "expected a number"},
        {"4:4:", "expected a number"},     {"4:12ms", "first:step:last"},
        {"4:0:12ms", "first:step:last"},   {"12:4:4ms", "first:step:last"},
        {"4,8min", "'min' is not a unit"}, {"1:1e-9:2ms", "more than 32767"},
        {"-4,8ms", "cannot be -4 ms"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++)
        REFUSED(echoes(cases[i][0]), "--te", cases[i][1]);
}

static void i3_times_in_the_wrong_unit_are_refused(void **state)
{
    (void)state;
    REFUSED(echoes("4,8,12s"), "--te", "too long", "was 12ms meant?");
    REFUSED(echoes("0.004,0.008ms"), "--te", "too short", "was 0.008s meant?");
    REFUSED(invent(SPOILED, (protocol_options){"4ms", "25s", "6,21", NULL}), "--tr", "25ms meant");
    REFUSED(invent(SPOILED, (protocol_options){"1s", "25ms", "6,21", NULL}), "not shorter than");
    write_echo("e1", 1, "{\"EchoTime\": 0.004}");
    write_echo("e2", 2, "{\"EchoTime\": 8}");
    REFUSED(READ("e1.nii e2.nii", .needs = VOXFIT_TE), "e2.json", "in seconds", "was 8ms meant?");
    OK(echoes("50,400us"));
    ASSERT_TE("0.05 0.4");
}

static void i3_a_missing_unit_is_inferred_only_if_one_fits(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"4,8", "as ms"}, {"0.004,0.008", "as s"}, {"4000,8000", "as us"}};
    IMAGE("a.nii", .volumes = 2);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        OK(READ("a.nii", .protocol.te = cases[i][0]));
        ASSERT_TE("4 8");
        assert_contains(notes, cases[i][1]);
    }
    REFUSED(echoes("0.5,1.5"), "could be in ms or in s");
    REFUSED(echoes("1e7,2e7"), "not echo times");
}

static void flip_angles_are_in_degrees(void **state)
{
    (void)state;
    OK(invent(SPOILED, (protocol_options){"4,8ms", "20,25ms", "0.1,0.5rad", NULL}));
    ASSERT_TE("4 8 4 8");
    ASSERT_TR("20 20 25 25");
    ASSERT_FLIP("5.7296 5.7296 28.648 28.648");
    REFUSED(invent(SPOILED, (protocol_options){"4ms", "25ms", "0.1,0.5", NULL}), "like radians");
    REFUSED(invent(SPOILED, (protocol_options){"4ms", "25ms", "6,200", NULL}), "cannot be 200");
    REFUSED(invent(SPOILED, (protocol_options){"4ms", "25ms", NULL, NULL}), "needs flip angles");
    REFUSED(invent(SPOILED, (protocol_options){"4ms", "20,25ms", "6,9,21", NULL}), "--tr has 2");
}

static void i3_echo10_is_read_after_echo2(void **state)
{
    (void)state;
    write_echo("echo1", 1, NULL);
    write_echo("echo2", 2, NULL);
    write_echo("echo10", 10, NULL);
    /* Shells differ, by their locale, in where echo1 goes. */
    static const char *const globs[] = {"echo1.nii echo10.nii echo2.nii",
                                        "echo10.nii echo1.nii echo2.nii"};
    for (size_t i = 0; i < COUNT_OF(globs); i++) {
        OK(READ(globs[i], .protocol.te = "2,4,20ms"));
        assert_read_in_order("1 2 10");
        assert_contains(got.files[2], "echo10.nii");
        assert_contains(notes, "in the order of their numbers");
    }
    OK(READ(globs[0], .protocol.te = "2,20,4ms"));
    assert_read_in_order("1 10 2");
    assert_string_equal(notes, "");
    OK(READ("echo10.nii echo2.nii echo1.nii", .protocol.te = "2,4,20ms")); /* no shell's order */
    assert_read_in_order("10 2 1");
    assert_contains(notes, "the signal rises with echo time");
}

static void i3_each_series_is_ordered_by_itself(void **state)
{
    (void)state;
    write_echo("fa21_e2", 2, NULL);
    write_echo("fa21_e10", 10, NULL);
    write_echo("fa6_e2", 102, NULL);
    write_echo("fa6_e10", 110, NULL);
    const char *glob = "fa21_e10.nii fa21_e2.nii fa6_e10.nii fa6_e2.nii";
    OK(READ(glob, SPOILED_AT("4,20ms", "25ms", "21,6")));
    assert_read_in_order("2 10 102 110");
    ASSERT_FLIP("21 21 6 6");
    assert_null(strstr(notes, "warning"));
    OK(READ(glob, SPOILED_AT("4,20ms", "25ms", "6,21")));
    assert_contains(notes, "warning: --flip gives 6 to");
}

static void lists_are_spread_over_series(void **state)
{
    (void)state;
    IMAGE("2.nii", .volumes = 2);
    IMAGE("3.nii", .volumes = 3);
    IMAGE("4.nii", .volumes = 4);
    IMAGE("6.nii", .volumes = 6);
    OK(READ("4.nii", SPOILED_AT("4,8ms", "20,25ms", "6,21")));
    ASSERT_TE("4 8 4 8");
    ASSERT_TR("20 20 25 25");
    ASSERT_FLIP("6 6 21 21");
    for (int v = 0; v < 4; v++)
        assert_true(got.points[v].index == v && got.points[v].new_series == (v % 2 == 0));
    OK(READ("4.nii", SPOILED_AT("4,8ms", "25ms", "6,21,6,21")));
    ASSERT_TE("4 4 8 8");
    OK(READ("6.nii", SPOILED_AT("4,8ms", "25ms", "6,21,6")));
    ASSERT_TE("4 8 4 8 4 8");
    OK(READ("3.nii 2.nii", SPOILED_AT("4,8,12,4,8ms", "25ms", "6,21")));
    ASSERT_FLIP("6 6 6 21 21");
}

static void counts_that_do_not_match_are_refused(void **state)
{
    (void)state;
    IMAGE("pd.nii", .volumes = 4);
    IMAGE("t1.nii", .volumes = 2);
    IMAGE("all.nii", .volumes = 6);
    REFUSED(READ("pd.nii", .protocol.te = "4,8,12ms"), "3 echo times", "pd.nii", "4 volumes");
    REFUSED(READ("pd.nii", .protocol.te = "4,8ms"), "2 echo times", "pd.nii", "4 volumes");
    REFUSED(READ("pd.nii t1.nii", .protocol.te = "4,8ms"), "pd.nii to", "t1.nii have 6 volumes");
    REFUSED(READ("pd.nii t1.nii", SPOILED_AT("2:2:8ms", "25ms", "6,21")), "4 echo times",
            "t1.nii has 2 volumes");
    /* Twice three is six, but neither series has three. */
    REFUSED(READ("pd.nii t1.nii", SPOILED_AT("2,4,6ms", "25ms", "6,21")), "3 echo times",
            "pd.nii has 4 volumes");
    REFUSED(READ("all.nii", SPOILED_AT("2,4,6,8,2,4ms", "25ms", "6,21")), "--flip",
            "start again after 4");
    REFUSED(READ("pd.nii", SPOILED_AT("2,4ms", "25ms", "6,9,21")), "3 flip angles", "pd.nii",
            "4 volumes");
    REFUSED(READ("pd.nii", .needs = VOXFIT_TE), "no echo times for", "pd.nii", "pd.json");
}

#define SIDECAR(te, flip)                                                                          \
    "{\"EchoTime\": " #te ", \"FlipAngle\": " #flip ", \"RepetitionTime\": 0.025}"

static const char *write_bids_scan(void)
{
    write_echo("echo-1_flip-1", 1, SIDECAR(0.00492, 6));
    write_echo("echo-1_flip-2", 101, SIDECAR(0.00492, 21));
    write_echo("echo-2_flip-1", 2, SIDECAR(0.008, 6));
    write_echo("echo-2_flip-2", 102, SIDECAR(8e-3, 21.0));
    return "echo-1_flip-1.nii echo-1_flip-2.nii echo-2_flip-1.nii echo-2_flip-2.nii";
}

static void sidecars_give_the_settings_and_the_order(void **state)
{
    (void)state;
    OK(READ(write_bids_scan(), .needs = SPOILED));
    assert_read_in_order("1 2 101 102");
    ASSERT_TE("4.92 8 4.92 8");
    ASSERT_TR("25 25 25 25");
    ASSERT_FLIP("6 6 21 21");
    assert_contains(got.files[1], "echo-2_flip-1");
    OK(READ("echo-2_flip-1.nii echo-1_flip-1.nii", .needs = VOXFIT_TE));
    assert_read_in_order("1 2");
    OK(READ("echo-2_flip-1.nii echo-1_flip-1.nii", .protocol.te = "4.92,8ms"));
    assert_read_in_order("1 2");
    ASSERT_TE("4.92 8");
}

static void options_must_agree_with_sidecars(void **state)
{
    (void)state;
    const char *files = write_bids_scan();
    OK(READ(files, SPOILED_AT("4.9,8ms", "25ms", NULL)));
    ASSERT_TE("4.9 4.9 8 8");
    REFUSED(READ(files, .needs = SPOILED, .protocol.te = "4.92,9ms"), "--te gives 9 ms",
            "echo-2_flip-1.json says 8 ms", "--no-sidecars");
    REFUSED(READ(files, .needs = SPOILED, .protocol.tr = "30ms"), "--tr gives 30 ms", "says 25 ms");
    REFUSED(READ(files, .needs = SPOILED, .protocol.flip = "6,21"), "--flip gives 6 degrees",
            "echo-1_flip-2.json says 21");
    OK(READ(files, SPOILED_AT("3,9ms", "30ms", "5,20"), .no_sidecars = true));
    ASSERT_TE("3 9 3 9");
    scratch_remove("echo-2_flip-2.json");
    REFUSED(READ(files, .needs = VOXFIT_TE), "no echo times for", "echo-2_flip-2.nii");
}

static void a_4d_file_has_a_list_or_one_value(void **state)
{
    (void)state;
    IMAGE("a.nii.gz", .volumes = 2);
    scratch_text("a.json", "{\"EchoTime\": [0.004, 0.008], \"FlipAngle\": 6, "
                           "\"RepetitionTime\": 3, \"RepetitionTimeExcitation\": 0.02}");
    OK(READ("a.nii.gz", .needs = SPOILED));
    ASSERT_TE("4 8");
    ASSERT_TR("20 20");
    scratch_text("a.json", "{\"EchoTime\": 0.008, \"FlipAngle\": \"not needed\"}");
    OK(READ("a.nii.gz", .protocol.te = "4,8ms"));
    ASSERT_TE("4 8");
    REFUSED(READ("a.nii.gz", .protocol.te = "4,9ms"), "a.json says 8 ms");
    OK(READ("a.nii.gz", .needs = VOXFIT_TE));
    ASSERT_TE("8 8");
    assert_contains(notes, "a.json has one EchoTime for all 2 volumes");
}

static void sidecars_are_read_as_editors_save_them(void **state)
{
    (void)state;
    static const char text[] = "{\r\n\t\"InstitutionName\": \"Universit\xe4t\",\r\n"
                               "\t\"EchoTime\": [0.004, 0.008]\r\n}\r\n";
    static const char *const marks[] = {"", "\xef\xbb\xbf", "\xff\xfe", "\xfe\xff"};
    IMAGE("a.nii", .volumes = 2);
    for (size_t form = 0; form < COUNT_OF(marks); form++) {
        char bytes[2 * sizeof text + 4] = "";
        size_t size = (size_t)snprintf(bytes, sizeof bytes, "%s", marks[form]);
        for (const char *c = text; *c; c++, size += form < 2 ? 1 : 2)
            bytes[size + (form == 3)] = *c;
        scratch_bytes("a.json", bytes, size);
        OK(READ("a.nii", .needs = VOXFIT_TE));
        ASSERT_TE("4 8");
    }
}

static void broken_sidecars_are_refused_or_passed_over_on_request(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"{\n\"EchoTime\": 0.004,\n}", "line 3"},
        {"", "line 1"},
        {"[]", "not a JSON object"},
        {"{\"EchoTime\": \"0.004\"}", "EchoTime must be a number"},
        {"{\"EchoTime\": [0.004, 0.008, 0.012]}", "lists 3 echo times"},
    };
    IMAGE("a.nii", .volumes = 2);
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        scratch_text("a.json", cases[i][0]);
        REFUSED(READ("a.nii", .protocol.te = "4,8ms"), "a.json", cases[i][1], "--no-sidecars");
        OK(READ("a.nii", .protocol.te = "4,8ms", .no_sidecars = true));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(lists_are_read_as_people_type_them),
        TEST(bad_lists_are_refused),
        TEST(i3_times_in_the_wrong_unit_are_refused),
        TEST(i3_a_missing_unit_is_inferred_only_if_one_fits),
        TEST(flip_angles_are_in_degrees),
        TEST(i3_echo10_is_read_after_echo2),
        TEST(i3_each_series_is_ordered_by_itself),
        TEST(lists_are_spread_over_series),
        TEST(counts_that_do_not_match_are_refused),
        TEST(sidecars_give_the_settings_and_the_order),
        TEST(options_must_agree_with_sidecars),
        TEST(a_4d_file_has_a_list_or_one_value),
        TEST(sidecars_are_read_as_editors_save_them),
        TEST(broken_sidecars_are_refused_or_passed_over_on_request),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
