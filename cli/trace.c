/* Turns rows into events. Memory is 24 bytes an event, and a table of the blocks live at once.
 * Sizes are settled only at the end, since a later row may show what an earlier "4.000" means. */
#include "trace.h"

#include "cell.h"
#include "idmap.h"
#include "trace_header.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <vramp/device.h>

/* A row is at most two events, with a leftover's free, and an event's index has 32 bits. */
#define MAX_LINES INT32_MAX

#define PLAIN_CALL_HANDLE UINT64_MAX

/* Until the end, an ambiguous size carries this bit, which no true size has. */
#define AMBIGUOUS ((uint64_t)1 << 63)

/* A cell, made safe and short enough for a message. */
typedef struct excerpt {
    char text[44];
} excerpt;

typedef struct builder {
    trace_log *log;
    trace_error *error;
    trace_header header;
    size_t capacity; /* of log->events */
    idmap live;      /* from a pointer to the event that allocated it */
    idmap streams;   /* from a handle to its index */
    bool shows_style[CELL_STYLE_DECIMAL_COMMA + 1];
    struct {
        uint64_t line;
        excerpt value;
    } first_ambiguous[CELL_STYLE_DECIMAL_COMMA + 1];
} builder;

typedef enum action {
    ACTION_UNKNOWN,
    ACTION_ALLOCATE,
    ACTION_FREE,
    ACTION_FAILURE
} action;

static excerpt excerpt_of(const char *cell)
{
    excerpt shown = {""};
    size_t length = 0;
    for (; cell[length] && length < sizeof shown.text - sizeof "..."; length++)
        shown.text[length] = (char)(isprint((unsigned char)cell[length]) ? cell[length] : '?');
    if (cell[length])
        memcpy(shown.text + length, "...", sizeof "...");
    return shown;
}

static bool fail_memory(trace_error *error)
{
    error->out_of_memory = true;
    return trace_fail(error, 0, "not enough memory to read the trace");
}

static const char *cell_at(const builder *b, const csv_row *row, trace_column column)
{
    size_t position = b->header.position[column];
    return position < row->count ? row->cells[position] : "";
}

/* Succeeds if a cell's parser found no fault. */
static bool check_cell(builder *b, const csv_row *row, trace_column column, const char *fault)
{
    if (!fault)
        return true;
    const char *name = trace_column_names[column];
    const char *cell = cell_at(b, row, column);
    if (*cell == '\0')
        return trace_fail(b->error, row->line, "the row has no %s", name);
    return trace_fail(b->error, row->line, "%s '%s' %s", name, excerpt_of(cell).text, fault);
}

static bool read_handle(builder *b, const csv_row *row, trace_column column, uint64_t *handle)
{
    return check_cell(b, row, column, cell_parse_handle(cell_at(b, row, column), handle));
}

static bool read_stream(builder *b, const csv_row *row, uint16_t *stream)
{
    uint64_t handle = 0;
    if (!read_handle(b, row, TRACE_COLUMN_STREAM, &handle))
        return false;
    if (handle == (uintptr_t)VRAMP_HANDLE_LEGACY)
        handle = 0;
    uint32_t index =
        handle == PLAIN_CALL_HANDLE ? TRACE_NO_STREAM : idmap_find(&b->streams, handle);
    if (index == IDMAP_ABSENT) {
        if (b->log->stream_count == TRACE_NO_STREAM)
            return trace_fail(b->error, row->line, "more than %d streams", TRACE_NO_STREAM);
        index = (uint32_t)b->log->stream_count++;
        if (!idmap_add(&b->streams, handle, index))
            return fail_memory(b->error);
    }
    *stream = (uint16_t)index;
    return true;
}

static bool read_size(builder *b, const csv_row *row, uint64_t *bytes)
{
    const char *cell = cell_at(b, row, TRACE_COLUMN_SIZE);
    cell_size size;
    if (!check_cell(b, row, TRACE_COLUMN_SIZE, cell_parse_size(cell, &size)))
        return false;
    *bytes = size.ambiguous ? size.bytes | AMBIGUOUS : size.bytes;
    if (!size.ambiguous) {
        b->shows_style[size.style] = true;
    } else if (b->first_ambiguous[size.style].line == 0) {
        b->first_ambiguous[size.style].line = row->line;
        b->first_ambiguous[size.style].value = excerpt_of(cell);
    }
    if (b->shows_style[CELL_STYLE_DECIMAL_POINT] && b->shows_style[CELL_STYLE_DECIMAL_COMMA])
        return check_cell(b, row, TRACE_COLUMN_SIZE,
                          "is ambiguous: an earlier size uses '.' and ',' the other way round; "
                          "write sizes as plain digits");
    return true;
}

