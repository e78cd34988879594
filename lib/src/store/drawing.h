#pragma once

#include "store/adapters.h"
#include "store/connection.h"

// Draws and figures of one store. Any number of threads may call these at once. They hold the priorities'
// lock while they select steps, and none while they read or decode them. Where valid windows are rare,
// selecting them includes following links.
namespace replaydb {

Batch draw(Connection& store, const Request& request);
Batch gather(Connection& store, Reading& reading, Array seqs, const FieldNames& fields);

// These move `reading` on to a newer view.
Masses total_masses(Connection& store, Reading& reading);
double total_window_mass(Connection& store, Reading& reading, const WindowRule& rule);

Stats stats(Connection& store);

}  // namespace replaydb
