dp:
  min_ctas: 4
  max_cats: 8
