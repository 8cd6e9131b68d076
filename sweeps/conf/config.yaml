defaults:
  - schema
  - _self_
  - launcher: local
  - preset: ???
