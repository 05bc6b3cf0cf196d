// The container: a header, a table of sections, the sections, and last the metadata.
#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <functional>

#include "base/error.h"
#include "base/files.h"
#include "base/hash.h"
#include "base/numeric.h"
#include "base/tensor_ops.h"
#include "plan/plan_data.h"
#include "plan/summary.h"

namespace castiron {
namespace {

static_assert(std::endian::native == std::endian::little, "plans are little-endian");

constexpr std::array<char, 8> kMagic = {'C', 'A', 'S', 'T', 'I', 'R', 'O', 'N'};
constexpr int64_t kPage = 4096;
constexpr int64_t kAlignment = 256;

struct Header {
  std::array<char, 8> magic = kMagic;
  uint32_t version = kPlanFormatVersion;
  uint32_t section_count = 0;
  uint64_t file_bytes = 0;
  uint64_t table_checksum = 0;
};

struct SectionEntry {
  uint64_t offset = 0;
  uint64_t bytes = 0;
  uint64_t checksum = 0;
};

using Bytes = std::span<const std::byte>;

// The sections in file order, with their places.
class Layout {
 public:
  explicit Layout(const detail::PlanData& plan) {
    metadata_.Finish(fb::Plan::Pack(metadata_, &plan.metadata));
    for (const Tensor& section : plan.sections) contents.push_back(bytes_of(section));
    contents.push_back(std::as_bytes(std::span(metadata_.GetBufferPointer(), metadata_.GetSize())));
    end = static_cast<int64_t>(sizeof(Header) + contents.size() * sizeof(SectionEntry));
    for (const Bytes content : contents) {
      end = round_up(end, std::ssize(content) >= 16 * kPage ? kPage : kAlignment);
      table.push_back({static_cast<uint64_t>(end), content.size(), 0});
      end += std::ssize(content);
    }
  }

  std::vector<Bytes> contents;
  std::vector<SectionEntry> table;
  int64_t end = 0;

 private:
  flatbuffers::FlatBufferBuilder metadata_;
};

// Gives the bytes of the file to `write`, in order.
void serialize(const detail::PlanData& plan, const std::function<void(Bytes)>& write) {
  Layout layout(plan);
  for (size_t i = 0; i < layout.table.size(); ++i) layout.table[i].checksum = hash_bytes(layout.contents[i]);
  const Bytes table = std::as_bytes(std::span(layout.table));
  const Header header{.section_count = static_cast<uint32_t>(layout.table.size()),
                      .file_bytes = static_cast<uint64_t>(layout.end),
                      .table_checksum = hash_bytes(table)};
  write(std::as_bytes(std::span(&header, 1)));
  write(table);
  uint64_t written = sizeof(header) + table.size();
  for (size_t i = 0; i < layout.table.size(); ++i) {
    write(std::vector<std::byte>(layout.table[i].offset - written));
    write(layout.contents[i]);
    written = layout.table[i].offset + layout.table[i].bytes;
  }
}

// A plan's file that is open, or its bytes.
struct Source {
  /// Follows "the plan" in messages.
  std::string name;
  uint64_t size = 0;
  /// Gives the bytes of a range that lies inside the file.
  std::function<Tensor(uint64_t offset, uint64_t bytes)> read;

