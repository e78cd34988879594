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
// 4. The Gatherer reads the steps into the batch; n_step.h and offsets.h have it read further steps.
// The batch's `ids` hold seqs until stage 4, and its `weights` hold masses until the end of stage 3. If a
// commit deletes a value that the draw needs, stages 3 and 4 run again on a newer snapshot. Beside a fast
// writer they do so for smaller pieces of the batch.
//
// To add a way of choosing steps, put its options in Request, and have Draw::select() in draw.cpp pass them
// to the Selector.
// - If it draws from a subset of the steps, give the Selector other Members, with an identity of their own.
//   With priorities, the tree must have masses for those members only.
// - If it weighs the steps differently, give the Selector another MassTree, as a view does with ViewMasses.
//   Draw::end_selection() must then turn the masses into weights, as it does under priority_alpha.
// - If it picks its own seqs, as an epoch does, call read_chosen().
// total_masses() must agree, since it decides the share of a shard, and of a source in a mix without shares.
//
// A new kind of source implements Sampler::Source (source.h), as Handle, ViewSource and Mix do.
namespace replaydb {

// Draws from the view whose steps are `filtered`, or with null from the whole store.
Batch draw(SamplingContext& context, const Request& request, FilteredSteps* filtered = nullptr);
// Returns the batch that a draw would give if it had picked the live steps `seqs`. The array is used up.
Batch read_chosen(SamplingContext& context, ReadScope& scope, Request request, Array seqs);

// Returns the masses of the steps that `request` draws from, or if it has a length, of the valid windows.
// This may move `scope` on to a newer snapshot.
Masses total_masses(SamplingContext& context, ReadScope& scope, const Request& request = {},
                    FilteredSteps* filtered = nullptr);

}  // namespace replaydb
