//! The boundary with the kernel: the only place for `unsafe`.

pub mod bpf;
pub mod descriptors;
pub mod errno;
#[allow(unsafe_code)]
pub mod memory;
#[allow(unsafe_code)]
pub mod perf;
#[allow(unsafe_code)]
pub mod process;
