#pragma once

#include "sampling/filtered_steps.h"
#include "sampling/source.h"

// Draws batches from one store, and sums its masses. Any number of threads may call these functions at once.
// They hold a view's lock and the priorities' lock while they select steps, and no lock while they read or
// decode the batch. Where valid windows are rare, selecting them includes following links between rows.
//
// One draw goes this way:
// 1. Sampler (sampler.cpp) checks the arguments, makes a Request, waits for the rate limiters, and calls its
//    Sampler::Source. A store or a view calls draw() below; a mix (mix.cpp) calls its own sources.
// 2. draw() takes a seed, and the ReaderPool lends it a ReadScope with the current snapshot.
// 3. A Selector picks seqs, uniformly or by mass. For sequences, Windows extends them into windows.
// 4. The Gatherer reads the steps into the batch; n_step.h and offsets.h add what comes from other steps.
// If a commit deletes a value that the draw needs, stages 3 and 4 run again on a newer snapshot.
//
// A new way of choosing steps belongs in Selector::draw(). Its options go in Request, and Draw::select() in
// draw.cpp passes them to the Selector. The WindowList draws rare windows from Selector::read_masses(), which
// must describe the same distribution. Code that picks its own seqs, as an epoch does, calls read_chosen().
//
// A new kind of source implements Sampler::Source (source.h), as Handle, ViewSource and Mix do.
namespace replaydb {

// Draws from the view whose steps are `filtered`, or with null from the whole store.
Batch draw(SamplingContext& store, const Request& request, FilteredSteps* filtered = nullptr);
// Returns the batch that a draw would give if it had picked the live steps `seqs`.
Batch read_chosen(SamplingContext& store, ReadScope& scope, Request request, std::span<const int64_t> seqs);

// Reads the steps `seqs`, with no n-step sums or windows. The array becomes the batch's ids.
Batch gather(SamplingContext& store, ReadScope& scope, Array seqs, const FieldNames& fields,
             const Offsets& offsets = {});

// These two functions may move `scope` on to a newer snapshot.
Masses total_masses(SamplingContext& store, ReadScope& scope);
double total_window_mass(SamplingContext& store, ReadScope& scope, const WindowRule& rule);

}  // namespace replaydb
