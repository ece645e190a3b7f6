//! Gives back the memory that only start-up needed.

use std::{
    ffi::{c_int, c_void},
    slice,
};

pub fn release() {
    // glibc keeps what was freed, such as the parsed tables, unless it is told otherwise.
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes no pointer, and any thread may call it at any time.
    unsafe {
        libc::malloc_trim(0);
    }
    // SAFETY: the callback has the type that is asked for, and needs no data.
    unsafe { libc::dl_iterate_phdr(Some(unmap_unwritten), std::ptr::null_mut()) };
}

/// Most of the program is parsers and loaders that have had their turn. What runs again comes back from the
/// page cache, so the kernel can tell the two apart.
unsafe extern "C" fn unmap_unwritten(object: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
    // SAFETY: the C library passes a valid description, with that many headers.
    let (base, headers) = unsafe {
        (
            (*object).dlpi_addr as usize,
            slice::from_raw_parts((*object).dlpi_phdr, (*object).dlpi_phnum.into()),
        )
    };
    let page = rustix::param::page_size();
    for header in
        headers.iter().filter(|header| header.p_type == libc::PT_LOAD && header.p_flags & libc::PF_W == 0)
    {
        // Only whole pages, since a writable segment may share the others.
        let start = base + header.p_vaddr as usize;
        let (start, end) = (start.next_multiple_of(page), (start + header.p_filesz as usize) / page * page);
        // SAFETY: these pages are never written, so they are read from the file again as they were.
        unsafe { libc::madvise(start as *mut c_void, end.saturating_sub(start), libc::MADV_DONTNEED) };
    }
    // The first object is the program, and the libraries are shared.
    1
}
