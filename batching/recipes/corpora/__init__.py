"""The corpora: each gives named sets of utterances with audio and text."""
