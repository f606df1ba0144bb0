#include "proto/operations.h"

#include <algorithm>

namespace hashery {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::Message;
using Traits = v1::FieldTraits;

// The fields of `type` that lead to tensors whose layout is `is_wanted`. A layout that is declared
// on an outer field holds for all inside it.
// NOLINTNEXTLINE(misc-no-recursion): no message of the protocol holds its own type.
std::vector<TensorField> FindTensors(const Descriptor& type, bool (*is_wanted)(Traits::Layout),
                                     Traits::Layout outer = Traits::LAYOUT_UNSPECIFIED) {
  std::vector<TensorField> found;
  const Message* prototype =
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(&type);
  for (int i = 0; i < type.field_count(); ++i) {
    const FieldDescriptor& field = *type.field(i);
    if (field.message_type() == nullptr) continue;
    const Traits& traits = TraitsOf(field);
    const Traits::Layout layout = outer != Traits::LAYOUT_UNSPECIFIED ? outer : traits.layout();
    TensorField entry{&field, prototype->GetReflection(), layout, traits.content(),
                      FindTensors(*field.message_type(), is_wanted, layout)};
    const bool is_tensor = field.message_type() == v1::Tensor::descriptor();
    if (is_tensor ? is_wanted(layout) : !entry.inner.empty()) found.push_back(std::move(entry));
  }
  return found;
}

bool IsDivided(Traits::Layout layout) {
  return layout == Traits::PER_ELEMENT || layout == Traits::PER_SEGMENT;
}

// The number of the call whose requests `request` is a list of, or 0.
int EntryNumberOf(const Descriptor& request) {
  if (request.field_count() != 1 || !request.field(0)->is_repeated()) return 0;
  const auto& kinds = *v1::Operation::descriptor()->FindOneofByName("request");
  for (int i = 0; i < kinds.field_count(); ++i) {
    const FieldDescriptor& kind = *kinds.field(i);
    if (kind.message_type() == request.field(0)->message_type()) return kind.number();
  }
  return 0;
}

Declaration ReadDeclaration(const FieldDescriptor& kind) {
  const FieldDescriptor* answer = v1::Outcome::descriptor()->FindFieldByNumber(kind.number());
  const Descriptor& request = *kind.message_type();
  const Descriptor& reply = *answer->message_type();
  Declaration declared{
      .traits = kind.options().GetExtension(v1::call),
      .request = &kind,
      .reply = answer,
      .name = request.FindFieldByName("name"),
      .request_id = request.FindFieldByName("request_id"),
      .shard = request.FindFieldByName("shard"),
      .expect = request.FindFieldByName("expect"),
      .inputs = FindTensors(request, IsDivided),
      .receipt = reply.FindFieldByName("receipt"),
      .outputs = FindTensors(reply, [](auto layout) { return layout != Traits::WHOLE; }),
      .entry_number = EntryNumberOf(request)};
  if (declared.entry_number != 0) {
    declared.entries = request.field(0);
    declared.reply_entries = reply.field(0);
  }
  for (int i = 0; i < request.field_count(); ++i) {
    const FieldDescriptor* field = request.field(i);
    const Traits& traits = TraitsOf(*field);
    if (traits.prevents_split()) declared.prevents_split = field;
    if (traits.makes_write()) declared.makes_write = field;
    if (traits.total() == Traits::END_ROW) declared.end_row = field;
    if (traits.total() != Traits::TOTAL_UNSPECIFIED) declared.shares.push_back(field);
    if (field->message_type() == v1::ColumnSelection::descriptor()) {
      declared.selections.push_back(field);
    }
  }
  return declared;
}

// NOLINTNEXTLINE(misc-no-recursion)
void Collect(Message& message, const std::vector<TensorField>& fields, TensorSlots& slots) {
  for (const TensorField& field : fields) {
    const google::protobuf::Reflection& reflection = *field.reflection;
    const FieldDescriptor* descriptor = field.descriptor;
    const bool is_list = descriptor->is_repeated();
    const int count = is_list ? reflection.FieldSize(message, descriptor)
                              : static_cast<int>(reflection.HasField(message, descriptor));
    for (int i = 0; i < count; ++i) {
      Message* value = is_list ? reflection.MutableRepeatedMessage(&message, descriptor, i)
                               : reflection.MutableMessage(&message, descriptor);
      if (field.inner.empty()) {
        slots.push_back({static_cast<v1::Tensor*>(value), &field, &message});
      } else {
        Collect(*value, field.inner, slots);
      }
    }
  }
}

// A text field of the message that is in the field `kind` of `outer`.
absl::string_view TextIn(const Message& outer, Declaration::Field kind, Declaration::Field field) {
  if (field == nullptr) return {};
  const Message& message = outer.GetReflection()->GetMessage(outer, kind);
  // Only a Cord would need the scratch string.
  return message.GetReflection()->GetStringReference(message, field, /*scratch=*/nullptr);
}

bool IsWrite(const Declaration& declared, const Message& request) {
  return declared.traits.effect() == v1::CallTraits::WRITE ||
         (declared.makes_write != nullptr &&
          request.GetReflection()->GetBool(request, declared.makes_write));
}

template <typename Inner>
Inner* MutableIn(Message& message, Declaration::Field field) {
  return static_cast<Inner*>(message.GetReflection()->MutableMessage(&message, field));
}

}  // namespace

