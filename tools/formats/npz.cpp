#include "tools/formats/npz.h"

#include <miniz.h>

#include <memory>

#include "tools/common/console.h"
#include "tools/formats/npy.h"

namespace minirt::tools {
namespace {

constexpr std::string_view kExtension = ".npy";

[[noreturn]] void fail_to_unzip(mz_zip_archive& archive) {
  fail(ErrorKind::InvalidInput, "the archive is damaged or truncated ({})",
       mz_zip_get_error_string(mz_zip_get_last_error(&archive)));
}

std::string member_name(mz_zip_archive& archive, mz_uint index) {
  std::string name(mz_zip_reader_get_filename(&archive, index, nullptr, 0), '\0');
  mz_zip_reader_get_filename(&archive, index, name.data(), name.size());
  if (name.empty()) fail_to_unzip(archive);
  name.pop_back();  // The terminator.
  return name;
}

Tensor read_member(mz_zip_archive& archive, mz_uint index) {
  std::unique_ptr<mz_zip_reader_extract_iter_state, decltype(&mz_zip_reader_extract_iter_free)>
      member(mz_zip_reader_extract_iter_new(&archive, index, 0), mz_zip_reader_extract_iter_free);
  if (!member) fail_to_unzip(archive);
  // Memory is set aside for the size that a member claims, before any of it is read.
  constexpr std::uint64_t kMostDeflation = 1032;
  if (member->file_stat.m_uncomp_size / kMostDeflation > member->file_stat.m_comp_size) {
    fail(ErrorKind::InvalidInput, "it is damaged: it claims to be {} bytes long",
         member->file_stat.m_uncomp_size);
  }
  Tensor array = read_npy(member->file_stat.m_uncomp_size, [&](void* target, std::size_t count) {
    if (count > 0 && mz_zip_reader_extract_iter_read(member.get(), target, count) != count) {
      fail_to_unzip(archive);
    }
  });
  const bool checksum_matches = member->file_crc32 == member->file_stat.m_crc32;
  if (!checksum_matches) fail(ErrorKind::InvalidInput, "it is damaged: its checksum is wrong");
  return array;
}

// miniz refuses to write a name that starts with a slash, as most of PyTorch's do, so the records
// of an uncompressed ZIP64 archive are written here. See PKWARE's APPNOTE.TXT, section 4.3.

using U16 = std::uint16_t;
using U32 = std::uint32_t;
using U64 = std::uint64_t;

constexpr U16 kZip64Version = 45;
constexpr U16 kZip64Tag = 1;
constexpr U32 kSeeZip64 = 0xffffffff;

/// The fields' bytes, one after another.
template <typename... Fields>
std::string packed(const Fields&... fields) {
  std::string bytes;
  (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  return bytes;
}

/// The fields that a member's own header shares with its entry in the directory.
std::string member_fields(U32 checksum, const std::string& name, const std::string& extra) {
  constexpr U16 kUtf8Name = 1 << 11;
  constexpr U16 kStored = 0;
  constexpr U32 kStartOf1980 = 0x00210000;
  return packed(kZip64Version, kUtf8Name, kStored, kStartOf1980, checksum, kSeeZip64, kSeeZip64,
                static_cast<U16>(name.size()), static_cast<U16>(extra.size()));
}

std::string local_header(const std::string& name, U32 checksum, U64 size) {
  const std::string extra = packed(kZip64Tag, U16{16}, size, size);
  return "PK\3\4" + member_fields(checksum, name, extra) + name + extra;
}

std::string directory_entry(const std::string& name, U32 checksum, U64 size, U64 offset) {
  const std::string extra = packed(kZip64Tag, U16{24}, size, size, offset);
  const std::string no_comment_or_attributes(10, '\0');
  return "PK\1\2" + packed(kZip64Version) + member_fields(checksum, name, extra) +
         no_comment_or_attributes + packed(kSeeZip64) + name + extra;
}

std::string end_records(U64 count, U64 directory_size, U64 directory_offset) {
  constexpr U32 kFirstDisk = 0;
  const std::string plain_end = "PK\5\6";
  if (count == 0) return plain_end + std::string(18, '\0');  // NumPy knows only this form.
  const std::string end = packed(kZip64Version, kZip64Version, kFirstDisk, kFirstDisk, count, count,
                                 directory_size, directory_offset);
  return "PK\6\6" + packed(U64{end.size()}) + end +                                  //
         "PK\6\7" + packed(kFirstDisk, directory_offset + directory_size, U32{1}) +  //
         plain_end + packed(kFirstDisk, kSeeZip64, kSeeZip64, kSeeZip64, U16{0});
}

U32 add_to_checksum(U32 checksum, std::string_view bytes) {
  if (bytes.empty()) return checksum;
  return mz_crc32(checksum, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size());
}

}  // namespace

TensorMap read_npz(const std::filesystem::path& path, const ArrayFilter& wanted) {
  mz_zip_archive archive{};
  if (mz_zip_reader_init_file(&archive, path.c_str(), 0) == MZ_FALSE) fail_to_unzip(archive);
  const std::unique_ptr<mz_zip_archive, decltype(&mz_zip_reader_end)> closer(&archive,
                                                                             mz_zip_reader_end);
  std::vector<TensorMap::Entry> arrays;
  const mz_uint count = mz_zip_reader_get_num_files(&archive);
  for (mz_uint index = 0; index < count; ++index) {
    std::string name = member_name(archive, index);
    if (!name.ends_with(kExtension)) {
      fail(ErrorKind::InvalidInput, "it is a zip archive, but not NumPy's: it holds '{}'", name);
    }
    name.resize(name.size() - kExtension.size());
    if (!wanted(name, count)) continue;
    try {
      arrays.push_back({name, read_member(archive, index)});
    } catch (const Error& error) {
      fail(error.kind(), "array '{}': {}", name, error.what());
    }
  }
  return TensorMap(std::move(arrays));
}

void write_npz(const TensorMap& arrays, std::ostream& stream) {
  std::string directory;
  U64 offset = 0;
  for (const auto& [key, tensor] : arrays) {
    const std::string name = key + std::string(kExtension);
    if (name.size() > std::numeric_limits<U16>::max()) {
      fail(ErrorKind::WriteFailed, "the name '{:.40}...' is too long for an .npz file", key);
    }
    const NpyFile file = encode_npy(tensor);
    const std::string_view body(static_cast<const char*>(file.body.raw_data()),
                                file.body.byte_size());
    const U32 checksum = add_to_checksum(add_to_checksum(0, file.header), body);
    const U64 size = file.header.size() + body.size();
    const std::string header = local_header(name, checksum, size);
    stream << header << file.header << body;
    directory += directory_entry(name, checksum, size, offset);
    offset += header.size() + size;
  }
  stream << directory << end_records(arrays.size(), directory.size(), offset);
}

}  // namespace minirt::tools
