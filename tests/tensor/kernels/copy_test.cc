#include "tessera/tensor/kernels/copy.h"

#include "tessera/tests/tensor/kernels/bench.h"

namespace tessera::testing {
namespace {

using CopyTest = KernelTest;

TEST_F(CopyTest, FillsEveryDtype) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt32, kInt64, kUInt8}) {
    for (const int64_t size : {0, 1, 15, 16, 1029, 40003}) {
      SCOPED_TRACE(absl::StrCat(size, " of ", NameOf(dtype)));
      Verify([&](Bench& bench) {
        const Tensor out = bench.Blank({size}, dtype);
        Launch(kernels::Fill{.out = out, .value = 37.3F});
        bench.Expect("out", out, Values(size, IsFloating(dtype) ? Rounded(37.3, dtype) : 37),
                     kExact);
      });
    }
  }
}

TEST_F(CopyTest, CopiesOnTheDeviceAndThroughTheHost) {
  for (const int64_t size : {0, 1, 7, 140001}) {
    SCOPED_TRACE(size);
    const Array x = RandomArray({size}, kBFloat16, 1);
    Verify([&](Bench& bench) {
      Stream& stream = bench.device().compute();
      const Tensor first = bench.Blank({size}, kBFloat16);
      const Tensor staged = Tensor::Empty(bench.device().host(), {size}, kBFloat16);
      const Tensor second = bench.Blank({size}, kBFloat16);
      Launch(kernels::Copy{.source = bench.Put(x), .destination = first});
      stream.Wait(staged.device().compute().Record(),
                  "the host's allocator belongs to its own stream");
      Launch(stream, kernels::Copy{.source = first, .destination = staged});
      Launch(stream, kernels::Copy{.source = staged, .destination = second});
      bench.Expect("copy", second, x.values, kExact);
    });
  }
}

TEST_F(CopyTest, CopiesOnlyItsColumns) {
  for (const DType dtype : {kFloat32, kBFloat16, kInt64, kUInt8}) {
    for (const auto& [from, to, count] : {std::tuple{16, 0, 16}, {3, 5, 7}, {2, 4, 0}}) {
      const Array source{{3, 48}, dtype, Tabulate(3 * 48, [](int64_t i) { return i; })};
      const Values expected = Tabulate(3 * 32, [&](int64_t i) {
        const int64_t column = i % 32 - to;
        return column >= 0 && column < count ? source[i / 32 * 48 + from + column] : 200;
      });
      Verify([&](Bench& bench) {
        const Tensor out = bench.Put({{3, 32}, dtype, Values(3 * 32, 200)});
        Launch(kernels::CopyColumns{bench.Put(source), out, from, to, count});
        bench.Expect("out", out, expected, kExact);
      });
    }
  }
}

TEST_F(CopyTest, StoresMoreIntegersThanOneLaunchCarries) {
  for (const int64_t size : {0, 1, 480, 1001}) {
    SCOPED_TRACE(size);
    const Values values = Tabulate(size, [](int64_t i) { return (i - 5) * 0x1p33 + 1; });
    Verify([&](Bench& bench) {
      const Tensor out = bench.Blank({size}, kInt64);
      Launch(kernels::StoreIntegers{.values = {values.begin(), values.end()}, .out = out});
      bench.Expect("out", out, values, kExact);
    });
  }
}

}  // namespace
}  // namespace tessera::testing
