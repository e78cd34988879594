#pragma once

#include "api/adapters.h"
#include "api/connection.h"
#include "sampling/filtered_steps.h"

// Draws and figures of one store. Any number of threads may call these at once. They hold the priorities'
// lock while they select steps, and none while they read or decode them. Where valid windows are rare,
// selecting them includes following links.
namespace replaydb {

Batch draw(Connection& store, const Request& request, FilteredSteps* filtered = nullptr);
// What a draw would give if it had picked these live steps.
Batch read_chosen(Connection& store, ReadScope& scope, Request request, std::span<const int64_t> seqs);
void note_draw(Connection& store, uint64_t samples);
Batch gather(Connection& store, ReadScope& scope, Array seqs, const FieldNames& fields,
             const Offsets& offsets = {});

// These move `reading` on to a newer snapshot.
Masses total_masses(Connection& store, ReadScope& scope);
double total_window_mass(Connection& store, ReadScope& scope, const WindowRule& rule);

Stats stats(Connection& store);

}  // namespace replaydb
