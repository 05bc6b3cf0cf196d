#include "tools/files/picture_files.h"

#include <libexif/exif-data.h>
#include <stb/stb_image.h>

#include <array>
#include <charconv>
#include <climits>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "base/numeric.h"

namespace castiron {
namespace {

using namespace std::string_view_literals;

int64_t big_endian(std::string_view bytes) {
  int64_t number = 0;
  for (const unsigned char byte : bytes) number = number * 256 + byte;
  return number;
}

// PGM and PPM, binary and plain. stb_image is no use for them: it ignores the largest value in the header,
// swaps the bytes of 16-bit samples, and does not notice a truncated file.
class PnmReader {
 public:
  static bool starts_like_one(std::string_view content) {
    return contains(std::array{"P2"sv, "P3"sv, "P5"sv, "P6"sv}, content.substr(0, 2));
  }

  explicit PnmReader(std::string_view content)
      : rest_(content.substr(2)),
        is_plain_(content[1] == '2' || content[1] == '3'),
        is_grey_(content[1] == '2' || content[1] == '5') {}

  std::optional<Picture> read(int64_t channels) {
    Picture picture{.channels = channels};
    picture.width = next_number();
    picture.height = next_number();
    picture.white = next_number();
    if (picture.width < 1 || picture.height < 1 || picture.white < 1 || picture.white > UINT16_MAX ||
        rest_.empty())
      return std::nullopt;
    rest_.remove_prefix(1);  // One blank ends the header.
    for (int64_t pixel = 0; pixel < picture.height * picture.width; ++pixel) {
      std::array<int64_t, 3> rgb{};
      for (size_t i = 0; i < rgb.size(); ++i) {
        rgb.at(i) = is_grey_ && i > 0 ? rgb[0] : next_sample(picture.white);
        if (rgb.at(i) < 0 || rgb.at(i) > picture.white) return std::nullopt;
      }
      // BT.601's weights, as stb_image rounds them for the other formats.
      if (channels == 1) rgb[0] = (77 * rgb[0] + 150 * rgb[1] + 29 * rgb[2]) / 256;
      picture.samples.insert(picture.samples.end(), rgb.begin(), rgb.begin() + channels);
    }
    return picture;
  }

 private:
  // These give -1 if there is none.
  int64_t next_sample(int64_t white) {
    if (is_plain_) return next_number();
    const size_t size = white > UINT8_MAX ? 2 : 1;
    if (rest_.size() < size) return -1;
    const int64_t sample = big_endian(rest_.substr(0, size));
    rest_.remove_prefix(size);
    return sample;
  }

  int64_t next_number() {
    constexpr std::string_view kBlanks = " \t\r\n\v\f";
    for (skip_to(rest_.find_first_not_of(kBlanks)); rest_.starts_with('#');
         skip_to(rest_.find_first_not_of(kBlanks)))
      skip_to(rest_.find_first_of("\r\n"));
    int number = -1;
    skip_to(std::from_chars(rest_.begin(), rest_.end(), number).ptr - rest_.begin());
    return number;
  }

  void skip_to(size_t place) { rest_.remove_prefix(std::min(place, rest_.size())); }

  std::string_view rest_;
  bool is_plain_;
  bool is_grey_;
};

// stb_image takes what a truncated BMP or GIF lacks for zeros, so its reads are watched.
struct WatchedInput {
  std::string_view rest;
  bool was_too_short = false;

