#pragma once

struct census {
  int rank;
  int ranks;
  int total;
};

/// Adds up rank + 1 over the job.
census take_census();
