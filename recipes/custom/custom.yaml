# Any corpus with audio and text: an untuned BLSTM over characters.
version: 1
data:
  kind: custom
  dev: null  # a further source; without it, the corpus's own split, or held-out speakers
  test: null
model:
  layers: 3
  hidden: 256
training:
  budget: 200  # padded seconds a batch
  min_steps: 50  # an epoch; a small corpus gets smaller batches
  epochs: 30
