#include "tests/fuzz/request_steps.h"

#include <cmath>

#include "engine/storage/encoding.h"
#include "hashery/v1/storage.pb.h"
#include "proto/attachments.h"
#include "proto/convert.h"

namespace hashery::fuzz {
namespace {

void AppendElement(std::string& data, DType dtype, double value) {
  if (dtype == DType::kFloat64) return AppendNumbers(data, value);
  if (dtype == DType::kFloat32) return AppendNumbers(data, static_cast<float>(value));
  const int64_t whole = std::abs(value) < 0x1p63 ? static_cast<int64_t>(value) : INT64_MAX;
  if (dtype == DType::kBool) return AppendNumbers(data, whole % 2 != 0);
  data.append(reinterpret_cast<const char*>(&whole), ByteWidth(dtype));
}

}  // namespace

const google::protobuf::MethodDescriptor* StorageMethod(Route route) {
  const int number = static_cast<int>(route) - kGeneralRouteCount;
  return number < 0 ? nullptr : v1::HoldRequest::descriptor()->file()->service(0)->method(number);
}

std::unique_ptr<google::protobuf::Message> NewRequest(Route route) {
  const google::protobuf::MethodDescriptor* method = StorageMethod(route);
  const auto* type = method == nullptr ? v1::SameHostRequest::descriptor() : method->input_type();
  return std::unique_ptr<google::protobuf::Message>(
      google::protobuf::MessageFactory::generated_factory()->GetPrototype(type)->New());
}

std::vector<Step> DecodeSteps(std::span<const uint8_t> input) {
  constexpr size_t kMostSteps = 12;
  Decoder decoder(std::as_bytes(input));
  std::vector<Step> steps;
  while (!decoder.at_end() && steps.size() < kMostSteps) {
    Step& step = steps.emplace_back();
    step.route = static_cast<Route>(decoder.Take<uint8_t>() % kRouteCount);
    step.sender = static_cast<Sender>(decoder.Take<uint8_t>() % kTokens.size());
    step.slice_bytes = decoder.Take<uint8_t>();
    step.is_padded = decoder.Take<uint8_t>() % 2 != 0;
    AppendBytes(step.message, decoder.TakeArray(decoder.Take<uint32_t>(), 1));
  }
  return steps;
}

std::string EncodeSteps(const std::vector<Step>& steps) {
  std::string input;
  for (const Step& step : steps) {
    AppendNumbers(input, step.route, step.sender, step.slice_bytes, step.is_padded,
                  static_cast<uint32_t>(step.message.size()));
    input += step.message;
  }
  return input;
}

std::vector<google::protobuf::Message*> PartsOf(google::protobuf::Message& message) {
  std::vector<google::protobuf::Message*> parts = {&message};
  for (size_t next = 0; next < parts.size(); ++next) {
    google::protobuf::Message* part = parts[next];
    const google::protobuf::Reflection& reflection = *part->GetReflection();
    std::vector<const google::protobuf::FieldDescriptor*> fields;
    reflection.ListFields(*part, &fields);
    for (const auto* field : fields) {
      if (field->message_type() == nullptr) continue;
      if (!field->is_repeated()) {
        parts.push_back(reflection.MutableMessage(part, field));
        continue;
      }
      for (int i = 0; i < reflection.FieldSize(*part, field); ++i) {
        parts.push_back(reflection.MutableRepeatedMessage(part, field, i));
      }
    }
  }
  return parts;
}

void FillTensor(v1::Tensor& tensor, double first, double step) {
  const absl::StatusOr<TensorType> type = TypeOf(tensor);
  if (!type.ok() || tensor.has_staged()) return;
  const absl::StatusOr<int64_t> bytes = type->CheckedBytes();
  if (!bytes.ok() || *bytes > 2 * kSmallestAttachment) return;
  std::string data;
  for (int i = 0; std::ssize(data) < *bytes; ++i) {
    AppendElement(data, type->dtype, i == 0 ? first : first + i * step);
  }
  tensor.set_data(std::move(data));
}

}  // namespace hashery::fuzz
