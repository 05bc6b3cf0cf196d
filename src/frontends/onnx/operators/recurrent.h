#pragma once

#include "frontends/onnx/call.h"

namespace castiron::onnx {

/// LSTM, or ONNX Runtime's DynamicQuantizeLSTM.
Items import_lstm(const Call& call, bool is_quantized);

}  // namespace castiron::onnx
