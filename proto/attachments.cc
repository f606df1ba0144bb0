#include "proto/attachments.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <string>
#include <utility>

#include "engine/core/internal/byte_size.h"
#include "engine/core/status.h"
#include "google/protobuf/io/coded_stream.h"
#include "google/protobuf/io/zero_copy_stream_impl_lite.h"
#include "google/protobuf/wire_format_lite.h"
#include "proto/convert.h"
#include "proto/uncached_copy.h"

namespace hashery {
namespace {

using google::protobuf::Descriptor;
using google::protobuf::FieldDescriptor;
using google::protobuf::io::CodedInputStream;
using Wire = google::protobuf::internal::WireFormatLite;

// An encoded message: text, with attachments spliced in.
struct Spliced {
  struct Splice {
    size_t position;
    SharedBytes attachment;
  };

  void AddNumber(uint64_t number) {
    for (; number >= 0x80; number >>= 7) text.push_back(static_cast<char>(number | 0x80));
    text.push_back(static_cast<char>(number));
  }
  void AddHeader(int field, size_t length) {
    AddNumber(Wire::MakeTag(field, Wire::WIRETYPE_LENGTH_DELIMITED));
    AddNumber(length);
  }
  void AddField(int field, const Spliced& inner) {
    AddHeader(field, inner.size());
    for (const Splice& splice : inner.splices) {
      splices.push_back({text.size() + splice.position, splice.attachment});
    }
    text += inner.text;
  }
  size_t size() const {
    size_t total = text.size();
    for (const Splice& splice : splices) total += splice.attachment.bytes.size();
    return total;
  }

  std::string text;
  std::vector<Splice> splices;
};

// A field with another wire type is an unknown one.
bool IsEncodedAs(const FieldDescriptor& field, Wire::WireType type) {
  return type == Wire::WireTypeForFieldType(static_cast<Wire::FieldType>(field.type())) ||
         (field.is_packable() && type == Wire::WIRETYPE_LENGTH_DELIMITED);
}

// Copies an encoded message field by field, into the messages within it too, and offers each
// length-delimited field of a tensor to `replace`, which says whether it has dealt with it.
// Unknown fields are left out.
class Rewriter {
 public:
  using Replace = absl::FunctionRef<absl::StatusOr<bool>(int field, int length, Spliced& tensor)>;

  Rewriter(CodedInputStream& input, Replace replace, const MessageBounds& bounds = {})
      : input_(input), replace_(replace), bounds_(bounds) {}

  // No message of the protocol holds its own type, so the depth is bounded.
  // NOLINTNEXTLINE(misc-no-recursion)
  absl::StatusOr<Spliced> Rewrite(const Descriptor& type, int length) {
    Spliced output;
    const CodedInputStream::Limit outer = input_.PushLimit(length);
    while (input_.BytesUntilLimit() > 0) {
      const uint32_t tag = input_.ReadTag();
      const int number = Wire::GetTagFieldNumber(tag);
      const FieldDescriptor* field = type.FindFieldByNumber(number);
      if (field == nullptr || !IsEncodedAs(*field, Wire::GetTagWireType(tag))) {
        if (!Wire::SkipField(&input_, tag)) return Malformed(type);
        continue;
      }
      HASHERY_RETURN_IF_ERROR(Count(*field, 1, 0));
      if (Wire::GetTagWireType(tag) != Wire::WIRETYPE_LENGTH_DELIMITED) {
        if (!CopyNumber(tag, output)) return Malformed(type);
        continue;
      }
      int size = 0;
      if (!input_.ReadVarintSizeAsInt(&size) || size < 0 || size > input_.BytesUntilLimit()) {
        return Malformed(type);
      }
      HASHERY_RETURN_IF_ERROR(CountContents(*field, size));
      if (&type == v1::Tensor::descriptor()) {
        HASHERY_ASSIGN_OR_RETURN(const bool is_replaced, replace_(number, size, output));
        if (is_replaced) continue;
      }
      Spliced inner;
      if (field->message_type() != nullptr) {
        HASHERY_ASSIGN_OR_RETURN(inner, Rewrite(*field->message_type(), size));
      } else if (!input_.ReadString(&inner.text, size)) {
        return Malformed(type);
      }
      output.AddField(number, inner);
    }
    input_.PopLimit(outer);
    return output;
  }

