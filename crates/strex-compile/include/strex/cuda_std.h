// `cuda::std`, which is `std` with limits for the 16-bit floats too.

#ifndef STREX_CUDA_STD
#define STREX_CUDA_STD

#include <limits>

namespace __strex {

template <class T, class = void> struct Limits : std::numeric_limits<T> {};

// Each value is written as its bits, from the format's digits and the bits of its infinity.
template <class T> struct Limits<T, If<sizeof(typename T::__format) != 0, void>> {
  static constexpr bool is_specialized = true, is_signed = true, is_integer = false, is_exact = false;
  static constexpr bool is_bounded = true, has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = true;
  static constexpr int radix = 2, digits = T::__format::digits, digits10 = (digits - 1) * 301 / 1000;
  static constexpr int max_exponent = (T::__format::infinity >> digits) + 1, min_exponent = 3 - max_exponent;

  static constexpr T max() noexcept { return of(T::__format::infinity - 1); }
  static constexpr T lowest() noexcept { return of(0x8000 | (T::__format::infinity - 1)); }
  static constexpr T min() noexcept { return of(1 << (digits - 1)); }
  static constexpr T denorm_min() noexcept { return of(1); }
  static constexpr T epsilon() noexcept { return of((max_exponent - digits) << (digits - 1)); }
  static constexpr T round_error() noexcept { return of((max_exponent - 2) << (digits - 1)); }
  static constexpr T infinity() noexcept { return of(T::__format::infinity); }
  static constexpr T quiet_NaN() noexcept { return of(T::__format::infinity | 1 << (digits - 2)); }
  static constexpr T signaling_NaN() noexcept { return of(T::__format::infinity | 1 << (digits - 3)); }

 private:
  static constexpr T of(int bits) { return typename T::__raw{(unsigned short)bits}; }
};

}  // namespace __strex

namespace cuda::std {
using namespace ::std;
template <class T> struct numeric_limits : __strex::Limits<T> {};
}  // namespace cuda::std

#endif
