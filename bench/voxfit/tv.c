/* Adam with 3D total variation, unsplit, beside the same fit in PyTorch. */
#include <stdlib.h>

#include "cases.h"
#include "peer.h"

#define SPEED_TARGET 20.0   /* times the peer's */
#define MEMORY_TARGET 0.25  /* of the peer's */
#define MOST_DIFFERENCE 5.0 /* percent of the map's spread; more, and it is not the same fit */

static const report_unit percent_of_spread = {"% of s.d.", 3, false};

static void peer_rows(const trial *self, const char *name, double peer, double share,
                      const report_unit *unit)
{
    rig_row(&self->on, name, REPORT_PEER, peer, unit);
    rig_row(&self->on, name, REPORT_TARGET, share * peer, unit);
}

static double standard_deviation(const float *values, size_t count)
{
    double mean = 0, squares = 0;
    for (size_t i = 0; i < count; i++)
        mean += values[i] / (double)count;
    for (size_t i = 0; i < count; i++)
        squares += (values[i] - mean) * (values[i] - mean);
    return sqrt(squares / (double)count);
}

static void compare_with_peer(trial *self, const fit_settings *settings, const float *ours)
{
    const size_t voxels = self->input.voxels;
    float *theirs = measure_calloc(voxels, sizeof *theirs);
    peer_figures peer;
    if (peer_fit(self, settings, &peer, theirs)) {
        peer_rows(self, "tv", measure_median(peer.seconds, REPEATS), 1 / SPEED_TARGET,
                  &trial_seconds);
        if (peer.reserved_bytes > 0) {
            peer_rows(self, "tv/held", peer.reserved_bytes / MIB, MEMORY_TARGET, &trial_mebibytes);
            peer_rows(self, "tv/live", peer.allocated_bytes / MIB, MEMORY_TARGET, &trial_mebibytes);
        }
        const double difference =
            100 * trial_rms_difference(ours, theirs, voxels) / standard_deviation(ours, voxels);
        rig_row(&self->on, "tv/difference", REPORT_OURS, difference, &percent_of_spread);
        rig_row(&self->on, "tv/difference", REPORT_TARGET, MOST_DIFFERENCE, &percent_of_spread);
        if (!(difference <= MOST_DIFFERENCE))
            rig_fail(&self->on, REPORT_PEER, "its R2* map is not ours");
    }
    free(theirs);
}

void case_tv(bench *run)
{
    trial self;
    if (!trial_open(&self, run, "tv", &trial_1mm))
        return;
    const fit_settings settings = trial_tv_settings(&self, run->quick ? 100 : 1000);
    timed_fit ours;
    if (trial_fit(&self, "tv", &settings, TRIAL_REPEATED, &ours)) {
        rig_row(&self.on, "tv", REPORT_OURS, ours.seconds, &trial_seconds);
        rig_row(&self.on, "tv/first", REPORT_OURS, ours.first_seconds, &trial_seconds);
        rig_row(&self.on, "tv/held", REPORT_OURS, (double)ours.held_bytes / MIB, &trial_mebibytes);
        rig_row(&self.on, "tv/live", REPORT_OURS, (double)ours.live_bytes / MIB, &trial_mebibytes);
        compare_with_peer(&self, &settings, ours.result.maps[0].values);
    }
    fit_result_free(&ours.result);
    trial_close(&self);
}
