// The names that a code block in the documentation need not declare, one to a line.

extern spancl::communicator<> comm;
extern ncclComm_t nccl_comm;
extern cudaStream_t stream;
extern int rank;
extern int size;
extern int device;
extern int root;
extern int peer;
extern std::size_t count;
extern std::size_t hidden;
extern std::size_t my_rows;
extern spancl::device_buffer<float> in;
extern spancl::device_buffer<float> out;
extern spancl::device_buffer<float> inout;
extern spancl::device_buffer<float> grads;
extern spancl::device_buffer<float> tokens;
extern spancl::device_buffer<float> all_tokens;
extern spancl::device_buffer<float> outputs;
extern spancl::device_buffer<float> all_outputs;
