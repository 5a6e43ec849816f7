# NCCL options for each group of mesh.cpp, in NeMo's and Megatron's format.
tp:
  min_ctas: 4
  is_high_priority_stream: yes
dp:
  max_ctas: 8
  cga_cluster_size: 2
pp: {min_ctas: 1, max_ctas: 2}
