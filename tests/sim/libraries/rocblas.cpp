// librocblas: matrix products launch a kernel. The rest of it is generated stubs.
#include "libraries/gemm.h"

namespace {
struct Handle {
  hipStream_t stream;
};

constexpr char kVersion[] = "5.1.0.simulated";
}  // namespace

SIM_C_API int rocblas_create_handle(Handle** handle) {
  *handle = new Handle{};
  return 0;
}

SIM_C_API int rocblas_destroy_handle(Handle* handle) {
  delete handle;
  return 0;
}

SIM_C_API int rocblas_set_stream(Handle* handle, hipStream_t stream) {
  handle->stream = stream;
  return 0;
}

SIM_C_API int rocblas_get_stream(Handle* handle, hipStream_t* stream) {
  *stream = handle->stream;
  return 0;
}

SIM_C_API int rocblas_get_version_string_size(size_t* bytes) {
  *bytes = sizeof kVersion;
  return 0;
}

SIM_C_API int rocblas_get_version_string(char* text, size_t bytes) {
  snprintf(text, bytes, "%s", kVersion);
  return 0;
}

// Every product begins with the same parameters, and the later ones do not matter here.
#define SIM_GEMM(name)                                                                      \
  SIM_C_API int name(Handle* handle, int, int, int rows, int columns) {                     \
    return launch_gemm("Cijk_Ailk_Bljk_SB_MT64x64x16_MI16x16x4x1_SN", handle->stream, rows, \
                       columns);                                                            \
  }
#define SIM_GEMMS(letter) \
  SIM_GEMM(rocblas_##letter##gemm) SIM_GEMM(rocblas_##letter##gemm_strided_batched)

SIM_GEMMS(h)
SIM_GEMMS(s)
SIM_GEMMS(d)
SIM_GEMMS(c)
SIM_GEMMS(z)
SIM_GEMM(rocblas_gemm_ex)
SIM_GEMM(rocblas_gemm_strided_batched_ex)
