// The range bookkeeping that both ROCTx libraries do.
#pragma once
#include "core/base.h"

namespace sim {
namespace {
__thread int range_depth;
std::atomic<u64> last_range_id;

inline int push_range() { return range_depth++; }

inline int pop_range() { return range_depth ? --range_depth : -1; }

inline u64 start_range() { return ++last_range_id; }
}  // namespace
}  // namespace sim
