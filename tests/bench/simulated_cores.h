// Estimates how work splits over more cores than the machine has.
//
// The linker sends the kernels' calls of pool_run here. While cores are simulated, the tasks run on one thread, and
// each one's time goes to whichever core would be free first. Memory bandwidth and waking threads are left out.
#pragma once

// 0 goes back to the real ones.
void simulate_cores(int count);
int cores_in_use(void);

// A clock that leaves out what the other simulated cores would have done meanwhile.
double simulated_seconds(void);
