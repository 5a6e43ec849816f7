dp:
  min_ctas: 4
tp: {max_ctas: 24, cga_cluster_size: 2, net_name: socket}
tp_pd:  # meant to be tp_dp
  max_ctas: 2
