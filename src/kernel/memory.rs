//! Gives freed memory back.

/// glibc keeps what start-up freed, such as the parsed tables, unless it is told otherwise.
pub fn release() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0);
    }
}
