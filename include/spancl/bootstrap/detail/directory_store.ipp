#pragma once

#include <spancl/bootstrap/detail/store_folder.hpp>
#include <spancl/bootstrap/directory_store.hpp>

#include <memory>
#include <string_view>

namespace SPANCL_NAMESPACE {

directory_store::directory_store(std::string_view directory, std::string_view job)
    : folder_(std::make_shared<detail::store_folder>(directory, job)) {}

}  // namespace SPANCL_NAMESPACE
