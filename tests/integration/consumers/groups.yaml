world:
  min_ctas: 2
