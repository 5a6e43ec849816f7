// The baseline of the compile times.

#include <nccl.h>