const Declaration& DeclarationOf(int number) {
  // Never destroyed, since a client may be in use while the program ends.
  static const auto* const by_number = [] {
    auto* all = new std::vector<Declaration>;
    const auto& kinds = *v1::Operation::descriptor()->FindOneofByName("request");
    for (int i = 0; i < kinds.field_count(); ++i) {
      const FieldDescriptor& kind = *kinds.field(i);
      all->resize(std::max<size_t>(all->size(), kind.number() + 1));
      (*all)[kind.number()] = ReadDeclaration(kind);
    }
    return all;
  }();
  return (*by_number)[number];
}

const Message& RequestIn(const v1::Operation& operation) {
  return v1::Operation::GetReflection()->GetMessage(operation, DeclarationOf(operation).request);
}

// A step of reflection takes about 500 instructions, which would show in the time of a small find.
// So a find takes a shortcut to the same field in the next four functions.

Message& RequestIn(v1::Operation& operation) {
  if (operation.has_find()) return *operation.mutable_find();
  return *v1::Operation::GetReflection()->MutableMessage(&operation,
                                                         DeclarationOf(operation).request);
}

Message& ReplyIn(v1::Outcome& outcome) {
  if (outcome.has_find()) return *outcome.mutable_find();
  return *v1::Outcome::GetReflection()->MutableMessage(&outcome,
                                                       DeclarationOf(outcome.reply_case()).reply);
}

v1::Expectation& ExpectationIn(v1::Operation& operation) {
  if (operation.has_find()) return *operation.mutable_find()->mutable_expect();
  return *MutableField<v1::Expectation>(operation, DeclarationOf(operation).expect);
}

absl::string_view ReceiptIn(const v1::Outcome& outcome) {
  if (outcome.has_find()) return outcome.find().receipt();
  const Declaration& declared = DeclarationOf(outcome.reply_case());
  return TextIn(outcome, declared.reply, declared.receipt);
}

v1::Expectation& ExpectationIn(v1::Operation& operation, int entry) {
  const Declaration& declared = DeclarationOf(operation);
  Message& list = RequestIn(operation);
  return *MutableIn<v1::Expectation>(
      *list.GetReflection()->MutableRepeatedMessage(&list, declared.entries, entry),
      DeclarationOf(declared.entry_number).expect);
}

absl::string_view ReceiptIn(const v1::Outcome& outcome, int entry) {
  const Declaration& declared = DeclarationOf(outcome.reply_case());
  const Message& list = v1::Outcome::GetReflection()->GetMessage(outcome, declared.reply);
  if (entry >= list.GetReflection()->FieldSize(list, declared.reply_entries)) return {};
  const Message& reply =
      list.GetReflection()->GetRepeatedMessage(list, declared.reply_entries, entry);
  return reply.GetReflection()->GetStringReference(
      reply, DeclarationOf(declared.entry_number).receipt, /*scratch=*/nullptr);
}

v1::CallTraits::Effect EffectIn(const v1::Operation& operation) {
  const Declaration& declared = DeclarationOf(operation);
  if (declared.makes_write != nullptr && IsWrite(declared, RequestIn(operation))) {
    return v1::CallTraits::WRITE;
  }
  if (const Declaration& each = DeclarationOf(declared.entry_number); each.makes_write != nullptr) {
    const Message& list = RequestIn(operation);
    const google::protobuf::Reflection& reflection = *list.GetReflection();
    for (int i = 0; i < reflection.FieldSize(list, declared.entries); ++i) {
      if (IsWrite(each, reflection.GetRepeatedMessage(list, declared.entries, i))) {
        return v1::CallTraits::WRITE;
      }
    }
  }
  return declared.traits.effect();
}

absl::InlinedVector<v1::RequestId*, 1> RequestIdsIn(v1::Operation& operation) {
  if (EffectIn(operation) != v1::CallTraits::WRITE) return {};
  const Declaration& declared = DeclarationOf(operation);
  Message& request = RequestIn(operation);
  if (declared.entries == nullptr) return {MutableIn<v1::RequestId>(request, declared.request_id)};
  const Declaration& each = DeclarationOf(declared.entry_number);
  const google::protobuf::Reflection& reflection = *request.GetReflection();
  absl::InlinedVector<v1::RequestId*, 1> ids;
  for (int i = 0; i < reflection.FieldSize(request, declared.entries); ++i) {
    Message& entry = *reflection.MutableRepeatedMessage(&request, declared.entries, i);
    if (IsWrite(each, entry)) ids.push_back(MutableIn<v1::RequestId>(entry, each.request_id));
  }
  return ids;
}

absl::string_view NameIn(const v1::Operation& operation) {
  const Declaration& declared = DeclarationOf(operation);
  return TextIn(operation, declared.request, declared.name);
}

std::optional<absl::string_view> SessionOf(const v1::Operation& operation) {
  const Declaration& declared = DeclarationOf(operation);
  if (declared.name == nullptr || declared.inputs.empty()) return std::nullopt;
  return NameIn(operation);
}

const v1::ColumnValues* TensorSlot::column() const {
  const bool is_column = holder->GetDescriptor() == v1::ColumnValues::descriptor();
  return is_column ? static_cast<const v1::ColumnValues*>(holder) : nullptr;
}

TensorSlots TensorsOf(v1::Operation& operation) {
  TensorSlots slots;
  Collect(RequestIn(operation), DeclarationOf(operation).inputs, slots);
  return slots;
}

TensorSlots TensorsOf(v1::Outcome& outcome) {
  TensorSlots slots;
  Collect(ReplyIn(outcome), DeclarationOf(outcome.reply_case()).outputs, slots);
  return slots;
}

}  // namespace hashery
