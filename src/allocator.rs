//! The memory allocator, and how much freed memory it may keep.

use mimalloc::sys::mi_option_arena_purge_immediate_size as RETURNED_AT_ONCE_FROM_KIB;

/// Arrow's large buffers come and go in bursts, which fragments the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A freed block under 32 MiB is kept for some seconds in case it is wanted again, and a few of those exceed a small
/// limit. In a process with several pipelines, the smallest limit decides.
pub fn fit(memory_limit: usize) {
    let kib = (memory_limit / 32 / 1024).try_into().unwrap_or(std::ffi::c_long::MAX);
    mimalloc::option_set(RETURNED_AT_ONCE_FROM_KIB, mimalloc::option_get(RETURNED_AT_ONCE_FROM_KIB).min(kib));
}
