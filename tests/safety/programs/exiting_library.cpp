// A library that ends the process as it loads, as some do on a host with no GPU.
#include <chrono>
#include <cstdio>
#include <cstdlib>

__attribute__((constructor)) static void on_load() {
  printf("exit_began_ns=%ld\n", std::chrono::steady_clock::now().time_since_epoch().count());
  exit(3);
}
