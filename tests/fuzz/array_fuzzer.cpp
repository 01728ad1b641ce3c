// Reads an .npy, .npz or .pb file, as the command does with its inputs.

#include <miniz.h>

#include <onnx/onnx-data.pb.h>

#include "core/format.h"
#include "tests/fuzz/checks.h"
#include "tests/fuzz/random.h"
#include "tools/formats/npy.h"
#include "tools/formats/tensor_files.h"

namespace minirt::fuzz {
namespace {

void read_array_file(std::string_view bytes) {
  // Only a file with neither of NumPy's signatures is taken for what its name says.
  const std::filesystem::path path = write_scratch_file("array.pb", bytes);
  ValueInfo expected;
  expected.is_sequence = bytes.size() % 4 == 0;
  expected.is_optional = bytes.size() % 8 < 2;
  touch(tools::read_tensors(path, expected, [](const std::string&, std::size_t) { return true; }));
}

/// A header that may say anything, and mostly a body of the length that it asks for.
std::string make_npy(Random& random) {
  const char kind = random.pick({'b', 'i', 'u', 'f', 'U', 'S', 'O', 'c'});
  const std::int64_t width = random.one_in(8) ? random.integer() : 1 << random.below(4);
  const Shape shape = random.similar(random.shape());
  const std::string dictionary = format(
      "{{'descr': '{}{}{}', 'fortran_order': {}, 'shape': ({})}}\n", random.pick({'<', '>', '|'}),
      kind, width, random.pick({"True", "False"}), join(shape));
  std::uint64_t size = width * std::uint64_t{kind == 'U' ? 4U : 1U};
  for (const std::int64_t extent : shape) size *= extent;
  std::string body(size % 4096, '\0');
  for (char& byte : body) byte = static_cast<char>(random.one_in(8) ? random.below(256) : 0);
  return std::string(tools::kNpyMagic) +
         std::string{1, 0, static_cast<char>(dictionary.size()), 0} + dictionary + body;
}

/// Mutating an archive's bytes rarely gets past its compression and its checksums.
std::string make_npz(const std::string& member, Random& random) {
  mz_zip_archive archive{};
  mz_zip_writer_init_heap_v2(&archive, 0, 0, random.one_in(2) ? MZ_ZIP_FLAG_WRITE_ZIP64 : 0);
  for (int count = 1 + random.below(2); count > 0; --count) {
    const std::string name = random.text() + ".npy";
    mz_zip_writer_add_mem(&archive, name.c_str(), member.data(), member.size(), random.below(2));
  }
  void* start = nullptr;
  std::size_t size = 0;
  mz_zip_writer_finalize_heap_archive(&archive, &start, &size);
  std::string bytes(static_cast<const char*>(start), size);
  mz_free(start);
  mz_zip_writer_end(&archive);
  return bytes;
}

/// A tensor whose fields may disagree, alone or in a sequence or an optional.
std::string make_pb(Random& random) {
  onnx::TensorProto tensor;
  assign(tensor, random.tensor(random.dtype(), random.shape()));
  if (random.one_in(2)) {
    for (int count = random.below(5); count > 0; --count) {
      tensor.add_int32_data(static_cast<std::int32_t>(random.integer()));
      tensor.add_int64_data(random.integer());
      tensor.add_uint64_data(random.integer());
      tensor.add_float_data(random.real());
      tensor.add_double_data(random.real());
    }
    tensor.clear_raw_data();
  }
  if (random.one_in(2)) {
    const Shape shape = random.similar({tensor.dims().begin(), tensor.dims().end()});
    tensor.mutable_dims()->Assign(shape.begin(), shape.end());
  }
  if (random.one_in(8)) {
    add_external_entry(tensor, "location", "array.pb");
    add_external_entry(tensor, random.pick({"offset", "length"}), format("{}", random.integer()));
  }
  onnx::OptionalProto optional;
  onnx::SequenceProto& sequence = *optional.mutable_sequence_value();
  *sequence.add_tensor_values() = tensor;
  return random
      .pick<const google::protobuf::MessageLite*>({&tensor, &tensor, &sequence, &optional})
      ->SerializeAsString();
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  return check([&] { read_array_file({reinterpret_cast<const char*>(data), size}); });
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size,
                                               std::size_t capacity, unsigned seed) {
  Random random(seed);
  try {
    switch (random.below(16)) {
      case 0: return deliver(make_npy(random), data, size, capacity);
      case 1: return deliver(make_npz({data, data + size}, random), data, size, capacity);
      case 2: return deliver(make_pb(random), data, size, capacity);
      default: return LLVMFuzzerMutate(data, size, capacity);
    }
  } catch (const Error&) {
    return size;  // The tensor would have been too large.
  }
}

}  // namespace minirt::fuzz
