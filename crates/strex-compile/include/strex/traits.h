// <type_traits> and <limits>, for the GPUs' compilers.

#ifndef STREX_TRAITS
#define STREX_TRAITS

namespace std {

template <class T, T constant> struct integral_constant {
  static constexpr T value = constant;
  typedef T value_type;
  typedef integral_constant type;
  constexpr operator T() const { return value; }
  constexpr T operator()() const { return value; }
};
template <bool truth> using bool_constant = integral_constant<bool, truth>;
typedef bool_constant<true> true_type;
typedef bool_constant<false> false_type;
template <class...> using void_t = void;
template <class T> __host__ __device__ T&& declval() noexcept;

template <bool condition, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { typedef T type; };
template <bool condition, class T = void> using enable_if_t = typename enable_if<condition, T>::type;
template <bool condition, class A, class B> struct conditional { typedef A type; };
template <class A, class B> struct conditional<false, A, B> { typedef B type; };
template <bool condition, class A, class B> using conditional_t = typename conditional<condition, A, B>::type;

// Transformations: the general case, and then each pattern that differs from it.
#define STREX_MAPS(name, ...)                                        \
  template <class T> struct name { typedef __VA_ARGS__ type; };      \
  template <class T> using name##_t = typename name<T>::type;
#define STREX_STRIPS(name, pattern) template <class T> struct name<pattern> { typedef T type; };
STREX_MAPS(type_identity, T)
STREX_MAPS(remove_const, T) STREX_STRIPS(remove_const, const T)
STREX_MAPS(remove_volatile, T) STREX_STRIPS(remove_volatile, volatile T)
STREX_MAPS(remove_reference, T) STREX_STRIPS(remove_reference, T&) STREX_STRIPS(remove_reference, T&&)
STREX_MAPS(remove_pointer, T) STREX_STRIPS(remove_pointer, T*) STREX_STRIPS(remove_pointer, T* const)
STREX_STRIPS(remove_pointer, T* volatile) STREX_STRIPS(remove_pointer, T* const volatile)
STREX_MAPS(remove_extent, T) STREX_STRIPS(remove_extent, T[])
template <class T, size_t count> struct remove_extent<T[count]> { typedef T type; };
STREX_MAPS(remove_cv, remove_const_t<remove_volatile_t<T>>)
STREX_MAPS(remove_cvref, remove_cv_t<remove_reference_t<T>>)
STREX_MAPS(remove_all_extents, T)
template <class T> struct remove_all_extents<T[]> : remove_all_extents<T> {};
template <class T, size_t count> struct remove_all_extents<T[count]> : remove_all_extents<T> {};
STREX_MAPS(add_const, const T)
STREX_MAPS(add_volatile, volatile T)
STREX_MAPS(add_cv, const volatile T)
STREX_MAPS(add_pointer, remove_reference_t<T>*)
STREX_MAPS(add_lvalue_reference, T&)
STREX_MAPS(add_rvalue_reference, T&&)
STREX_MAPS(underlying_type, __underlying_type(T))

template <class A, class B> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <class A, class B> constexpr bool is_same_v = is_same<A, B>::value;

#define STREX_ASKS(name, ...)                                        \
  template <class T> struct name : bool_constant<(__VA_ARGS__)> {};  \
  template <class T> constexpr bool name##_v = name<T>::value;
STREX_ASKS(is_const, !is_same_v<T, remove_const_t<T>>)
STREX_ASKS(is_volatile, !is_same_v<T, remove_volatile_t<T>>)
STREX_ASKS(is_reference, !is_same_v<T, remove_reference_t<T>>)
STREX_ASKS(is_pointer, !is_same_v<T, remove_pointer_t<T>>)
STREX_ASKS(is_array, !is_same_v<T, remove_extent_t<T>>)
STREX_ASKS(is_lvalue_reference, false) template <class T> struct is_lvalue_reference<T&> : true_type {};
STREX_ASKS(is_rvalue_reference, false) template <class T> struct is_rvalue_reference<T&&> : true_type {};
STREX_ASKS(is_void, is_same_v<remove_cv_t<T>, void>)
STREX_ASKS(is_null_pointer, is_same_v<remove_cv_t<T>, decltype(nullptr)>)
STREX_ASKS(is_function, !is_const_v<const T> && !is_reference_v<T>)
STREX_ASKS(is_integral, __strex::is_integer<remove_cv_t<T>>)
STREX_ASKS(is_floating_point, __strex::is_number<remove_cv_t<T>> && !is_integral_v<T>)
STREX_ASKS(is_arithmetic, is_integral_v<T> || is_floating_point_v<T>)
STREX_ASKS(is_signed, conditional_t<is_arithmetic_v<T>, T, unsigned>(-1) < 1 && !is_same_v<remove_cv_t<T>, bool>)
STREX_ASKS(is_unsigned, is_integral_v<T> && !is_signed_v<T>)
STREX_ASKS(is_enum, __is_enum(T))
STREX_ASKS(is_class, __is_class(T))
STREX_ASKS(is_union, __is_union(T))
STREX_ASKS(is_empty, __is_empty(T))
STREX_ASKS(is_pod, __is_pod(T))
STREX_ASKS(is_trivial, __is_trivial(T))
STREX_ASKS(is_trivially_copyable, __is_trivially_copyable(T))
STREX_ASKS(is_standard_layout, __is_standard_layout(T))
STREX_ASKS(is_default_constructible, __is_constructible(T))
STREX_ASKS(is_copy_constructible, __is_constructible(T, const T&))
STREX_ASKS(is_move_constructible, __is_constructible(T, T&&))
STREX_ASKS(is_copy_assignable, __is_assignable(T&, const T&))
STREX_ASKS(is_move_assignable, __is_assignable(T&, T&&))
STREX_ASKS(is_trivially_default_constructible, __is_trivially_constructible(T))
STREX_ASKS(is_trivially_destructible, __is_trivially_destructible(T))
STREX_ASKS(is_object, !is_function_v<T> && !is_reference_v<T> && !is_void_v<T>)
STREX_ASKS(is_fundamental, is_arithmetic_v<T> || is_void_v<T> || is_null_pointer_v<T>)
STREX_ASKS(is_scalar, is_arithmetic_v<T> || is_enum_v<T> || is_pointer_v<T> || is_null_pointer_v<T>)
STREX_ASKS(negation, !T::value)

#define STREX_RELATES(name, ...)                                             \
  template <class A, class B> struct name : bool_constant<__VA_ARGS__> {};   \
  template <class A, class B> constexpr bool name##_v = name<A, B>::value;
STREX_RELATES(is_base_of, __is_base_of(A, B))
STREX_RELATES(is_assignable, __is_assignable(A, B))
STREX_RELATES(is_convertible, __is_convertible_to(A, B))
template <class T, class... Parts> struct is_constructible : bool_constant<__is_constructible(T, Parts...)> {};
template <class T, class... Parts> constexpr bool is_constructible_v = is_constructible<T, Parts...>::value;
template <class T> struct alignment_of : integral_constant<size_t, alignof(T)> {};
template <class T> constexpr size_t alignment_of_v = alignof(T);

template <class T> struct rank : integral_constant<size_t, 0> {};
template <class T, size_t count> struct rank<T[count]> : integral_constant<size_t, rank<T>::value + 1> {};
template <class T> constexpr size_t rank_v = rank<T>::value;
template <class T, unsigned axis = 0> struct extent : integral_constant<size_t, 0> {};
template <class T, size_t count, unsigned axis> struct extent<T[count], axis>
    : integral_constant<size_t, axis ? extent<T, axis - 1>::value : count> {};
template <class T, unsigned axis = 0> constexpr size_t extent_v = extent<T, axis>::value;

template <class F, class... Arguments> using invoke_result_t = decltype(declval<F>()(declval<Arguments>()...));
template <class F, class... Arguments> struct invoke_result { typedef invoke_result_t<F, Arguments...> type; };
template <size_t bytes, size_t alignment = 16> struct aligned_storage {
  struct type { alignas(alignment) unsigned char __bytes[bytes]; };
};
template <size_t bytes, size_t alignment = 16> using aligned_storage_t = typename aligned_storage<bytes, alignment>::type;

#define STREX_JUNCTION(name, goes_on)                                                       \
  template <class...> struct name : bool_constant<goes_on> {};                              \
  template <class First, class... Rest> struct name<First, Rest...>                         \
      : conditional_t<bool(First::value) == goes_on, name<Rest...>, First> {};              \
  template <class... All> constexpr bool name##_v = name<All...>::value;
STREX_JUNCTION(conjunction, true)
STREX_JUNCTION(disjunction, false)

template <class T> struct decay {
  typedef remove_reference_t<T> Bare;
  typedef conditional_t<is_array_v<Bare> || is_function_v<Bare>, remove_extent_t<Bare>*, remove_cv_t<Bare>> type;
};
template <class T> using decay_t = typename decay<T>::type;

template <class T, class... Rest> struct common_type : decay<T> {};
template <class A, class B, class... Rest> struct common_type<A, B, Rest...>
    : common_type<decltype(false ? declval<A>() : declval<B>()), Rest...> {};
template <class... All> using common_type_t = typename common_type<All...>::type;

#define STREX_WITH_SIGN(name, sign)                                                                       \
  STREX_MAPS(name, conditional_t<sizeof(T) == 1, sign char, conditional_t<sizeof(T) == 2, sign short,     \
      conditional_t<sizeof(T) == 4, sign int, conditional_t<is_same_v<const T, const long> ||             \
      is_same_v<const T, const unsigned long>, sign long, sign long long>>>>)
STREX_WITH_SIGN(make_signed, signed)
STREX_WITH_SIGN(make_unsigned, unsigned)

// A source may specialise this for its own types, and need not define every member.
template <class T> struct numeric_limits {
  static constexpr bool is_specialized = is_integral_v<T>, is_integer = is_specialized, is_exact = is_integer;
  static constexpr bool is_signed = is_signed_v<T>, is_bounded = is_integer, is_iec559 = false;
  static constexpr bool has_infinity = false, has_quiet_NaN = false, has_signaling_NaN = false;
  static constexpr int radix = 2, digits = is_same_v<T, bool> ? 1 : is_integer * (8 * sizeof(T) - is_signed);
  static constexpr int digits10 = digits * 301 / 1000;
  static constexpr T max() noexcept { if constexpr (is_integer) return __strex::greatest_of<T>; else return T(); }
  static constexpr T min() noexcept { if constexpr (is_signed) return __strex::least_of<T>; else return T(); }
  static constexpr T lowest() noexcept { return min(); }
  static constexpr T epsilon() noexcept { return T(); }
  static constexpr T denorm_min() noexcept { return T(); }
  static constexpr T infinity() noexcept { return T(); }
  static constexpr T quiet_NaN() noexcept { return T(); }
};
template <class T> struct numeric_limits<const T> : numeric_limits<T> {};

#define STREX_FLOAT_LIMITS(T, P, decimals, signaling)                                                      \
  template <> struct numeric_limits<T> {                                                                   \
    static constexpr bool is_specialized = true, is_integer = false, is_exact = false, is_signed = true;   \
    static constexpr bool is_bounded = true, is_iec559 = true;                                             \
    static constexpr bool has_infinity = true, has_quiet_NaN = true, has_signaling_NaN = true;             \
    static constexpr int radix = 2, digits = P##_MANT_DIG, digits10 = P##_DIG, max_digits10 = decimals;    \
    static constexpr int min_exponent = P##_MIN_EXP, max_exponent = P##_MAX_EXP;                           \
    static constexpr int min_exponent10 = P##_MIN_10_EXP, max_exponent10 = P##_MAX_10_EXP;                 \
    static constexpr T max() noexcept { return P##_MAX; }                                                  \
    static constexpr T min() noexcept { return P##_MIN; }                                                  \
    static constexpr T lowest() noexcept { return -P##_MAX; }                                              \
    static constexpr T epsilon() noexcept { return P##_EPSILON; }                                          \
    static constexpr T round_error() noexcept { return 0.5; }                                              \
    static constexpr T denorm_min() noexcept { return P##_TRUE_MIN; }                                      \
    static constexpr T infinity() noexcept { return __builtin_bit_cast(float, 0x7f800000); }               \
    static constexpr T quiet_NaN() noexcept { return __builtin_bit_cast(float, 0x7fc00000); }              \
    static constexpr T signaling_NaN() noexcept { return __builtin_bit_cast(T, signaling); }               \
  };
STREX_FLOAT_LIMITS(float, FLT, 9, 0x7fa00000)
STREX_FLOAT_LIMITS(double, DBL, 17, 0x7ff4000000000000)

}  // namespace std

#endif