  static absl::Status Malformed(const Descriptor& type) {
    return InvalidArgument("the message is not a well-formed ", type.full_name());
  }

 private:
  absl::Status CountContents(const FieldDescriptor& field, int bytes) {
    const bool is_tensor_data = field.containing_type() == v1::Tensor::descriptor() &&
                                field.number() == v1::Tensor::kDataFieldNumber;
    if (is_tensor_data || field.message_type() != nullptr) return absl::OkStatus();
    return field.is_packable() ? Count(field, bytes, 0) : Count(field, 0, bytes);
  }

  absl::Status Count(const FieldDescriptor& field, int64_t fields, int64_t text_bytes) {
    fields_ += fields;
    text_bytes_ += text_bytes;
    if (fields_ <= bounds_.fields && text_bytes_ <= bounds_.text_bytes) return absl::OkStatus();
    return ResourceExhausted(field.full_name(), ": the request has over ", bounds_.fields,
                             " fields and entries, or ", FormatByteSize(bounds_.text_bytes),
                             " of text, beside its tensors' data; no valid one has so much");
  }

  bool CopyNumber(uint32_t tag, Spliced& output) {
    // Not into the output itself, all of whose spare capacity a stream would fill with zeros.
    std::string field;
    {
      google::protobuf::io::StringOutputStream stream(&field);
      google::protobuf::io::CodedOutputStream coded(&stream);
      if (!Wire::SkipField(&input_, tag, &coded)) return false;
    }
    output.text += field;
    return true;
  }

