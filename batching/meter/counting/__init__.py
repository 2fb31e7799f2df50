"""Counting the tensors that a loader hands out, whoever collated them.

``shapes.py`` notes a batch's shapes where it is collated. ``search.py`` finds the tensor that holds
the sequences, and ``units.py`` its frames in one unit of the lengths. ``gauge.py`` keeps that
answer, ``overruns.py`` words its warnings, and ``unseen.py`` extends it to other ranks' batches.
``meter.py`` turns all that into figures.
"""
