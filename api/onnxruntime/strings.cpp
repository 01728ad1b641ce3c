// Reads and writes tensors of strings.

#include <algorithm>

#include "api/onnxruntime/table.h"
#include "api/onnxruntime/value.h"

namespace minirt::ort {
namespace {

std::string& string_at(const OrtValue& value, std::size_t index) {
  const std::span<std::string> strings = strings_of(value);
  if (index >= strings.size()) {
    refuse("there is no string " + std::to_string(index) + " among " +
           std::to_string(strings.size()));
  }
  return strings[index];
}

std::size_t total_length(const OrtValue& value) {
  std::size_t length = 0;
  for (const std::string& text : strings_of(value)) length += text.size();
  return length;
}

void require_one_each(const OrtValue& value, std::size_t count) {
  if (count == strings_of(value).size()) return;
  refuse("the tensor has " + std::to_string(value.view.size()) + " strings, not " +
         std::to_string(count));
}

char* room_for(std::size_t needed, void* buffer, std::size_t room) {
  if (room < needed) refuse("the buffer is too small for " + std::to_string(needed) + " bytes");
  return array(static_cast<char*>(buffer), needed).data();
}

}  // namespace

void add_string_functions(OrtApi& api) {
  implement(api.FillStringTensor, [](OrtValue& value, const char* const* texts, std::size_t count) {
    require_one_each(value, count);
    std::ranges::transform(array(texts, count), strings_of(value).begin(), not_null<const char>);
  });
  implement(api.FillStringTensorElement, [](OrtValue& value, std::string_view text,
                                            std::size_t index) { string_at(value, index) = text; });
  implement(api.GetResizedStringTensorElementBuffer,
            [](OrtValue& value, std::size_t index, std::size_t length, char*& out) {
              std::string& text = string_at(value, index);
              text.resize(length);
              out = text.data();
            });
  implement(api.GetStringTensorDataLength,
            [](const OrtValue& value, std::size_t& out) { out = total_length(value); });
  implement(api.GetStringTensorContent, [](const OrtValue& value, void* buffer, std::size_t room,
                                           std::size_t* offsets, std::size_t count) {
    require_one_each(value, count);
    char* const first = room_for(total_length(value), buffer, room);
    char* next = first;
    auto offset = array(offsets, count).begin();
    for (const std::string& text : strings_of(value)) {
      *offset++ = next - first;
      next = std::ranges::copy(text, next).out;
    }
  });
  implement(api.GetStringTensorElementLength,
            [](const OrtValue& value, std::size_t index, std::size_t& out) {
              out = string_at(value, index).size();
            });
  implement(api.GetStringTensorElement,
            [](const OrtValue& value, std::size_t room, std::size_t index, void* buffer) {
              const std::string& text = string_at(value, index);
              std::ranges::copy(text, room_for(text.size(), buffer, room));
            });
}

}  // namespace minirt::ort
