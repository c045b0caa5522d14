// For HIP's optimised build. ROCm's device library would be inlined, and its functions for a thread's position
// would then be plain values. Left as convergent calls, they would keep the optimiser from joining branches.
#if defined(__HIP__) && __has_attribute(noconvergent)
extern "C" {
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_local_id(unsigned int);
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_local_size(unsigned int);
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_group_id(unsigned int);
__attribute__((device, const, noconvergent)) __SIZE_TYPE__ __ockl_get_num_groups(unsigned int);
}
#endif
