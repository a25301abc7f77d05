// Stands in for a vendor's profiler, and prints the ranges that it is given.

#include <cstddef>
#include <cstdio>

extern "C" int roctxRangePushA(const char* name) { return std::fprintf(stderr, "(%s ", name); }
extern "C" int roctxRangePop() { return std::fprintf(stderr, ")"); }

struct Callbacks {
  std::size_t size;
  int (*module_table)(int module, void**** table, unsigned* size);
};

static void*** table;

// A profiler may fill a slot long after it has started.
static int first_push(const char* name) {
  *table[11] = reinterpret_cast<void*>(roctxRangePop);
  return roctxRangePushA(name);
}

extern "C" int InitializeInjectionNvtx2(const void* (*export_table)(unsigned)) {
  auto callbacks = static_cast<const Callbacks*>(export_table(1));
  unsigned size;
  if (callbacks->module_table(7, &table, &size) || !callbacks->module_table(1, &table, &size)) return 0;
  for (unsigned slot = 1; slot < size; slot++) *table[slot] = nullptr;
  *table[9] = reinterpret_cast<void*>(first_push);
  return 1;
}
