#pragma once

#include "replaydb/batch.h"
#include "replaydb/episode.h"
#include "replaydb/error.h"
#include "replaydb/field.h"
#include "replaydb/maintenance.h"
#include "replaydb/sampler.h"
#include "replaydb/store.h"
#include "replaydb/units.h"
