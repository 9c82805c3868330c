//! The memory allocator, and how much freed memory it may keep.

use std::ffi::c_long;

use mimalloc::sys::{
    mi_option_arena_purge_immediate_size as RETURNED_AT_ONCE_FROM_KIB, mi_option_generic_collect,
    mi_option_page_full_retain, mi_option_page_max_reclaim, mi_option_purge_delay, mi_option_t,
};

/// Arrow's large buffers come and go in bursts, which fragments the system allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Below this, the tens of MiB that the allocator keeps for speed are too large a part of the limit.
const AMPLE_BYTES: usize = 256 << 20;

/// Each gives up a little speed, so that what one thread frees is soon of use to the others or to the system.
const FRUGAL: [(mi_option_t, c_long); 4] = [
    // Free pages go back after four times so many milliseconds, in place of four seconds.
    (mi_option_purge_delay, 10),
    // A thread keeps no page that it has filled, and takes one back only if it has no other of that size of block.
    (mi_option_page_full_retain, 0),
    (mi_option_page_max_reclaim, 0),
    // It looks for the blocks that others have freed in its pages after so many slow allocations, in place of 10,000.
    (mi_option_generic_collect, 100),
];

/// A freed block under 32 MiB is kept for some seconds in case it is wanted again, and a few of those exceed a small
/// limit. In a process with several pipelines, the smallest limit decides.
pub fn fit(memory_limit: usize) {
    let kib = (memory_limit / 32 / 1024).try_into().unwrap_or(c_long::MAX);
    mimalloc::option_set(RETURNED_AT_ONCE_FROM_KIB, mimalloc::option_get(RETURNED_AT_ONCE_FROM_KIB).min(kib));
    if memory_limit < AMPLE_BYTES {
        FRUGAL.into_iter().for_each(|(option, value)| mimalloc::option_set(option, value));
    }
}
