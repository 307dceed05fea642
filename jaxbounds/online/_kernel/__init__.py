"""The simulator as one GPU kernel, in which a thread, or a group of lanes, simulates one run.

A round is traced for a single run, from the same policy and environment that XLA would run.
`partition` splits that trace by how often each part changes. `scalars` rewrites each part as scalar
arithmetic on the lazy arrays of `arrays`. `plan` and `storage` assign the state to memory, `rounds`
builds the loop over rounds, and `threads` launches it, through `mosaic` on a GPU.
"""
