#pragma once

#include "sampling/filtered_steps.h"
#include "sampling/source.h"

// Draws and figures of one store. Any number of threads may call these at once. They hold the priorities'
// lock while they select steps, and none while they read or decode them. Where valid windows are rare,
// selecting them includes following links.
namespace replaydb {

Batch draw(SamplingContext& store, const Request& request, FilteredSteps* filtered = nullptr);
// What a draw would give if it had picked these live steps.
Batch read_chosen(SamplingContext& store, ReadScope& scope, Request request, std::span<const int64_t> seqs);

Batch gather(SamplingContext& store, ReadScope& scope, Array seqs, const FieldNames& fields,
             const Offsets& offsets = {});

// These move `reading` on to a newer snapshot.
Masses total_masses(SamplingContext& store, ReadScope& scope);
double total_window_mass(SamplingContext& store, ReadScope& scope, const WindowRule& rule);

}  // namespace replaydb
