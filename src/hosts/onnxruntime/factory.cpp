// The library's entry points, and the devices that it offers.
#include "base/error.h"
#include "base/options/spelling.h"
#include "hosts/onnxruntime/device_memory.h"
#include "hosts/onnxruntime/provider.h"

namespace castiron::onnxruntime {
namespace {

constexpr const char* kDeviceKey = "device";

class Factory : public OrtEpFactory {
 public:
  Factory() : OrtEpFactory{} {
    ort_version_supported = ORT_API_VERSION;
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Castiron"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return kNvidia; };
    GetVersion = [](const OrtEpFactory*) noexcept { return CASTIRON_VERSION; };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = [](OrtEpFactory* self, const OrtHardwareDevice* const* found, size_t count,
                             OrtEpDevice** offers, size_t room, size_t* offered) noexcept {
      return as_status(
          [&] { *offered = static_cast<Factory*>(self)->offer({found, count}, {offers, room}); });
    };
    CreateEp = [](OrtEpFactory*, const OrtHardwareDevice* const*, const OrtKeyValuePairs* const* metadata,
                  size_t, const OrtSessionOptions* session, const OrtLogger* logger,
                  OrtEp** provider) noexcept {
      return as_status([&] {
        const std::string device = Ort::ConstKeyValuePairs(metadata[0]).GetValue(kDeviceKey);
        *provider = std::make_unique<Provider>(device, Ort::ConstSessionOptions(session), *logger).release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      std::default_delete<Provider>()(static_cast<Provider*>(provider));
    };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo* info, const OrtKeyValuePairs*,
                         OrtAllocator** allocator) noexcept {
      return as_status([&] {
        *allocator = info == nullptr
                         ? nullptr
                         : std::make_unique<DeviceAllocator>(Ort::ConstMemoryInfo(info)).release();
      });
    };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator* allocator) noexcept {
      std::default_delete<DeviceAllocator>()(static_cast<DeviceAllocator*>(allocator));
    };
    CreateDataTransfer = [](OrtEpFactory* self, OrtDataTransferImpl** transfer) noexcept -> OrtStatus* {
      *transfer = static_cast<Factory*>(self)->memories_.empty() ? nullptr : device_transfer();
      return nullptr;
    };
  }

 private:
  // The GPUs come first. They are the driver's, since ONNX Runtime's own list lacks CUDA's ordinals.
  size_t offer(std::span<const OrtHardwareDevice* const> found, std::span<OrtEpDevice*> offers) {
    const OrtEpApi& api = Ort::GetEpApi();
    size_t count = 0;
    const auto add = [&](const OrtHardwareDevice* hardware, const std::string& device,
                         const std::string& name) {
      const Ort::KeyValuePairs metadata({{kDeviceKey, device}, {"name", name}});
      Ort::ThrowOnError(api.CreateEpDevice(this, hardware, metadata, nullptr, &offers[count]));
      return offers[count++];
    };
    constexpr int kMostGpus = 64;
    for (int ordinal = 0; ordinal < kMostGpus && count < offers.size(); ++ordinal) {
      std::string why_not;
      const std::optional<cuda::DeviceInfo> gpu = cuda::find_device(ordinal, why_not);
      if (!gpu) continue;
      OrtHardwareDevice* hardware = nullptr;
      Ort::ThrowOnError(api.CreateHardwareDevice(OrtHardwareDeviceType_GPU, kNvidia, ordinal, "NVIDIA",
                                                 nullptr, &hardware));
      gpus_.emplace_back(hardware, api.ReleaseHardwareDevice);
      const Ort::MemoryInfo& memory =
          memories_.emplace_back("Cuda", OrtMemoryInfoDeviceType_GPU, kNvidia, ordinal,
                                 OrtDeviceMemoryType_DEFAULT, 0, OrtDeviceAllocator);
      Ort::ThrowOnError(
          api.EpDevice_AddAllocatorInfo(add(hardware, fmt::format("cuda:{}", ordinal), gpu->name), memory));
    }
    for (const OrtHardwareDevice* hardware : found) {
      if (Ort::ConstHardwareDevice(hardware).Type() != OrtHardwareDeviceType_CPU || count == offers.size())
        continue;
      add(hardware, "cpu", "cpu");
      break;
    }
    return count;
  }

  std::vector<std::unique_ptr<OrtHardwareDevice, void (*)(OrtHardwareDevice*)>> gpus_;
  std::vector<Ort::MemoryInfo> memories_;
};

}  // namespace
}  // namespace castiron::onnxruntime

// NOLINTBEGIN(readability-identifier-naming): ONNX Runtime looks for these names.
extern "C" CASTIRON_API OrtStatus* CreateEpFactories(const char* /*name*/, const OrtApiBase* base,
                                                     const OrtLogger* /*logger*/, OrtEpFactory** factories,
                                                     size_t /*room*/, size_t* count) {
  const OrtApi* api = base->GetApi(ORT_API_VERSION);
  if (api == nullptr) {
    return base->GetApi(1)->CreateStatus(
        ORT_FAIL,
        fmt::format("Castiron's provider needs ONNX Runtime 1.{} or later; upgrade it", ORT_API_VERSION)
            .c_str());
  }
  Ort::InitApi(api);
  // The provider's options are the program's flags.
  castiron::set_default_caller(castiron::Caller::kCommandLine);
  return castiron::onnxruntime::as_status([&] {
    *factories = std::make_unique<castiron::onnxruntime::Factory>().release();
    *count = 1;
  });
}

extern "C" CASTIRON_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  using castiron::onnxruntime::Factory;
  std::default_delete<Factory>()(static_cast<Factory*>(factory));
  return nullptr;
}
// NOLINTEND(readability-identifier-naming)
