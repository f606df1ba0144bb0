#pragma once

#include <string>

#include "client/cpp/embeddings.h"
#include "client/cpp/table_handle.h"
#include "client/cpp/tensors.h"

// One table's part of a call on many. Each has the arguments of the handle's own call, in order.

namespace hashery {

// Of FindMany.
struct Lookup {
  std::string table;
  TensorInput keys;
  FindOptions options;
};

// Of PoolMany.
struct PoolLookup {
  TableHandle table;
  TensorInput keys;
  Bags bags{};
  PoolOptions options{};
};

// Of UpdateMany.
struct TableUpdate {
  TableHandle table;
  TensorInput keys;
  TensorInput gradients;
  UpdateRule rule;
  Bags bags{};
  UpdateOptions options{};
};

}  // namespace hashery
