"""A module for each layout that a library defines. What none of them recognises goes to the general reader.

One for HDF5 or .npz files has `NAME`, `recognises(file)` and `recordings(file, job)`, which yields the columns of each
run of consecutive steps. Their rows line up as D4RL's do. The others read a path, and yield blocks of steps.
"""
