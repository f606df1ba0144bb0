#pragma once

#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

#define HASHERY_RETURN_IF_ERROR(expression)                                 \
  do {                                                                      \
    if (absl::Status hashery_status = (expression); !hashery_status.ok()) { \
      return hashery_status;                                                \
    }                                                                       \
  } while (false)

// Evaluates an absl::StatusOr, and either returns its error or moves its value into `target`.
#define HASHERY_ASSIGN_OR_RETURN(target, ...) \
  HASHERY_ASSIGN_OR_RETURN_AS(HASHERY_JOIN(hashery_result_, __LINE__), target, __VA_ARGS__)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define HASHERY_ASSIGN_OR_RETURN_AS(result, target, ...) \
  auto result = (__VA_ARGS__);                           \
  if (!result.ok()) return std::move(result).status();   \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
#define HASHERY_JOIN(a, b) HASHERY_JOIN_EXPANDED(a, b)
#define HASHERY_JOIN_EXPANDED(a, b) a##b

namespace hashery {

template <typename... Parts>
absl::Status InvalidArgument(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

template <typename... Parts>
absl::Status ResourceExhausted(const Parts&... parts) {
  return absl::ResourceExhaustedError(absl::StrCat(parts...));
}

// Puts "context: " in front of an error's message.
inline absl::Status WithContext(const absl::Status& status, absl::string_view context) {
  if (status.ok()) return status;
  return {status.code(), absl::StrCat(context, ": ", status.message())};
}

template <typename T>
absl::StatusOr<T> WithContext(absl::StatusOr<T> result, absl::string_view context) {
  if (result.ok()) return result;
  return WithContext(result.status(), context);
}

}  // namespace hashery
