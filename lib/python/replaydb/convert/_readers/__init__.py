"""A module for each layout that a library defines. A file that no module recognises goes to `arrays`.

A module for HDF5, .npz or Zarr files has `NAME`, `recognises(file)` and `tables(file, job)`, which takes arrays out of
a `Container` and yields a `Table` for each run of consecutive steps. The others read a path, and yield blocks of steps.
"""
