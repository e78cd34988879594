#pragma once

#include "support/random_bytes.h"
#include "support/stacked_steps.h"
#include "support/with_directory.h"
