// Finds a model among the attributes of the module that trained it. Lightning saves `self.model` as model.*, and beside
// it whatever else the module holds: a moving average, a reference model, a loss.
#pragma once

#include "workers/models/family.h"

// Leaves in the model's files one set of weights, under the names that its family knows. Its base must be open. Files
// in which no model can be found are left as they are.
bool attributes_choose(Model *model, Error *error);