  [[noreturn]] void fail_damaged(std::string_view how) const {
    fail_invalid("the plan {} is damaged: {}; copy or build it again", name, how);
  }
};

std::vector<Tensor> checked_sections(const Source& file, const Header& header) {
  const uint64_t table_bytes = uint64_t{header.section_count} * sizeof(SectionEntry);
  const bool fits = header.section_count > 0 && table_bytes <= file.size - sizeof(Header);
  const Tensor stored_table = fits ? file.read(sizeof(Header), table_bytes) : Tensor();
  if (!fits || hash_bytes(bytes_of(stored_table)) != header.table_checksum)
    file.fail_damaged("its table of sections fails its checksum");
  std::vector<SectionEntry> table(header.section_count);
  std::memcpy(table.data(), stored_table.data(), table_bytes);
  std::vector<Tensor> sections;
  uint64_t end = 0;
  for (const SectionEntry& entry : table) {
    const size_t number = sections.size();
    if (entry.offset % kAlignment != 0 || entry.offset < end || entry.offset > file.size ||
        entry.bytes > file.size - entry.offset) {
      file.fail_damaged(fmt::format("section {} lies outside the file", number));
    }
    end = entry.offset + entry.bytes;
    if (hash_bytes(bytes_of(sections.emplace_back(file.read(entry.offset, entry.bytes)))) != entry.checksum)
      file.fail_damaged(fmt::format("section {} fails its checksum", number));
  }
  return sections;
}

std::shared_ptr<detail::PlanData> unpack(std::vector<Tensor> sections, const Header& header) {
  const Bytes metadata = bytes_of(sections.back());
  constexpr int kDeepest = 16;
  const auto* start = reinterpret_cast<const uint8_t*>(metadata.data());
  if (metadata.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail_invalid("its metadata is too large");
  flatbuffers::Verifier verifier(start, metadata.size(), kDeepest, metadata.size());
  if (!fb::VerifyPlanBuffer(verifier)) fail_invalid("its metadata is malformed");
  auto plan = std::make_shared<detail::PlanData>();
  plan->format_version = header.version;
  fb::GetPlan(start)->UnPackTo(&plan->metadata);
  sections.pop_back();
  plan->sections = std::move(sections);
  validate(*plan);
  return plan;
}

std::shared_ptr<const MappedFile> open_plan(const std::filesystem::path& path) {
  std::shared_ptr<const MappedFile> file = MappedFile::open(path, "plan");
  reject_placeholder_file(*file, path, "plan");
  if (!looks_like_plan(file->bytes())) {
    fail_invalid("'{}' is not a Castiron plan; make one with 'castiron build MODEL -o PLAN'", path.string());
  }
  return file;
}

Plan read_plan(const Source& file) {
  Header header{.file_bytes = sizeof(Header)};
  if (file.size >= sizeof(header)) std::memcpy(&header, file.read(0, sizeof(header)).data(), sizeof(header));
  if (header.version > kPlanFormatVersion) {
    fail_unsupported(
        "the plan {} has format {}, and this Castiron reads up to {}; update Castiron or build the plan "
        "again",
        file.name, header.version, kPlanFormatVersion);
  }
  if (file.size < header.file_bytes) {
    fail_invalid("the plan {} is truncated: it has {} of {} bytes; copy or build it again", file.name,
                 file.size, header.file_bytes);
  }
  if (header.version == 0 || file.size != header.file_bytes)
    file.fail_damaged("its header does not fit the file");
  std::vector<Tensor> sections = checked_sections(file, header);
  try {
    return Plan(unpack(std::move(sections), header));
  } catch (const Error& error) {
    file.fail_damaged(error.what());
  }
}

}  // namespace

bool looks_like_plan(Bytes bytes) {
  return bytes.size() >= kMagic.size() && std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0;
}

size_t Plan::byte_size() const { return Layout(*data_).end; }

void Plan::save(const std::filesystem::path& path) const {
  AtomicFile file(path);
  serialize(*data_, [&](Bytes bytes) { file.write(bytes); });
  file.commit();
}

void Plan::to_bytes(std::span<std::byte> target) const {
  if (const size_t size = byte_size(); target.size() < size)
    fail_invalid("the plan has {} bytes, but there is room for {}; give a larger buffer", size,
                 target.size());
  auto next = target.begin();
  serialize(*data_, [&](Bytes bytes) { next = std::ranges::copy(bytes, next).out; });
}

std::vector<std::byte> Plan::to_bytes() const {
  std::vector<std::byte> bytes(byte_size());
  to_bytes(bytes);
  return bytes;
}

std::vector<std::pair<std::string, std::string>> Plan::options() const {
  std::vector<std::pair<std::string, std::string>> options;
  for (const auto& option : data_->metadata.options) options.emplace_back(option->key, option->value);
  return options;
}

std::map<std::string, std::string> Plan::properties() const {
  std::map<std::string, std::string> properties;
  for (const auto& property : data_->metadata.properties) properties[property->key] = property->value;
  return properties;
}

Plan Plan::from_bytes(Bytes bytes) {
  if (!looks_like_plan(bytes))
    fail_invalid("these {} bytes are not a Castiron plan; compile a model to get one", bytes.size());
  const auto copy = [&](uint64_t offset, uint64_t size) {
    return Tensor(DType::kU8, {static_cast<int64_t>(size)}, const_cast<std::byte*>(bytes.data() + offset))
        .owned();
  };
  return read_plan({"in memory", bytes.size(), copy});
}

// Each section gets memory of its own, so that an engine keeps only those that it uses.
Plan Plan::load(const std::filesystem::path& path) {
  constexpr int64_t kLongestRead = 1 << 30;  // Windows' C library counts a read's bytes in an int.
  open_plan(path);
  std::ifstream stream(path, std::ios::binary | std::ios::ate);
  const auto read = [&](uint64_t offset, uint64_t bytes) {
    Tensor part(DType::kU8, {static_cast<int64_t>(bytes)});
    // If the file shrinks meanwhile, the zeros that are left fail their checksum.
    stream.seekg(static_cast<std::streamoff>(offset));
    for (int64_t done = 0; done < part.size(); done += kLongestRead)
      stream.read(reinterpret_cast<char*>(part.data()) + done, std::min(part.size() - done, kLongestRead));
    return part;
  };
  return read_plan(
      {"'" + path.string() + "'", static_cast<uint64_t>(std::max<std::streamoff>(stream.tellg(), 0)), read});
}

Plan Plan::map(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> file = open_plan(path);
  const auto view = [&](uint64_t offset, uint64_t bytes) {
    return Tensor(DType::kU8, {static_cast<int64_t>(bytes)},
                  const_cast<std::byte*>(file->bytes().data() + offset), file);
  };
  return read_plan({"'" + path.string() + "'", file->bytes().size(), view});
}

}  // namespace castiron
