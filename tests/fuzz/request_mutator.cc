// Changes an input field by field, since changed bytes seldom get past parsing and the check of a
// tensor's size. Debian 12 has no package of libprotobuf-mutator.
#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "google/protobuf/unknown_field_set.h"
#include "tests/fuzz/request_steps.h"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace hashery::fuzz {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

class Mutator {
 public:
  explicit Mutator(uint32_t seed) : random_(seed) {}

  void Mutate(std::vector<Step>& steps) {
    if (steps.empty() || OneIn(12)) {
      steps.insert(steps.begin() + Below(steps.size() + 1), NewStep());
    } else if (steps.size() > 1 && OneIn(12)) {
      steps.erase(steps.begin() + Below(steps.size()));
    } else {
      MutateStep(Pick(steps));
    }
  }

 private:
  int Below(size_t end) { return static_cast<int>(random_() % end); }
  bool OneIn(size_t count) { return Below(count) == 0; }

  template <typename List>
  auto Pick(List& list) -> decltype(list[0]) {
    return list[Below(list.size())];
  }

  // Small, or next to a power of two.
  uint64_t Integer() {
    if (OneIn(2)) return Below(10);
    const uint64_t near_power = (uint64_t{1} << Below(64)) + Below(3) - 1;
    return OneIn(4) ? -near_power : near_power;
  }

  double Real() {
    using Limits = std::numeric_limits<double>;
    constexpr std::array kEdges = {
        0.0,    Limits::denorm_min(), Limits::min(),      1e-39,
        3.4e38, Limits::max(),        Limits::infinity(), Limits::quiet_NaN()};
    const double scale = OneIn(2) ? 1 : std::ldexp(1.0, Below(140) - 70);
    const double size = OneIn(4) ? Pick(kEdges) : Below(9) * scale;
    return OneIn(4) ? -size : size;
  }

  std::string Name() {
    constexpr std::array kNames = {"t", "e", "s", "g", "o",  "c",   "f",
                                   "n", "v", "w", "",  "..", "a/b", "\xc3\xa9\n"};
    return OneIn(12) ? std::string(127 + Below(3), 'n') : Pick(kNames);
  }

  static std::string MutateBytes(std::string bytes, size_t growth) {
    const size_t size = bytes.size();
    bytes.resize(std::max<size_t>(size + growth, 1));
    bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
    return bytes;
  }

  // One of this type out of a sample, if it has any.
  std::string Borrow(const google::protobuf::Descriptor& type) {
    v1::SameHostRequest sample = Pick(SampleRequests());
    std::vector<Message*> parts = PartsOf(sample);
    std::erase_if(parts, [&](const Message* part) { return part->GetDescriptor() != &type; });
    return parts.empty() ? "" : Pick(parts)->SerializeAsString();
  }

  Step NewStep() {
    Step step = OneIn(16) ? Pick(StorageSamples())
                          : Step{.message = Pick(SampleRequests()).SerializeAsString()};
    ChooseDelivery(step);
    return step;
  }

  void ChooseDelivery(Step& step) {
    if (StorageMethod(step.route) == nullptr) {
      step.route = static_cast<Route>(Below(kGeneralRouteCount));
    }
    step.slice_bytes = static_cast<uint8_t>(Below(256));
    step.is_padded = OneIn(4);
    step.sender = OneIn(2) ? Sender::kOwner : static_cast<Sender>(Below(kTokens.size()));
  }

  void MutateStep(Step& step) {
    const std::unique_ptr<Message> request = NewRequest(step.route);
    if (OneIn(8)) {
      ChooseDelivery(step);
    } else if (OneIn(8) || !request->ParseFromString(step.message)) {
      step.message = MutateBytes(std::move(step.message), 16);
    } else {
      const std::vector<v1::Tensor*> tensors = PartsOfType<v1::Tensor>(*request);
      const std::vector<Message*> parts = PartsOf(*request);
      // A change to the two outermost mostly throws the call away.
      const size_t skipped = OneIn(8) ? 0 : std::min<size_t>(2, parts.size() - 1);
      !tensors.empty() && OneIn(3) ? MutateTensors(tensors)
                                   : MutateField(*parts[skipped + Below(parts.size() - skipped)]);
      step.message = request->SerializeAsString();
    }
  }

  // Keeps their data as long as their shapes say.
  void MutateTensors(const std::vector<v1::Tensor*>& tensors) {
    v1::Tensor& one = *Pick(tensors);
    if (OneIn(4)) {
      const int length = OneIn(8) ? Below(5000) : Below(40);
      for (v1::Tensor* tensor : tensors) {
        if (tensor->shape_size() > 0) tensor->set_shape(0, length);
        FillTensor(*tensor);
      }
    } else if (OneIn(4) && one.has_data()) {
      const size_t size = one.data().size();
      one.set_data(MutateBytes(one.data(), 0));
      one.mutable_data()->resize(size);
    } else {
      if (OneIn(2)) MutateField(one);
      FillTensor(one, Real(), OneIn(2) ? Below(3) : Real());
    }
  }

  void MutateField(Message& message) {
    const google::protobuf::Descriptor& type = *message.GetDescriptor();
    const google::protobuf::Reflection& reflection = *message.GetReflection();
    if (type.field_count() == 0) return;
    const FieldDescriptor* field = type.field(Below(type.field_count()));
    if (OneIn(10)) return reflection.ClearField(&message, field);
    message.MergeFromString(EncodeNewValue(*field));
    // In a list it has been added, and mostly takes another's place.
    const int count = field->is_repeated() ? reflection.FieldSize(message, field) : 0;
    if (count < 2 || OneIn(4)) return;
    reflection.SwapElements(&message, field, Below(count - 1), count - 1);
    reflection.RemoveLast(&message, field);
  }

  std::string EncodeNewValue(const FieldDescriptor& field) {
    google::protobuf::UnknownFieldSet value;
    const int number = field.number();
    switch (field.type()) {
      case FieldDescriptor::TYPE_DOUBLE:
        value.AddFixed64(number, std::bit_cast<uint64_t>(Real()));
        break;
      case FieldDescriptor::TYPE_FIXED64:
        value.AddFixed64(number, Integer());
        break;
      case FieldDescriptor::TYPE_STRING:
      case FieldDescriptor::TYPE_BYTES:
        value.AddLengthDelimited(number, Name());
        break;
      case FieldDescriptor::TYPE_MESSAGE:
        value.AddLengthDelimited(number, Borrow(*field.message_type()));
        break;
      case FieldDescriptor::TYPE_ENUM:
        value.AddVarint(number, OneIn(8) ? Integer() : Below(field.enum_type()->value_count()));
        break;
      default:
        value.AddVarint(number, Integer());
    }
    std::string encoded;
    value.SerializeToString(&encoded);
    return encoded;
  }

  std::mt19937_64 random_;
};

}  // namespace
}  // namespace hashery::fuzz

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned int seed) {
  std::vector<hashery::fuzz::Step> steps = hashery::fuzz::DecodeSteps({data, size});
  hashery::fuzz::Mutator(seed).Mutate(steps);
  const std::string input = hashery::fuzz::EncodeSteps(steps);
  if (input.size() > max_size) return size;
  return input.copy(reinterpret_cast<char*>(data), input.size());
}