static bool push_event(builder *b, trace_event event)
{
    trace_log *log = b->log;
    if (log->event_count == b->capacity) {
        size_t capacity = b->capacity ? 2 * b->capacity : 1024;
        trace_event *events = reallocarray(log->events, capacity, sizeof *events);
        if (!events)
            return fail_memory(b->error);
        log->events = events;
        b->capacity = capacity;
    }
    log->events[log->event_count++] = event;
    return true;
}

static bool add_allocation(builder *b, const csv_row *row, uint64_t pointer)
{
    trace_event event = {.block = (uint32_t)b->log->block_count++, .line = (uint32_t)row->line};
    if (!read_size(b, row, &event.bytes) || !read_stream(b, row, &event.stream))
        return false;
    event.alloc_stream = event.stream;
    if (pointer == 0) {
        if (event.bytes == 0)
            return push_event(b, event);
        return trace_fail(b->error, row->line,
                          "allocate gives a null pointer, but its size is not 0");
    }
    uint32_t earlier = idmap_find(&b->live, pointer);
    if (earlier != IDMAP_ABSENT)
        return trace_fail(b->error, row->line,
                          "allocate of pointer 0x%" PRIx64
                          ", which is still live from line %" PRIu32,
                          pointer, b->log->events[earlier].line);
    if (!idmap_add(&b->live, pointer, (uint32_t)b->log->event_count))
        return fail_memory(b->error);
    return push_event(b, event);
}

/* The row's size is not used: some callers free with 0, or with a rounded size. */
static bool add_free(builder *b, const csv_row *row, uint64_t pointer)
{
    if (pointer == 0)
        return true;
    uint16_t stream = 0;
    if (!read_stream(b, row, &stream))
        return false;
    uint32_t allocation = idmap_take(&b->live, pointer);
    if (allocation == IDMAP_ABSENT)
        return trace_fail(b->error, row->line,
                          "free of unknown pointer 0x%" PRIx64
                          ", which was never allocated or is freed already",
                          pointer);
    trace_event event = b->log->events[allocation];
    event.line = (uint32_t)row->line;
    event.stream = stream;
    event.is_free = true;
    return push_event(b, event);
}

static action parse_action(const char *cell)
{
    if (strcasecmp(cell, "allocate") == 0)
        return ACTION_ALLOCATE;
    /* RMM writes "free", but its manual shows "deallocate". */
    if (strcasecmp(cell, "free") == 0 || strcasecmp(cell, "deallocate") == 0)
        return ACTION_FREE;
    return strcasecmp(cell, "allocate failure") == 0 ? ACTION_FAILURE : ACTION_UNKNOWN;
}

/* A stray separator shifts the cells after it, and 4,096 would be read as 4. Extra empty cells are
 * harmless, unless what follows the size looks like the rest of it. */
static bool has_shifted_cells(const trace_header *header, const csv_row *row, size_t filled)
{
    if (row->count <= header->width)
        return false;
    const char *after_size = row->cells[header->position[TRACE_COLUMN_SIZE] + 1];
    return filled > header->width || (header->separator == ',' && strlen(after_size) == 3 &&
                                      strspn(after_size, "0123456789") == 3);
}

static bool add_row(builder *b, const csv_row *row)
{
    size_t width = row->count;
    while (width > 0 && *row->cells[width - 1] == '\0')
        width--;
    if (width == 0)
        return true;
    action kind = parse_action(cell_at(b, row, TRACE_COLUMN_ACTION));
    if (kind == ACTION_UNKNOWN && (*row->cells[0] == '#' || trace_header_repeats(&b->header, row)))
        return true;
    if (row->line > MAX_LINES)
        return trace_fail(b->error, row->line, "the trace has too many lines");
    if (has_shifted_cells(&b->header, row, width))
        return trace_fail(b->error, row->line,
                          "the row has %zu cells, but the header has %zu; a cell that contains the "
                          "separator needs quotes",
                          row->count, b->header.width);
    if (kind == ACTION_UNKNOWN)
        return check_cell(b, row, TRACE_COLUMN_ACTION,
                          "is unknown; expected allocate, free or allocate failure");
    if (kind == ACTION_FAILURE) {
        b->log->failure_count++;
        return true;
    }
    uint64_t pointer = 0;
    if (!read_handle(b, row, TRACE_COLUMN_POINTER, &pointer))
        return false;
    return kind == ACTION_FREE ? add_free(b, row, pointer) : add_allocation(b, row, pointer);
}

