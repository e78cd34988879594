#pragma once

#include "api/adapters.h"
#include "api/connection.h"
#include "sampling/part.h"

// Draws and figures of one store. Any number of threads may call these at once. They hold the priorities'
// lock while they select steps, and none while they read or decode them. Where valid windows are rare,
// selecting them includes following links.
namespace replaydb {

Batch draw(Connection& store, const Request& request, Part* part = nullptr);
// What a draw would give if it had picked these live steps.
Batch read_chosen(Connection& store, Reading& reading, Request request, std::span<const int64_t> seqs);
void note_draw(Connection& store, uint64_t samples);
Batch gather(Connection& store, Reading& reading, Array seqs, const FieldNames& fields,
             const Offsets& offsets = {});

// These move `reading` on to a newer view.
Masses total_masses(Connection& store, Reading& reading);
double total_window_mass(Connection& store, Reading& reading, const WindowRule& rule);

Stats stats(Connection& store);

}  // namespace replaydb
