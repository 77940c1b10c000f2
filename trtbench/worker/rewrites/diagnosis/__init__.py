"""The search of `debug`: why an engine is wrong or does not build, and what mends it.

session, investigation      the conversation with the parent, and the search from end to end
subject, inputs, judge      the model and its variants, its samples, and the verdict on outputs
lab, engine_trial           getting a variant's outputs; the second runs in a worker of its own
survey, precision           overflow, underflow and rounding, which a simulation shows
compiler                    the faults that only an engine shows
cutting, reduction          the smallest model that still fails
"""
