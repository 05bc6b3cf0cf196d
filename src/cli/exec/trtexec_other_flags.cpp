#include "cli/exec/trtexec_other_flags.h"

#include <array>

#include "base/error.h"
#include "base/numeric.h"
#include "base/options/words.h"
#include "base/text.h"

namespace castiron::cli {
namespace {

// In each list, an entry with a value matches only that value.

// What Castiron does anyway.
constexpr std::string_view kAlreadySo =
    "--useCudaGraph --separateProfileRun --explicitBatch --explicitPrecision --verbose --versionCompatible "
    "--vc --profilingVerbosity --nvtxMode --useRuntime --excludeLeanRuntime --allocationStrategy "
    "--nativeInstanceNorm --ni --ignoreParsedPluginLibs --decomposableAttentions --asyncFileReader "
    "--hardwareCompatibilityLevel=none --hardwareCompatibilityLevel=sameComputeCapability "
    "--runtimePlatform=SameAsBuild --maxAuxStreams=0 --sleepTime=0 --idleTime=0 --useDLACore=-1 --batch=1 "
    "--persistentCacheRatio=0";

struct Group {
  std::string_view flags, reason;
};

// Without these the results are right all the same.
constexpr std::array kIgnored = {
    Group{
        "--useDLACore --allowGPUFallback --buildDLAStandalone --adjustForDLA --reportCapabilityDLA "
        "--uint8AsymmetricQuantizationDLA --dlaWorkspaceAllocationStrategy --safe --restricted --consistency "
        "--safetyPlugins --dumpKernelText --dumpCheckerBlob --loadCheckerBlob --remoteAutoTuningConfig "
        "--remoteConfig --cpuOnly",
        "there is no DLA or safety runtime"},
    Group{"--allowWeightStreaming --weightStreamingBudget", "all weights stay on the device"},
    Group{"--int4", "there are no kernels for that type"},
    Group{"--layerDeviceTypes", "there is no DLA; castiron build --pin-to-cpu moves layers to the CPU"},
    Group{"--timingCacheFile --noBuilderCache --noCompilationCache --errorOnTimingCacheMiss",
          "timings and kernels are cached in the folder that CASTIRON_CACHE names"},
    Group{"--avgTiming --minTiming --maxTactics --heuristic --preview --directIO --tilingOptimizationLevel "
          "--l2LimitForTiling --distributiveIndependence --setBuildRoute --tuneBuildRoutes "
          "--tuneBuildRouteFile --tuningSearch --tuningCacheFile --tuningTimeOut --tuningResultFile "
          "--saveAllEngines",
          "only --builderOptimizationLevel steers the tuner"},
    Group{"--hardwareCompatibilityLevel", "name each card with castiron build --target"},
    Group{"--runtimePlatform", "plans run on Linux"},
    Group{"--leanDLLPath --tempdir --tempfileControls",
          "a plan holds no runtime, and needs no temporary files"},
    Group{"--maxBatch", "a dynamic batch has no limit unless --maxShapes gives one"},
    Group{"--minShapesCalib --optShapesCalib --maxShapesCalib --calibProfile",
          "calibration takes the shapes of its data"},
    Group{"--staticPlugins --dynamicPlugins --plugins --setPluginsToSerialize --enablePluginOverride "
          "--pluginInstanceNorm --pi",
          "TensorRT's plugins cannot be loaded; --plugin takes Castiron's"},
    Group{"--useSpinWait --noSpinWait --noCudaGraph --threads --exposeDMA --useManagedMemory --sleepTime "
          "--idleTime --maxAuxStreams --persistentCacheRatio",
          "inferences are queued in one way: back to back, as CUDA graphs, from pinned memory"},
    Group{"--markDebug --markUnfusedTensorsAsDebugTensors --saveDebugTensors --saveAllDebugTensors "
          "--dumpRawBindingsToFile",
          "use castiron run with --output and --fetch"},
    Group{"--dumpOptimizationProfile --monitorMemory", "castiron inspect shows a plan's shapes and memory"},
    Group{"--accuracyAlgorithm --accuracyThreshold --atol --rtol", "use castiron verify with --expect"},
};

// Without these another model, batch or set of weights would be run, a check that was never made would pass,
// or a command that only asks would build.
constexpr std::array kRefused = {
    Group{"--uff --uffInput --uffNHWC --deploy --model --output",
          "UFF and Caffe models cannot be read; convert the model to ONNX, and give it with --onnx"},
    Group{"--batch",
          "an ONNX model has no implicit batch; give the whole shape, as in --shapes=NAME:8x3x224x224"},
    Group{"--loadRefOutputs --refPair --reference",
          "exec checks no outputs; use castiron verify with --feed and --expect"},
    Group{"--getPlanVersionOnly", "castiron inspect describes a plan"},
    Group{"--dryRun --continue --helpBuildRoute",
          "there are no build routes; --builderOptimizationLevel steers the tuner"},
};

}  // namespace

std::optional<std::string> judge_other_flag(const Flags::Flag& flag) {
  const auto is_among = [&](std::string_view list) {
    return contains(split(list, ' '), flag.name) || contains(split(list, ' '), flag.word());
  };
  if (is_among(kAlreadySo)) return std::nullopt;
  if (const auto* group = std::ranges::find_if(kIgnored, is_among, &Group::flags); group != kIgnored.end())
    return ignored(flag.word(), group->reason);
  if (const auto* group = std::ranges::find_if(kRefused, is_among, &Group::flags); group != kRefused.end())
    fail_unsupported("{} cannot be honoured: {}", flag.word(), group->reason);
  throw UsageError(fmt::format("Unknown option: {}; see 'castiron exec --help'", flag.name));
}

std::string ignored(std::string_view what, std::string_view reason) {
  return fmt::format("{} is ignored: {}", what, reason);
}

}  // namespace castiron::cli
