"""Batches of different samples, which are padded to one length.

library.py        the requests that the samples hold, and the batches that they make
batch_feed.py     the values of one such batch, for a closed loop
padding_check.py  whether a request's outputs in a batch are those of it alone
collation.py      the requests of traffic, and a collator for each bucket and stream
collator.py       batches that are put together as requests arrive
request_mix.py    what `capacity` needs to know of the requests' lengths
trace_samples.py  samples that are made up for the lengths of a trace
"""
