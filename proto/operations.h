#pragma once

#include <optional>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/string_view.h"
#include "hashery/v1/pipeline.pb.h"

// What the .proto files declare about each kind of Operation: CallTraits in pipeline.proto, and
// FieldTraits in tensor.proto. The descriptors are read once, so code that works for every kind
// needs neither a switch nor a lookup by name:
//
//   const Declaration& declared = DeclarationOf(operation);
//   if (declared.shard != nullptr) {
//     ToProto(shard, MutableField<v1::Shard>(operation, declared.shard));
//   }
//   for (const TensorSlot& slot : TensorsOf(operation)) Fill(*slot.tensor);

namespace hashery {

// A field that is a tensor, or a message with tensors inside.
struct TensorField {
  const google::protobuf::FieldDescriptor* descriptor;
  const google::protobuf::Reflection* reflection;  // Of the message that has the field.
  v1::FieldTraits::Layout layout;
  v1::FieldTraits::Content content;
  std::vector<TensorField> inner;  // Empty for a tensor.
};

struct Declaration {
  using Field = const google::protobuf::FieldDescriptor*;

  v1::CallTraits traits;
  Field request = nullptr;  // Of Operation.
  Field reply = nullptr;    // Of Outcome.

  // Fields of the request. Each is null if the request has no such field.
  Field name = nullptr;
  Field request_id = nullptr;
  Field shard = nullptr;
  Field expect = nullptr;
  Field end_row = nullptr;  // The one whose total is END_ROW.
  Field prevents_split = nullptr;
  Field makes_write = nullptr;
  std::vector<Field> shares;      // Those of which each shard gets a share.
  std::vector<Field> selections;  // Each is a ColumnSelection.
  // The request's PER_ELEMENT and PER_SEGMENT tensors. Any others are small, and stay inside the
  // message.
  std::vector<TensorField> inputs;

  // Fields of the reply. The receipt may be null, and the outputs leave out what is WHOLE.
  Field receipt = nullptr;
  std::vector<TensorField> outputs;

  // For a call such as FindMany, whose request and reply are lists of another call's: those lists,
  // and the other call's number.
  Field entries = nullptr;
  Field reply_entries = nullptr;
  int entry_number = 0;
};

// `number` is that of a field in Operation's oneof. For 0, the declaration is empty.
const Declaration& DeclarationOf(int number);
inline const Declaration& DeclarationOf(const v1::Operation& operation) {
  return DeclarationOf(operation.request_case());
}

inline const v1::FieldTraits& TraitsOf(const google::protobuf::FieldDescriptor& field) {
  return field.options().GetExtension(v1::traits);
}

// The message that is set in the oneof.
const google::protobuf::Message& RequestIn(const v1::Operation& operation);
google::protobuf::Message& RequestIn(v1::Operation& operation);
google::protobuf::Message& ReplyIn(v1::Outcome& outcome);

// One of the declaration's fields of the request, whose type must be Message.
template <typename Message>
Message* MutableField(v1::Operation& operation, Declaration::Field field) {
  google::protobuf::Message& request = RequestIn(operation);
  return static_cast<Message*>(request.GetReflection()->MutableMessage(&request, field));
}

// The declared effect, or WRITE if the request or one of its entries sets a `makes_write` field.
v1::CallTraits::Effect EffectIn(const v1::Operation& operation);
// The id of a WRITE, or of each entry that is one.
absl::InlinedVector<v1::RequestId*, 1> RequestIdsIn(v1::Operation& operation);

// The request must have the field `expect`.
v1::Expectation& ExpectationIn(v1::Operation& operation);
// These two are empty if the message has no such field.
absl::string_view NameIn(const v1::Operation& operation);
absl::string_view ReceiptIn(const v1::Outcome& outcome);

// The same for one entry of a list. The receipt is empty if the reply has no such entry.
v1::Expectation& ExpectationIn(v1::Operation& operation, int entry);
absl::string_view ReceiptIn(const v1::Outcome& outcome, int entry);

// The one session whose data an operation reads or writes, if there is one.
std::optional<absl::string_view> SessionOf(const v1::Operation& operation);

// A tensor inside a request or a reply.
struct TensorSlot {
  // Null unless the tensor holds the values of a column or a feature.
  const v1::ColumnValues* column() const;

  v1::Tensor* tensor;
  const TensorField* field;
  const google::protobuf::Message* holder;
};
using TensorSlots = absl::InlinedVector<TensorSlot, 4>;

// The declared inputs or outputs that are set, in the order of the .proto file.
TensorSlots TensorsOf(v1::Operation& operation);
TensorSlots TensorsOf(v1::Outcome& outcome);

}  // namespace hashery
