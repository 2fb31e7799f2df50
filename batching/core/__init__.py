"""From lengths to batches. CONTRIBUTING.md follows an epoch through here, and defines the terms.

Other packages reach a sampler's insides through ``internal.py`` alone.
"""
