#pragma once

#include <spancl/bootstrap/detail/store_folder.hpp>
#include <spancl/bootstrap/directory_store.hpp>

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace SPANCL_NAMESPACE {

directory_store::directory_store(std::string_view directory, std::string_view job)
    : folder_(std::make_unique<detail::store_folder>(directory, job)) {}

directory_store::~directory_store() = default;

void directory_store::set(std::string_view key, std::string_view value) {
  folder_->set(key, value);
}

std::optional<std::string> directory_store::get(std::string_view key,
                                                std::chrono::milliseconds wait) {
  return folder_->get(key, wait);
}

std::int64_t directory_store::add(std::string_view key, std::int64_t amount) {
  return folder_->add(key, amount);
}

void directory_store::erase(std::string_view key) { folder_->erase(key); }

}  // namespace SPANCL_NAMESPACE
