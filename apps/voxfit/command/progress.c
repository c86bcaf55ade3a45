#include "command/progress.h"

#include "clock.h"
#include "output.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

static struct {
    const char *label; /* NULL if there is no bar */
    bool may_end_early, terminal, finished;
    double start, next; /* when it began, and may be shown again */
    int drawn;          /* columns of the terminal's line */
} bar;

void progress_begin(const char *label, bool may_end_early)
{
    progress_end();
    const char *kind = getenv("TERM");
    bar.label = label;
    bar.may_end_early = may_end_early;
    bar.terminal = isatty(STDERR_FILENO) && !(kind && strcmp(kind, "dumb") == 0);
    bar.finished = false;
    bar.start = clock_seconds();
    bar.next = bar.start + (bar.terminal ? 0 : 2);
    progress_show(0);
}

static void describe(char *text, size_t size, double fraction, double elapsed)
{
    int used = snprintf(text, size, "%d%%", (int)(100 * fraction));
    if (fraction <= 0 || (fraction < 1 && elapsed < 0.5))
        return;
    bool done = fraction >= 1;
    double seconds = done ? elapsed : fmin(ceil(elapsed * (1 - fraction) / fraction), 1e9);
    long whole = lround(seconds);
    char time[48];
    if (whole < 60)
        snprintf(time, sizeof time, "%.*f s", done, seconds);
    else if (whole < 3600)
        snprintf(time, sizeof time, "%ld min %ld s", whole / 60, whole % 60);
    else
        snprintf(time, sizeof time, "%ld h %ld min", whole / 3600, whole / 60 % 60);
    snprintf(text + used, size - (size_t)used,
             done                ? " in %s"
             : bar.may_end_early ? ", up to %s left"
                                 : ", %s left",
             time);
}

/* A line that wrapped could not be drawn over, so in a narrow window the bar shrinks. */
static void draw(double fraction, const char *text)
{
    static const char full[] = "##############################",
                      empty[] = "..............................";
    struct winsize window = {0};
    int columns =
        ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col ? window.ws_col : 80;
    int room = columns - (int)(strlen(bar.label) + sizeof " [] 99%, up to 59 min 59 s left");
    int width = (int)fmax(fmin(room, sizeof full - 1), 0), filled = (int)(fraction * width);
    char line[256];
    snprintf(line, sizeof line, "%s [%.*s%.*s] %s", bar.label, filled, full, width - filled, empty,
             text);
    int cover = bar.drawn < columns ? bar.drawn : columns - 1;
    bar.drawn = fprintf(stderr, "\r%-*.*s", cover, columns - 1, line) - 1;
}

void progress_show(double fraction)
{
    if (!bar.label || bar.finished)
        return;
    double time = clock_seconds(), elapsed = time - bar.start;
    bar.finished = fraction >= 1;
    if (time < bar.next && !bar.finished)
        return;
    /* The log of a long fit gets a line a minute. */
    bar.next = time + (bar.terminal ? 0.1 : fmin(fmax(elapsed / 10, 3), 60));
    fraction = fmin(fmax(fraction, 0), 1);
    char text[80];
    describe(text, sizeof text, fraction, elapsed);
    if (bar.terminal)
        draw(fraction, text);
    else
        cli_note("%s %s", bar.label, text);
}

void progress_end(void)
{
    if (bar.drawn > 0)
        fputc('\n', stderr);
    bar.label = NULL;
    bar.drawn = 0;
}
