// `latent drain --node`.
#pragma once

#include "client/connection.h"

Conversation drain_node;
