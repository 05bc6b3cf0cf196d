// The container: a header, a table of sections, the sections, and last the metadata.
#include <array>
#include <bit>
#include <cstring>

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

std::vector<Bytes> checked_sections(Bytes file, const Header& header) {
  const uint64_t table_bytes = uint64_t{header.section_count} * sizeof(SectionEntry);
  if (header.section_count == 0 || table_bytes > file.size() - sizeof(Header) ||
      hash_bytes(file.subspan(sizeof(Header), table_bytes)) != header.table_checksum) {
    fail_invalid("its table of sections fails its checksum");
  }
  std::vector<SectionEntry> table(header.section_count);
  std::memcpy(table.data(), file.data() + sizeof(Header), table_bytes);
  std::vector<Bytes> sections;
  for (const SectionEntry& entry : table) {
    if (entry.offset % kAlignment != 0 || entry.offset > file.size() ||
        entry.bytes > file.size() - entry.offset) {
      fail_invalid("section {} lies outside the file", sections.size());
    }
    const Bytes content = file.subspan(entry.offset, entry.bytes);
    if (hash_bytes(content) != entry.checksum) fail_invalid("section {} fails its checksum", sections.size());
    sections.push_back(content);
  }
  return sections;
}

std::shared_ptr<detail::PlanData> read_plan(const std::shared_ptr<const MappedFile>& file,
                                            const Header& header) {
  std::vector<Bytes> sections = checked_sections(file->bytes(), header);
  const Bytes metadata = sections.back();
  sections.pop_back();
  constexpr int kDeepest = 16;
  const auto* start = reinterpret_cast<const uint8_t*>(metadata.data());
  if (metadata.size() >= FLATBUFFERS_MAX_BUFFER_SIZE) fail_invalid("its metadata is too large");
  flatbuffers::Verifier verifier(start, metadata.size(), kDeepest, metadata.size());
  if (!fb::VerifyPlanBuffer(verifier)) fail_invalid("its metadata is malformed");
  auto plan = std::make_shared<detail::PlanData>();
  plan->format_version = header.version;
  fb::GetPlan(start)->UnPackTo(&plan->metadata);
  for (const Bytes section : sections) {
    plan->sections.emplace_back(DType::kU8, std::vector<int64_t>{std::ssize(section)},
                                const_cast<std::byte*>(section.data()), file);
  }
  validate(*plan);
  return plan;
}

}  // namespace

bool looks_like_plan(Bytes bytes) {
  return bytes.size() >= kMagic.size() && std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) == 0;
}

int64_t file_size(const detail::PlanData& plan) { return Layout(plan).end; }

void Plan::save(const std::filesystem::path& path) const {
  Layout layout(*data_);
  for (size_t i = 0; i < layout.table.size(); ++i) layout.table[i].checksum = hash_bytes(layout.contents[i]);
  const Bytes table = std::as_bytes(std::span(layout.table));
  const Header header{.section_count = static_cast<uint32_t>(layout.table.size()),
                      .file_bytes = static_cast<uint64_t>(layout.end),
                      .table_checksum = hash_bytes(table)};
  AtomicFile file(path);
  file.write(std::as_bytes(std::span(&header, 1)));
  file.write(table);
  uint64_t written = sizeof(header) + table.size();
  for (size_t i = 0; i < layout.table.size(); ++i) {
    file.write(std::string(layout.table[i].offset - written, '\0'));
    file.write(layout.contents[i]);
    written = layout.table[i].offset + layout.table[i].bytes;
  }
  file.commit();
}

Plan Plan::load(const std::filesystem::path& path) {
  const std::shared_ptr<const MappedFile> file = MappedFile::open(path, "plan");
  reject_placeholder_file(*file, path, "plan");
  const Bytes bytes = file->bytes();
  if (!looks_like_plan(bytes)) {
    fail_invalid("'{}' is not a Castiron plan; make one with 'castiron build MODEL -o PLAN'", path.string());
  }
  Header header{.file_bytes = sizeof(Header)};
  if (bytes.size() >= sizeof(header)) std::memcpy(&header, bytes.data(), sizeof(header));
  if (header.version > kPlanFormatVersion) {
    fail_unsupported(
        "the plan '{}' has format {}, and this Castiron reads up to {}; update Castiron or build the plan "
        "again",
        path.string(), header.version, kPlanFormatVersion);
  }
  if (bytes.size() < header.file_bytes) {
    fail_invalid("the plan '{}' is truncated: it has {} of {} bytes; copy or build it again", path.string(),
                 bytes.size(), header.file_bytes);
  }
  try {
    if (header.version == 0 || bytes.size() != header.file_bytes)
      fail_invalid("its header does not fit the file");
    return Plan(read_plan(file, header));
  } catch (const Error& error) {
    fail_invalid("the plan '{}' is damaged: {}; copy or build it again", path.string(), error.what());
  }
}

}  // namespace castiron
