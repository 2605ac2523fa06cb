#include "core/tracing.h"

namespace sim {
Hooks hooks;
}
