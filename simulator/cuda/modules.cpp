#include "cuda/modules.hpp"

#include "cuda/device.hpp"
#include "cuda/memory.hpp"
#include "runtime/process.hpp"

#include <cxxabi.h>

namespace sim {
namespace {

struct loaded_module {
  ptx::kernel_finder find;
  std::map<std::string, device_variable> variables;
  std::map<const void*, std::shared_ptr<loaded_kernel>> kernels;
};

struct registered_binary {
  std::map<int, loaded_module> on_device;
  std::map<std::string, void**> managed;  // which all devices share
  std::map<std::string, device_variable> managed_memory;
};

struct registered_name {
  const void* fat_binary;
  std::string name;
};

struct module_registry {
  std::map<const void*, registered_binary> binaries;
  std::map<const void*, registered_name> names;
};

std::string demangled(const std::string& name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

loaded_module& load_module(const void* fat_binary) {
  registered_binary& binary = immortal<module_registry>().binaries.at(fat_binary);
  const int device = current_device();
  if (binary.on_device.contains(device)) return binary.on_device[device];

  loaded_module loaded;
  loaded.find = ptx::load(fat_binary, [&](std::string_view text, std::size_t size) {
    const std::string name(text);
    const auto managed = binary.managed.find(name);
    const bool is_managed = managed != binary.managed.end();
    device_variable& variable = (is_managed ? binary.managed_memory : loaded.variables)[name];
    char* fresh = nullptr;
    if (find_allocation(variable.address) == nullptr) {
      const allocation& block =
          allocate(size, is_managed ? origin::managed : origin::device, device);
      variable = {block.base, size};
      fresh = block.bytes;
    }
    if (is_managed) *managed->second = variable.address;
    return ptx::region{reinterpret_cast<std::uintptr_t>(variable.address), size, fresh};
  });
  return binary.on_device[device] = std::move(loaded);
}

/// The result of `use`, unless it finds that `subject` cannot be loaded.
template <class Use>
auto or_die(const std::string& subject, const Use& use) {
  try {
    return use();
  } catch (const ptx::fault& why) {
    die(subject + " " + why.what());
  }
}

const registered_name& name_of(const void* on_host, cudaError_t otherwise) {
  const auto& names = immortal<module_registry>().names;
  const auto found = names.find(on_host);
  require(found != names.end(), otherwise);
  return found->second;
}

}  // namespace

void register_binary(const void* fat_binary) { immortal<module_registry>().binaries[fat_binary]; }

void unregister_binary(const void* fat_binary) {
  auto& registry = immortal<module_registry>();
  registry.binaries.erase(fat_binary);
  std::erase_if(registry.names,
                [&](const auto& each) { return each.second.fat_binary == fat_binary; });
}

void register_name(const void* fat_binary, const void* on_host, const char* name) {
  immortal<module_registry>().names.try_emplace(on_host, registered_name{fat_binary, name});
}

void register_managed(const void* fat_binary, void** on_host, const char* name) {
  immortal<module_registry>().binaries.at(fat_binary).managed[name] = on_host;
}

void place_managed_variables(const void* fat_binary) {
  or_die("a file with a __managed__ variable", [&] { load_module(fat_binary); });
}

std::shared_ptr<loaded_kernel> find_kernel(const void* on_host) {
  const registered_name& known = name_of(on_host, cudaErrorInvalidDeviceFunction);
  const std::string name = "kernel " + demangled(known.name);
  return or_die(name, [&] {
    loaded_module& home = load_module(known.fat_binary);
    std::shared_ptr<loaded_kernel>& found = home.kernels[on_host];
    if (!found) {
      found = std::make_shared<loaded_kernel>(loaded_kernel{home.find(known.name), name});
      found->most_dynamic_shared = shared_memory_per_block - found->static_shared;
    }
    return found;
  });
}

device_variable find_variable(const void* on_host) {
  // The program names a managed variable by its own memory.
  for (const auto& [fat_binary, binary] : immortal<module_registry>().binaries) {
    for (const auto& [name, variable] : binary.managed_memory) {
      if (variable.address == on_host) return variable;
    }
  }
  const registered_name& known = name_of(on_host, cudaErrorInvalidSymbol);
  return or_die("the variable " + demangled(known.name), [&] {
    const auto& variables = load_module(known.fat_binary).variables;
    const auto found = variables.find(known.name);
    require(found != variables.end(), cudaErrorInvalidSymbol);
    return found->second;
  });
}

void unload_modules(int device) {
  for (auto& [fat_binary, binary] : immortal<module_registry>().binaries) {
    binary.on_device.erase(device);
  }
}

}  // namespace sim
