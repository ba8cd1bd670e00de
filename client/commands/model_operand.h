// `latent run MODEL [PROMPT]`, which is how other tools name a model.
#pragma once

#include "client/base/arguments.h"

// If the first operand names a model, moves it to --model. For a model whose first task is `ask`, the command then
// becomes `ask`, or `chat` on a terminal if there is no prompt.
bool model_operand_take(Arguments *arguments, Error *error);
