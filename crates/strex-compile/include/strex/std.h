// What kernels use of the standard library, for the GPUs' compilers, which have none. Each of the
// standard headers includes all of it.

#ifndef STREX_STD
#define STREX_STD

#define STREX_WIDTH(n)                                                                     \
  typedef __strex::int##n##_t int##n##_t, int_least##n##_t;                                \
  typedef __strex::uint##n##_t uint##n##_t, uint_least##n##_t;                             \
  namespace std { using ::int##n##_t, ::uint##n##_t, ::int_least##n##_t, ::uint_least##n##_t; }
STREX_WIDTH(8) STREX_WIDTH(16) STREX_WIDTH(32) STREX_WIDTH(64)
typedef __strex::int64_t intptr_t, intmax_t, int_fast64_t;
typedef __strex::uint64_t uintptr_t, uintmax_t, uint_fast64_t;
typedef __strex::int32_t int_fast32_t;
typedef __strex::uint32_t uint_fast32_t;
typedef __strex::int16_t int_fast16_t;
typedef __strex::uint16_t uint_fast16_t;
typedef __strex::int8_t int_fast8_t;
typedef __strex::uint8_t uint_fast8_t;
#define INT8_C(n) n
#define INT16_C(n) n
#define INT32_C(n) n
#define INT64_C(n) n##L
#define UINT8_C(n) n
#define UINT16_C(n) n
#define UINT32_C(n) n##U
#define UINT64_C(n) n##UL

#include <strex/traits.h>

namespace std {

using ::size_t, ::ptrdiff_t, ::clock_t, ::intptr_t, ::uintptr_t, ::intmax_t, ::uintmax_t;
using ::memcpy, ::memset, ::printf, ::abs, ::labs, ::llabs, ::isnan, ::isinf, ::isfinite, ::signbit;
using ::int_fast8_t, ::int_fast16_t, ::int_fast32_t, ::int_fast64_t;
using ::uint_fast8_t, ::uint_fast16_t, ::uint_fast32_t, ::uint_fast64_t;
using ::fpclassify, ::isnormal, ::isgreater, ::isgreaterequal, ::isless, ::islessequal, ::islessgreater, ::isunordered;
typedef decltype(nullptr) nullptr_t;
enum class byte : unsigned char {};

#define STREX_IN_STD(name) using ::name, ::name##f;
STREX_IN_STD(acos) STREX_IN_STD(acosh) STREX_IN_STD(asin) STREX_IN_STD(asinh) STREX_IN_STD(atan)
STREX_IN_STD(atan2) STREX_IN_STD(atanh) STREX_IN_STD(cbrt) STREX_IN_STD(ceil) STREX_IN_STD(copysign)
STREX_IN_STD(cos) STREX_IN_STD(cosh) STREX_IN_STD(erf) STREX_IN_STD(erfc) STREX_IN_STD(exp)
STREX_IN_STD(exp2) STREX_IN_STD(expm1) STREX_IN_STD(fabs) STREX_IN_STD(fdim) STREX_IN_STD(floor)
STREX_IN_STD(fma) STREX_IN_STD(fmax) STREX_IN_STD(fmin) STREX_IN_STD(fmod) STREX_IN_STD(frexp)
STREX_IN_STD(hypot) STREX_IN_STD(ilogb) STREX_IN_STD(ldexp) STREX_IN_STD(lgamma) STREX_IN_STD(llrint)
STREX_IN_STD(llround) STREX_IN_STD(log) STREX_IN_STD(log10) STREX_IN_STD(log1p) STREX_IN_STD(log2)
STREX_IN_STD(logb) STREX_IN_STD(lrint) STREX_IN_STD(lround) STREX_IN_STD(modf) STREX_IN_STD(nan)
STREX_IN_STD(nearbyint) STREX_IN_STD(nextafter) STREX_IN_STD(pow) STREX_IN_STD(remainder)
STREX_IN_STD(remquo) STREX_IN_STD(rint) STREX_IN_STD(round) STREX_IN_STD(scalbln) STREX_IN_STD(scalbn)
STREX_IN_STD(sin) STREX_IN_STD(sinh) STREX_IN_STD(sqrt) STREX_IN_STD(tan) STREX_IN_STD(tanh)
STREX_IN_STD(tgamma) STREX_IN_STD(trunc)

#ifndef STREX_CUDA  // NVRTC has these built in.
template <class T> constexpr remove_reference_t<T>&& move(T&& value) noexcept { return static_cast<remove_reference_t<T>&&>(value); }
template <class T> constexpr T&& forward(remove_reference_t<T>& value) noexcept { return static_cast<T&&>(value); }

template <class T> class initializer_list {
  const T* first = nullptr;
  size_t count = 0;

 public:
  constexpr const T* begin() const noexcept { return first; }
  constexpr const T* end() const noexcept { return first + count; }
  constexpr size_t size() const noexcept { return count; }
};
#endif

template <class T> constexpr void swap(T& a, T& b) {
  T held = static_cast<T&&>(a);
  a = static_cast<T&&>(b), b = static_cast<T&&>(held);
}
template <class T> constexpr const T& min(const T& a, const T& b) { return b < a ? b : a; }
template <class T> constexpr const T& max(const T& a, const T& b) { return a < b ? b : a; }
template <class T> constexpr T min(initializer_list<T> all) {
  T least = *all.begin();
  for (const T& x : all) least = std::min(least, x);
  return least;
}
template <class T> constexpr T max(initializer_list<T> all) {
  T greatest = *all.begin();
  for (const T& x : all) greatest = std::max(greatest, x);
  return greatest;
}
template <class Out, class T> constexpr void fill(Out first, Out last, const T& value) { while (first != last) *first++ = value; }
template <class In, class Out> constexpr Out copy(In first, In last, Out out) {
  while (first != last) *out++ = *first++;
  return out;
}
template <class T> constexpr const T& clamp(const T& x, const T& low, const T& high) { return std::min(std::max(x, low), high); }

template <class A, class B> struct pair {
  typedef A first_type;
  typedef B second_type;
  A first;
  B second;
  constexpr pair() : first(), second() {}
  constexpr pair(const A& first, const B& second) : first(first), second(second) {}
  template <class C, class D> constexpr pair(const pair<C, D>& other) : first(other.first), second(other.second) {}
};
template <class A, class B> constexpr pair<A, B> make_pair(A first, B second) { return {first, second}; }

template <class T, size_t count> struct array {
  typedef T value_type;
  T __elements[count ? count : 1];
  constexpr T& operator[](size_t i) { return __elements[i]; }
  constexpr const T& operator[](size_t i) const { return __elements[i]; }
  constexpr T* data() { return __elements; }
  constexpr const T* data() const { return __elements; }
  constexpr T* begin() { return __elements; }
  constexpr const T* begin() const { return __elements; }
  constexpr T* end() { return __elements + count; }
  constexpr const T* end() const { return __elements + count; }
  constexpr T& front() { return __elements[0]; }
  constexpr const T& front() const { return __elements[0]; }
  constexpr T& back() { return __elements[count - 1]; }
  constexpr const T& back() const { return __elements[count - 1]; }
  constexpr size_t size() const { return count; }
  constexpr bool empty() const { return count == 0; }
  constexpr void fill(const T& value) { for (T& element : *this) element = value; }
};
template <size_t i, class T, size_t count> constexpr T& get(array<T, count>& all) { return all[i]; }
template <size_t i, class T, size_t count> constexpr const T& get(const array<T, count>& all) { return all[i]; }

template <class T, T... all> struct integer_sequence {
  static constexpr size_t size() { return sizeof...(all); }
};
template <class T, size_t left, T... done> struct __count_up : __count_up<T, left - 1, T(left - 1), done...> {};
template <class T, T... done> struct __count_up<T, 0, done...> { typedef integer_sequence<T, done...> type; };
template <class T, T count> using make_integer_sequence = typename __count_up<T, count>::type;
template <size_t... all> using index_sequence = integer_sequence<size_t, all...>;
template <size_t count> using make_index_sequence = make_integer_sequence<size_t, count>;

}  // namespace std

#endif
