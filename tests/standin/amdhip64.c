// A stand-in for libamdhip64. It has HIP's prototypes, and hands each call to a handler in Python.
#include <stddef.h>
#include <stdint.h>

enum { hipSuccess = 0, hipErrorNoDevice = 100 };

int (*handler)(const char *name, const uint64_t *arguments, int count);
int launches_do_nothing;  // keeps the calls of a repeated launch out of Python, for timing

#define U(value) ((uint64_t)(value))
#define FORWARD(...)                            \
  const uint64_t arguments[] = {__VA_ARGS__};   \
  return handler ? handler(__func__, arguments, sizeof arguments / 8) : hipErrorNoDevice

int hipInit(unsigned flags) { FORWARD(flags); }
int hipGetLastError(void) { return handler ? handler(__func__, NULL, 0) : hipSuccess; }
int hipRuntimeGetVersion(int *version) { FORWARD(U(version)); }
int hipGetDeviceCount(int *count) { FORWARD(U(count)); }
int hipGetDevicePropertiesR0600(void *properties, int device) { FORWARD(U(properties), device); }
int hipSetDevice(int device) { FORWARD(device); }
int hipMalloc(void **memory, size_t size) { FORWARD(U(memory), size); }
int hipFree(void *memory) { FORWARD(U(memory)); }
int hipStreamSynchronize(void *stream) { FORWARD(U(stream)); }
int hipModuleLoadData(void **module, const void *image) { FORWARD(U(module), U(image)); }
int hipModuleUnload(void *module) { FORWARD(U(module)); }
int hipEventCreate(void **event) { FORWARD(U(event)); }
int hipEventDestroy(void *event) { FORWARD(U(event)); }
int hipEventRecord(void *event, void *stream) { FORWARD(U(event), U(stream)); }
int hipEventSynchronize(void *event) { FORWARD(U(event)); }
int hipEventElapsedTime(float *ms, void *start, void *stop) { FORWARD(U(ms), U(start), U(stop)); }

int hipModuleGetFunction(void **function, void *module, const char *name) {
  FORWARD(U(function), U(module), U(name));
}

int hipMemcpyWithStream(void *to, const void *from, size_t size, int kind, void *stream) {
  FORWARD(U(to), U(from), size, kind, U(stream));
}

int hipGetDevice(int *device) {
  if (launches_do_nothing) return *device = 0, hipSuccess;
  FORWARD(U(device));
}

int hipModuleLaunchKernel(void *function, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                          unsigned bz, unsigned lds, void *stream, void **parameters, void **extra) {
  if (launches_do_nothing) return hipSuccess;
  FORWARD(U(function), gx, gy, gz, bx, by, bz, lds, U(stream), U(parameters), U(extra));
}
