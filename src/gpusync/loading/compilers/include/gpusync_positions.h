// For HIP's optimised build. With ROCm's device library inlined, a thread's position would be a plain value.
// We do not link that library, and convergent calls here would keep the optimiser from merging branches.
#if defined(__HIP__) && __has_attribute(noconvergent)
extern "C" {
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_local_id(unsigned int);
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_local_size(unsigned int);
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_group_id(unsigned int);
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_num_groups(unsigned int);
}
#endif
