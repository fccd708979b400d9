// Reads calls from standard input, runs them in the emulation, and writes their arrays back.
// emulator.py is the other end. Each number takes eight bytes.
#include <sys/mman.h>

#include <cstdio>

#include "cuda/kernels.h"
#include "emulated_device.h"

namespace emulation {
namespace {

using namespace shallow_ext;

void receive(void* data, size_t bytes) {
  if (bytes && fread(data, bytes, 1, stdin) != 1) _Exit(0);
}

template <class Number>
Number receive() {
  Number number;
  receive(&number, sizeof(number));
  return number;
}

void send(int64_t number) { fwrite(&number, sizeof(number), 1, stdout); }

// Converts to any field of an argument struct, by reading the next one of that kind.
class Fields {
 public:
  template <class Field>
    requires std::is_scalar_v<Field>
  operator Field() {
    if constexpr (std::is_pointer_v<Field>) {
      return static_cast<Field>(receive_array());
    } else {
      return Field(receive<std::conditional_t<std::is_floating_point_v<Field>, double, int64_t>>());
    }
  }

  void send_arrays() const {
    for (const Array& array : arrays_) fwrite(array.data, 1, array.bytes, stdout);
  }

 private:
  struct Array {
    std::shared_ptr<char> memory;
    char* data;
    int64_t bytes;
  };

  // `shift` bytes move an array off its alignment. A huge one starts with `zeros` bytes that are
  // never sent, and take no memory unless they are touched.
  void* receive_array() {
    const int64_t bytes = receive<int64_t>();
    if (bytes < 0) return nullptr;
    const int64_t shift = receive<int64_t>(), zeros = receive<int64_t>();
    const auto memory = zeros ? map_pages(shift + zeros + bytes) : allocate_aligned(shift + bytes);
    arrays_.push_back({memory, memory.get() + shift + zeros, bytes});
    receive(arrays_.back().data, bytes);
    return memory.get() + shift;
  }

  static std::shared_ptr<char> map_pages(int64_t bytes) {
    void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (pages == MAP_FAILED) throw std::bad_alloc();
    return {static_cast<char*>(pages), [bytes](char* data) { munmap(data, bytes); }};
  }

  std::vector<Array> arrays_;
};

// In the order of OPERATIONS in emulator.py. Braces read the fields from left to right.
template <class T>
void serve(int64_t operation, const cuda::Device& device, Fields& f) {
  const auto pairs = [&] { return Pairs<T>{f, f, f, f, f, f, f, f, f, f}; };
  const auto items = [&] { return RbfBatch<T>{f, pairs(), f, f, f, f}; };
  const auto batch = [&] { return Batch<T>{f, f, f, f, f}; };
  const auto optimizer = [&] { return Optimizer<T>{f, f, {f, f, f, f}, {f, f, f, f}, f, f, f, f}; };
  const auto run = [&](const auto& args) { cuda::run(device, args); };
  const std::function<void()> operations[] = {
      [&] { run(RbfForward<T>{pairs(), f, f}); },
      [&] { run(RbfBackward<T>{pairs(), f, f, f, f, {f, f, f}}); },
      [&] { run(RbfLinearForward<T>{pairs(), f, f, f, f}); },
      [&] { run(RbfLinearBackward<T>{pairs(), f, f, f, {f, f, f}, f}); },
      [&] { run(RbfBatchForward<T>{items(), f, f, f, f}); },
      [&] { run(RbfBatchBackward<T>{items(), f, f, f, f, f, f, f, {f, f, f}, f, f}); },
      [&] { run(RbfLinearDirectional<T>{items(), {f, f, f, f}, f, {f, f, f}, f, f}); },
      [&] { run(Chain<T>{f, f, batch(), {f, f, f, f}, {f, f}, f, f, f, f, f, f, f, f}); },
      [&] {
        run(UnitChain<T>{f, f, f, f, batch(), f, f, f, f, f, f, f, f, {f, f}, f, f, f, f, f, f});
      },
      [&] { run(VisibleDraw<T>{f, f, f, f, {f, f, f, f}, {f, f}, f, f}); },
      [&] { run(CatchUp<T>{optimizer(), f, f}); },
      [&] { run(Update<T>{optimizer(), batch(), f, f, f, f, f}); },
      [&] { commit_fault(device, f); }};
  operations[operation]();
}

}  // namespace
}  // namespace emulation

int main() {
  using namespace emulation;
  for (;;) {
    Fields fields;
    const int64_t operation = fields, scalar_bytes = fields, multiprocessors = fields;
    settings = {fields, fields, fields, fields};
    const EmulatedDevice device(multiprocessors);
    launches.clear();
    (scalar_bytes == 4 ? serve<float> : serve<double>)(operation, device, fields);
    send(device.peak_bytes());
    send(launches.size());
    for (const Launch& launch : launches) fwrite(&launch, sizeof(launch), 1, stdout);
    fields.send_arrays();
    fflush(stdout);
  }
}
