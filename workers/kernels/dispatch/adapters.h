// How operations.c applies the adapters that are set (kernels/adapter.h). Shapes have been checked.
#pragma once

#include "workers/kernels/dispatch/backend.h"

// False if every row belongs to the base model.
bool has_adapters(const Ops *ops);

// The same view of the tensor that replaces a weight, or else the tensor itself.
Tensor adapted(const Ops *ops, Tensor tensor);
Linear adapted_filter(const Ops *ops, const Linear *filter);
Norm adapted_norm(const Ops *ops, const Norm *norm);

// Whether an adapter that is set replaces this norm's parameters. The norm may be NULL.
bool adapters_change_norm(const Ops *ops, const Norm *norm);

// The backend's operations of those names, with each row's adapter.
void linear_with_adapters(Ops *ops, Tensor out, Tensor x, const Linear *linear, Epilogue epilogue);
void project_with_adapters(Ops *ops, Tensor x, const Projection *projections, int count);
void norm_with_adapters(Ops *ops, Tensor out, Tensor x, const Norm *norm, Modulation modulation);
