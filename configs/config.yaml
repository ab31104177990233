# The groups that a run is composed of. Every default value is in evalkit/settings, beside its type.
defaults:
  - env: null
  - policy: null
  - device: null
  - evaluator: null
  - _self_
