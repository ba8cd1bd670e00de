#include "workers/engine/guidance.h"

#include <assert.h>

void guidance_mix(Ops *ops, Tensor out, const Tensor *branches, int count, Guidance guidance, int step) {
    assert(step < count && (guidance.weights || count <= 2));
    if (guidance.weights)
        op_axpy(ops, out, step > 0 ? out : (Tensor){0}, branches[step], guidance.weights[step]);
    else if (count == 1)
        op_copy(ops, out, branches[0]);
    else if (step == 0)
        op_axpy(ops, out, branches[0], branches[1], -1);
    else
        op_axpy(ops, out, branches[1], out, guidance.scale);
}
