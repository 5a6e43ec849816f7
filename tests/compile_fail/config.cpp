#include <spancl/policies/config.hpp>

using spancl::config;
using spancl::setting;
using spancl::static_config;

#if defined(BELOW_RANGE)
// error: this setting's value has the wrong type or range for its field
using policy = static_config<setting<&config::min_ctas, 0>>;
#elif defined(ABOVE_RANGE)
// error: this setting's value has the wrong type or range for its field
using policy = static_config<setting<&config::max_ctas, 8>, setting<&config::cga_cluster_size, 9>>;
#elif defined(WRAPS_INTO_RANGE)
// error: this setting's value has the wrong type or range for its field
using policy = static_config<setting<&config::max_ctas, 0x100000004>>;
#elif defined(TEXT_FOR_NUMBER)
// error: this setting's value has the wrong type or range for its field
using policy = static_config<setting<&config::max_ctas, "8">>;
#elif defined(NUMBER_FOR_FLAG)
// error: this setting's value has the wrong type or range for its field
using policy = static_config<setting<&config::blocking, 2>>;
#elif defined(EMPTY_NAME)
// error: this setting's value has the wrong type or range for its field
using policy = static_config<setting<&config::net_name, "">>;
#elif defined(MIN_ABOVE_MAX)
// error: this static_config sets min_ctas above max_ctas
using policy = static_config<setting<&config::max_ctas, 4>, setting<&config::min_ctas, 8>>;
#elif defined(FIELD_TWICE)
// error: this static_config sets a field twice
using policy = static_config<setting<&config::max_ctas, 4>, setting<&config::max_ctas, 8>>;
#elif defined(NOT_A_SETTING)
// error: the arguments of static_config look like setting<&config::min_ctas, 4>
using policy = static_config<config>;
#else
using policy = static_config<setting<&config::min_ctas, 8>, setting<&config::max_ctas, 8>,
                             setting<&config::cga_cluster_size, 8>,
                             setting<&config::net_name, "IB">, setting<&config::blocking, false>>;
#endif

static_assert(spancl::config_policy<policy>);