  static int read(void* self, char* bytes, int most) {
    auto& input = *static_cast<WatchedInput*>(self);
    input.was_too_short = input.was_too_short || (input.rest.empty() && most > 0);
    const auto count = static_cast<int>(input.rest.copy(bytes, most));
    skip(self, count);
    return count;
  }
  static void skip(void* self, int count) {
    std::string_view& rest = static_cast<WatchedInput*>(self)->rest;
    rest.remove_prefix(std::min<size_t>(count, rest.size()));
  }
  static int is_at_end(void* self) { return static_cast<WatchedInput*>(self)->rest.empty() ? 1 : 0; }
};

std::optional<Picture> decode_with_stb(std::string_view content, int64_t channels) {
  constexpr stbi_io_callbacks kCallbacks{WatchedInput::read, WatchedInput::skip, WatchedInput::is_at_end};
  WatchedInput input{content};
  int width = 0;
  int height = 0;
  int stored_channels = 0;
  const std::unique_ptr<stbi_us, decltype(&stbi_image_free)> samples(
      stbi_load_16_from_callbacks(&kCallbacks, &input, &width, &height, &stored_channels,
                                  static_cast<int>(channels)),
      stbi_image_free);
  if (!samples || input.was_too_short || width == 0 || height == 0) return std::nullopt;
  return Picture{
      height, width, channels, UINT16_MAX, {samples.get(), samples.get() + channels * height * width}};
}

// The content of a PNG's eXIf chunk. A chunk is a 4-byte length, a 4-byte type, the content and a 4-byte CRC.
std::string_view png_exif(std::string_view content) {
  constexpr size_t kSignature = 8;
  constexpr size_t kFrame = 12;
  for (size_t at = kSignature; at + kFrame <= content.size();) {
    const size_t length = big_endian(content.substr(at, 4));
    if (content.substr(at + 4, 4) == "eXIf") return content.substr(at + 8, length);
    at += kFrame + length;
  }
  return {};
}

// From 1, which is upright, to 8; or 0 if the file gives none.
int exif_orientation(std::string_view content) {
  // libexif finds the data in a JPEG by itself, and otherwise wants it behind JPEG's label.
  constexpr std::string_view kLabel = "Exif\0\0"sv;
  std::string labelled;
  if (content.starts_with("\x89PNG")) {
    const std::string_view chunk = png_exif(content);
    content = labelled.append(chunk.starts_with(kLabel) ? "" : kLabel).append(chunk);
  }
  const std::unique_ptr<ExifData, decltype(&exif_data_unref)> exif(
      exif_data_new_from_data(reinterpret_cast<const unsigned char*>(content.data()), content.size()),
      exif_data_unref);
  const ExifEntry* entry =
      exif ? exif_content_get_entry(exif->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION) : nullptr;
  if (entry == nullptr || entry->size < exif_format_get_size(entry->format)) return 0;
  const ExifByteOrder order = exif_data_get_byte_order(exif.get());
  if (entry->format == EXIF_FORMAT_LONG) return static_cast<int>(exif_get_long(entry->data, order));
  return entry->format == EXIF_FORMAT_SHORT ? exif_get_short(entry->data, order) : 0;
}

Picture upright(Picture stored, int orientation) {
  if (orientation < 2 || orientation > 8) return stored;
  // Each orientation reverses the order of the stored rows or columns, and from 5 on then swaps the two axes.
  const bool reverses_rows = contains(std::array{3, 4, 6, 7}, orientation);
  const bool reverses_columns = contains(std::array{2, 3, 7, 8}, orientation);
  const bool transposes = orientation >= 5;
  Picture shown = stored;
  if (transposes) std::swap(shown.height, shown.width);
  for (int64_t row = 0; row < stored.height; ++row) {
    const int64_t y = reverses_rows ? stored.height - 1 - row : row;
    for (int64_t column = 0; column < stored.width; ++column) {
      const int64_t x = reverses_columns ? stored.width - 1 - column : column;
      const int64_t place = transposes ? x * shown.width + y : y * shown.width + x;
      std::copy_n(&stored.samples[(row * stored.width + column) * stored.channels], stored.channels,
                  &shown.samples[place * stored.channels]);
    }
  }
  return shown;
}

}  // namespace

Picture decode_picture(const std::filesystem::path& path, int64_t channels) {
  const auto file = MappedFile::open(path, "picture");
  reject_placeholder_file(*file, path, "picture");
  const std::string_view content = file->text().substr(0, INT_MAX);
  std::optional<Picture> picture = PnmReader::starts_like_one(content) ? PnmReader(content).read(channels)
                                                                       : decode_with_stb(content, channels);
  if (!picture) {
    fail_invalid(
        "the picture '{}' is damaged, or not a JPEG, PNG, BMP, GIF, PGM or PPM file; convert or remove it",
        path.string());
  }
  return upright(*std::move(picture), exif_orientation(content));
}

}  // namespace castiron