static bool add_rows(builder *b, csv_reader *csv)
{
    csv_row row;
    for (; csv_peek(csv, b->header.separator, &row) == CSV_ROW; csv_consume(csv))
        if (!add_row(b, &row))
            return false;
    return !row.fault || trace_fail(b->error, row.line, "%s", row.fault);
}

static int compare_blocks(const void *left, const void *right)
{
    uint32_t a = ((const trace_event *)left)->block;
    uint32_t b = ((const trace_event *)right)->block;
    return (a > b) - (a < b);
}

static bool add_leftovers(builder *b)
{
    trace_log *log = b->log;
    size_t first = log->event_count;
    uint32_t allocation = 0;
    for (size_t cursor = 0; idmap_next(&b->live, &cursor, &allocation);) {
        trace_event event = log->events[allocation];
        event.line = 0;
        event.is_free = true;
        if (!push_event(b, event))
            return false;
    }
    log->leftover_count = log->event_count - first;
    if (log->leftover_count > 0)
        qsort(log->events + first, log->leftover_count, sizeof *log->events, compare_blocks);
    return true;
}

/* Decides what an ambiguous size is divided by: 1 if its mark groups thousands, else 1000. */
static bool choose_divisor(builder *b, uint64_t *divisor)
{
    const cell_style point = CELL_STYLE_DECIMAL_POINT;
    const cell_style comma = CELL_STYLE_DECIMAL_COMMA;
    cell_style assumed = b->first_ambiguous[point].line ? point : comma;
    cell_style other = assumed == point ? comma : point;
    if (b->first_ambiguous[assumed].line == 0)
        return true;
    /* Where the comma is the decimal mark, spreadsheets separate cells with something else. */
    if (assumed == point && b->header.separator == ',' && !b->shows_style[comma])
        b->shows_style[point] = true;
    if (!(b->shows_style[point] || b->shows_style[comma]) || b->first_ambiguous[other].line)
        return trace_fail(b->error, b->first_ambiguous[assumed].line,
                          "Size '%s' is ambiguous: the zeros may be thousands or decimals; write "
                          "sizes as plain digits",
                          b->first_ambiguous[assumed].value.text);
    *divisor = b->shows_style[assumed] ? 1 : 1000;
    return true;
}

static bool settle_sizes(builder *b)
{
    uint64_t divisor = 1;
    if (!choose_divisor(b, &divisor))
        return false;
    uint64_t live = 0;
    for (size_t i = 0; i < b->log->event_count; i++) {
        trace_event *event = &b->log->events[i];
        if (event->bytes & AMBIGUOUS)
            event->bytes = (event->bytes & ~AMBIGUOUS) / divisor;
        live = event->is_free ? live - event->bytes : live + event->bytes;
        if (live > INT64_MAX)
            return trace_fail(b->error, event->line, "the live blocks' total size is too large");
        if (live > b->log->peak_live_bytes)
            b->log->peak_live_bytes = live;
    }
    return true;
}

bool trace_read(const char *path, trace_log *log, trace_error *error)
{
    *log = (trace_log){0};
    *error = (trace_error){0};
    csv_reader *csv = csv_open(path);
    if (!csv)
        return errno == ENOMEM ? fail_memory(error) : trace_fail(error, 0, "%s", strerror(errno));
    builder b = {.log = log, .error = error};
    bool ok = trace_header_find(csv, &b.header, error) && add_rows(&b, csv) && add_leftovers(&b) &&
              settle_sizes(&b);
    csv_close(csv);
    idmap_release(&b.live);
    idmap_release(&b.streams);
    if (!ok)
        trace_release(log);
    return ok;
}

void trace_release(trace_log *log)
{
    free(log->events);
    *log = (trace_log){0};
}