  CodedInputStream& input_;
  const Replace replace_;
  const MessageBounds bounds_;
  int64_t fields_ = 0;
  int64_t text_bytes_ = 0;
};

bool ReadInto(CodedInputStream& input, std::byte* to, int length) {
  constexpr int kMostCachedBytes = 4 << 20;
  if (length <= kMostCachedBytes) return input.ReadRaw(to, length);
  for (int done = 0, size = 0; done < length; done += size) {
    const void* piece = nullptr;
    if (!input.GetDirectBufferPointer(&piece, &size)) return false;
    size = std::min(size, length - done);
    CopyUncached(to + done, static_cast<const std::byte*>(piece), size);
    if (!input.Skip(size)) return false;
  }
  return true;
}

v1::Tensor::Staged PlaceOf(size_t attachment) {
  v1::Tensor::Staged place;
  place.set_buffer(kAttachmentBuffer);
  place.set_offset(static_cast<int64_t>(attachment));
  return place;
}

// The empty `data` keeps the place from being merged with an earlier one.
void SetPlace(const v1::Tensor::Staged& place, Spliced& tensor) {
  tensor.AddField(v1::Tensor::kDataFieldNumber, {});
  tensor.AddField(v1::Tensor::kStagedFieldNumber, {place.SerializeAsString()});
}

}  // namespace

void Attach(const TensorView& tensor, v1::Tensor* message, Attachments& attachments) {
  if (std::ssize(tensor.data) < kSmallestAttachment) return ToProto(tensor, message);
  ToProto(tensor.type, message);
  *message->mutable_staged() = PlaceOf(attachments.size());
  attachments.push_back({tensor.data, tensor.owner});
}

absl::StatusOr<TensorView> FromProto(const v1::Tensor& message, const Attachments& attachments) {
  const auto position = static_cast<uint64_t>(message.staged().offset());
  if (!message.has_staged() || message.staged().buffer() != kAttachmentBuffer ||
      position >= attachments.size()) {
    return FromProto(message);
  }
  HASHERY_ASSIGN_OR_RETURN(TensorType type, TypeOf(message));
  const SharedBytes& attachment = attachments[position];
  return TensorView{std::move(type), attachment.bytes, Memory::kHost, attachment.owner};
}

std::vector<SharedBytes> EncodeWithAttachments(const google::protobuf::Message& message,
                                               const Attachments& attachments) {
  const auto spliced = std::make_shared<Spliced>(Spliced{message.SerializeAsString()});
  if (!attachments.empty()) {
    const std::string plain = std::move(spliced->text);
    const auto size = static_cast<int>(plain.size());
    CodedInputStream input(reinterpret_cast<const uint8_t*>(plain.data()), size);
    const auto splice = [&](int field, int length, Spliced& tensor) -> absl::StatusOr<bool> {
      if (field != v1::Tensor::kStagedFieldNumber) return false;
      v1::Tensor::Staged place;
      if (!place.ParseFromArray(plain.data() + input.CurrentPosition(), length) ||
          place.buffer() != kAttachmentBuffer || !input.Skip(length)) {
        return false;
      }
      const SharedBytes& attachment = attachments.at(place.offset());
      tensor.AddHeader(v1::Tensor::kDataFieldNumber, attachment.bytes.size());
      tensor.splices.push_back({tensor.text.size(), attachment});
      return true;
    };
    // What was encoded a moment ago is well-formed.
    *spliced = *Rewriter(input, splice).Rewrite(*message.GetDescriptor(), size);
  }
  std::vector<SharedBytes> pieces;
  const std::span<const std::byte> text = std::as_bytes(std::span(spliced->text));
  size_t done = 0;
  for (auto& [position, attachment] : spliced->splices) {
    pieces.push_back({text.subspan(done, position - done), spliced});
    pieces.push_back(std::move(attachment));
    done = position;
  }
  if (done < text.size()) pieces.push_back({text.subspan(done), spliced});
  return pieces;
}

absl::StatusOr<Attachments> DecodeWithAttachments(google::protobuf::io::ZeroCopyInputStream& input,
                                                  int64_t size, google::protobuf::Message& message,
                                                  AllocateAttachment allocate,
                                                  const MessageBounds& bounds) {
  const Descriptor& type = *message.GetDescriptor();
  Attachments attachments;
  if (size < kSmallestAttachment) {
    // Not ParseFromBoundedZeroCopyStream. After a stray end tag it backs up past the last slice,
    // and gRPC's reader then ends the process.
    google::protobuf::io::LimitingInputStream limited(&input, size);
    if (message.ParseFromZeroCopyStream(&limited) && limited.ByteCount() == size)
      return attachments;
    return Rewriter::Malformed(type);
  }
  constexpr int kLongestPlace = 256;
  CodedInputStream coded(&input);
  const auto detach = [&](int field, int length, Spliced& tensor) -> absl::StatusOr<bool> {
    if (field == v1::Tensor::kStagedFieldNumber) {
      std::string text;
      v1::Tensor::Staged place;
      if (length > kLongestPlace || !coded.ReadString(&text, length) ||
          !place.ParseFromString(text))
        return Rewriter::Malformed(type);
      if (place.buffer() == kAttachmentBuffer)
        return InvalidArgument("buffer: got 0, which names none");
      place.DiscardUnknownFields();
      SetPlace(place, tensor);
      return true;
    }
    if (field != v1::Tensor::kDataFieldNumber || length < kSmallestAttachment) return false;
    HASHERY_ASSIGN_OR_RETURN(const std::shared_ptr<std::byte> memory, allocate(length));
    if (!ReadInto(coded, memory.get(), length)) return Rewriter::Malformed(type);
    SetPlace(PlaceOf(attachments.size()), tensor);
    attachments.push_back({{memory.get(), static_cast<size_t>(length)}, memory});
    return true;
  };
  HASHERY_ASSIGN_OR_RETURN(const Spliced rest,
                           Rewriter(coded, detach, bounds).Rewrite(type, static_cast<int>(size)));
  if (!message.ParseFromString(rest.text)) return Rewriter::Malformed(type);
  return attachments;
}

}  // namespace hashery
