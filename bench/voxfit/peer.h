/* The same fit in PyTorch: torch_peer.py, run as a child process. */
#ifndef VRAMP_BENCH_VOXFIT_PEER_H
#define VRAMP_BENCH_VOXFIT_PEER_H

#include "trial.h"

#define REPORT_PEER "PyTorch"

/* In the order in which the peer writes them. On `host` the bytes are 0. */
typedef struct peer_figures {
    double allocated_bytes, reserved_bytes;
    double seconds[REPEATS];
} peer_figures;

/* `r2star` receives a value for each voxel. If it returns false, the peer was reported as skipped
 * or the case as failed. */
bool peer_fit(trial *self, const fit_settings *settings, peer_figures *figures, float *r2star);

#endif
