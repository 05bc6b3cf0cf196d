#include "frontends/tensorflow/checkpoint.h"

#include <google/protobuf/io/coded_stream.h>
#include <leveldb/env.h>
#include <leveldb/options.h>
#include <leveldb/table.h>

#include <algorithm>
#include <array>
#include <bit>
#include <new>

#include "base/error.h"

namespace castiron::tensorflow {
namespace {

// CRC-32C, rotated and offset as the index stores it.
uint32_t masked_checksum(std::span<const std::byte> bytes) {
  static constexpr auto kTable = [] {
    std::array<uint32_t, 256> table{};
    for (uint32_t byte = 0; byte < table.size(); ++byte) {
      table[byte] = byte;
      for (int bit = 0; bit < 8; ++bit) table[byte] = table[byte] >> 1U ^ (table[byte] & 1U) * 0x82f63b78U;
    }
    return table;
  }();
  uint32_t sum = ~0U;
  for (const std::byte byte : bytes)
    sum = sum >> 8U ^ kTable[(sum ^ std::to_integer<uint32_t>(byte)) & 0xffU];
  return std::rotr(~sum, 15) + 0xa282ead8U;
}

// LevelDB trusts the sizes in a table, and its sums of them can wrap around.
class TableFile : public leveldb::RandomAccessFile {
 public:
  explicit TableFile(std::string_view content) : content_(content) {}

  leveldb::Status Read(uint64_t offset, size_t size, leveldb::Slice* result, char* /*spare*/) const override {
    constexpr size_t kTrailer = 5;
    if (size < kTrailer || !holds(offset, size)) return outside();
    *result = {content_.data() + offset, size};
    return {};
  }

  /// The footer has no checksum, and LevelDB allocates what it says before reading.
  leveldb::Status check_footer() const {
    constexpr int kFooter = 48;
    if (content_.size() < kFooter) return outside();
    google::protobuf::io::CodedInputStream footer(
        reinterpret_cast<const uint8_t*>(content_.data() + content_.size() - kFooter), kFooter);
    for (int block = 0; block < 2; ++block) {
      uint64_t offset = 0;
      uint64_t size = 0;
      if (!footer.ReadVarint64(&offset) || !footer.ReadVarint64(&size) || !holds(offset, size))
        return outside();
    }
    return {};
  }

 private:
  static leveldb::Status outside() { return leveldb::Status::Corruption("a block lies outside the file"); }
  bool holds(uint64_t offset, uint64_t size) const {
    return offset <= content_.size() && size <= content_.size() - offset;
  }

  std::string_view content_;
};

std::map<std::string, std::string> read_table(const std::string& path) {
  const auto check = [&](const leveldb::Status& status) {
    if (status.ok()) return;
    fail_invalid("the checkpoint's index '{}' is damaged ({}); copy or export the model again", path,
                 status.ToString());
  };
  const std::shared_ptr<const MappedFile> mapped = MappedFile::open(path, "checkpoint's index");
  reject_placeholder_file(*mapped, path, "checkpoint's index");
  TableFile file(mapped->text());
  check(file.check_footer());
  leveldb::Options options;
  options.paranoid_checks = true;
  leveldb::Table* opened_table = nullptr;
  check(leveldb::Table::Open(options, &file, mapped->bytes().size(), &opened_table));
  const std::unique_ptr<leveldb::Table> table(opened_table);
  leveldb::ReadOptions reading;
  reading.verify_checksums = true;
  const std::unique_ptr<leveldb::Iterator> row(table->NewIterator(reading));
  std::map<std::string, std::string> rows;
  try {
    for (row->SeekToFirst(); row->Valid(); row->Next()) rows[row->key().ToString()] = row->value().ToString();
  } catch (const std::bad_alloc&) {
    // Only the footer's sizes can be checked before LevelDB allocates them.
    check(leveldb::Status::Corruption("a block is larger than memory"));
  }
  check(row->status());
  return rows;
}

}  // namespace

Checkpoint::Checkpoint(std::filesystem::path prefix) : prefix_(std::move(prefix)) {
  const std::string index = prefix_.string() + ".index";
  if (std::error_code absent; !std::filesystem::exists(index, absent)) {
    fail_invalid(
        "its value should be in '{}', which is missing; copy the SavedModel with its variables folder",
        index);
  }
  entries_ = read_table(index);
  if (!header_.ParseFromString(entries_[""]) || header_.num_shards() < 1)
    fail_invalid("'{}' is not the index of a checkpoint; export the model again", index);
  if (header_.endianness() != 0) fail_unsupported("the checkpoint '{}' is big-endian", index);
}

const MappedFile& Checkpoint::shard(int number) {
  std::shared_ptr<const MappedFile>& file = shards_[number];
  if (file == nullptr) {
    const std::string path =
        fmt::format("{}.data-{:05}-of-{:05}", prefix_.string(), number, header_.num_shards());
    file = MappedFile::open(path, "checkpoint's shard");
    reject_placeholder_file(*file, path, "checkpoint's shard");
  }
  return *file;
}

Tensor Checkpoint::load(const std::string& key) {
  pb::BundleEntry entry;
  if (!entries_.contains(key) || !entry.ParseFromString(entries_[key])) {
    fail_invalid("the checkpoint '{}' has no tensor '{}'; it may belong to another model", prefix_.string(),
                 key);
  }
  if (!entry.slices().empty())
    fail_unsupported("'{}' is a partitioned variable; export it whole, or freeze the graph", key);
  const DType dtype = dtype_of(entry.dtype());
  check_byte_count(entry.size(), dtype, extents_of(entry.shape()));
  if (entry.size() == 0) return {dtype, extents_of(entry.shape())};
  const MappedFile& file = shard(entry.shard_id());
  const bool inside = entry.offset() >= 0 && entry.offset() <= std::ssize(file.bytes()) - entry.size();
  const auto bytes =
      inside ? file.bytes().subspan(entry.offset(), entry.size()) : std::span<const std::byte>();
  if (!inside || masked_checksum(bytes) != entry.crc32c()) {
    fail_invalid("'{}' is {} in shard {} of the checkpoint '{}'; copy or export the model again", key,
                 inside ? "damaged" : "cut short", entry.shard_id(), prefix_.string());
  }
  Tensor tensor(dtype, extents_of(entry.shape()));
  std::ranges::copy(bytes, tensor.data());
  file.release(bytes);
  return tensor;
}

}  // namespace castiron::tensorflow
